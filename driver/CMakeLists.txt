shardwright_part(driver
  SOURCES compile.cpp diff.cpp explain.cpp fit.cpp folder.cpp no_fit.cpp options.cpp summary.cpp wording.cpp
  USES strategies codegen
  PRIVATE TBB::tbb)
