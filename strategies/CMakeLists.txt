shardwright_part(strategies
  SOURCES dense.cpp greedy.cpp pins.cpp search.cpp stored_plan.cpp
  USES parallel
  PRIVATE TBB::tbb)
