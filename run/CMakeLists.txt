shardwright_part(run
  SOURCES check.cpp common.cpp evaluation.cpp predict.cpp rates.cpp stats.cpp train.cpp verify.cpp
  USES data driver runtime
  PRIVATE TBB::tbb)
