shardwright_part(driver
  SOURCES compile.cpp folder.cpp no_fit.cpp summary.cpp
  USES strategies codegen
  PRIVATE TBB::tbb)
