shardwright_part(driver
  SOURCES
    compile.cpp diff.cpp explain.cpp fit.cpp folder.cpp host_report.cpp judging.cpp kernel_report.cpp no_fit.cpp options.cpp summary.cpp
    view.cpp wording.cpp report/choices.cpp report/graph.cpp report/memory.cpp report/plan_document.cpp
    report/traffic.cpp
    pages/fit_page.cpp pages/metrics_file.cpp pages/runs_page.cpp
    advice/advice.cpp advice/advice_text.cpp advice/limit.cpp advice/model_edits.cpp advice/pins.cpp advice/proposal.cpp
    advice/slices.cpp
  USES strategies codegen viewer
  PRIVATE TBB::tbb)
