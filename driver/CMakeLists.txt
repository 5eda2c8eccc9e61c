shardwright_part(driver
  SOURCES
    compile.cpp diff.cpp explain.cpp fit.cpp folder.cpp host_report.cpp judging.cpp kernel_report.cpp no_fit.cpp options.cpp summary.cpp
    view.cpp wording.cpp report/choices.cpp report/graph.cpp report/memory.cpp report/plan_document.cpp
    report/traffic.cpp
  USES strategies codegen viewer
  PRIVATE TBB::tbb)
