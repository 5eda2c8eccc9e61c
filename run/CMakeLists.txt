shardwright_part(run
  SOURCES
    check.cpp common.cpp evaluation.cpp export.cpp live.cpp predict.cpp rates.cpp saving.cpp session.cpp stats.cpp
    train.cpp verify.cpp
  USES checkpoint data driver runtime
  PRIVATE TBB::tbb)
