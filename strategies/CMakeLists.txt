shardwright_part(strategies
  SOURCES
    alternatives.cpp baselines.cpp best_plan.cpp fitting.cpp hints.cpp pins.cpp savings.cpp search.cpp
    storage.cpp stored_plan.cpp
    dense/dense_choices.cpp dense/dense_problem.cpp dense/dense_search.cpp dense/elimination.cpp
    tables/annealing.cpp tables/bound.cpp tables/budget.cpp tables/group_bound.cpp tables/linear_cost.cpp
    tables/probing.cpp tables/relations.cpp tables/search_state.cpp tables/table_moves.cpp
    tables/table_search.cpp tables/table_space.cpp
  USES parallel
  PRIVATE TBB::tbb)
