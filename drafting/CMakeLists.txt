shardwright_part(drafting
  SOURCES
    census.cpp columns.cpp draft.cpp label.cpp layout.cpp leaks.cpp lists.cpp model_file.cpp names.cpp report.cpp
    sample.cpp sharing.cpp signal.cpp sizing.cpp survey.cpp
  USES data
  PRIVATE TBB::tbb)
