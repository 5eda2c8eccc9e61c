shardwright_part(run
  SOURCES check.cpp common.cpp predict.cpp train.cpp verify.cpp
  USES driver runtime)
