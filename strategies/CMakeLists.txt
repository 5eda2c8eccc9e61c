shardwright_part(strategies
  SOURCES alternatives.cpp baselines.cpp bound.cpp dense_choices.cpp dense_problem.cpp dense_search.cpp elimination.cpp
          fitting.cpp hints.cpp linear_cost.cpp pins.cpp relations.cpp search.cpp stored_plan.cpp table_board.cpp
          table_search.cpp table_space.cpp
  USES parallel
  PRIVATE TBB::tbb)
