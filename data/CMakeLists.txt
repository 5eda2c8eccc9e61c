file(GLOB arrow_libraries "${SHARDWRIGHT_ARROW_DIR}/libparquet.so.*" "${SHARDWRIGHT_ARROW_DIR}/libarrow.so.*")
if(NOT arrow_libraries)
  message(FATAL_ERROR
    "libarrow is not in ${SHARDWRIGHT_ARROW_DIR}. Run `make`, which fetches it, or run\n"
    "  pip install --no-deps --target FOLDER pyarrow==27.0.0\n"
    "and pass -DSHARDWRIGHT_ARROW_DIR=FOLDER/pyarrow")
endif()
add_library(shardwright_arrow INTERFACE)
target_include_directories(shardwright_arrow SYSTEM INTERFACE "${SHARDWRIGHT_ARROW_DIR}/include")
target_link_libraries(shardwright_arrow INTERFACE ${arrow_libraries})

shardwright_part(data
  SOURCES
    dataset.cpp encoder.cpp entries.cpp feed.cpp id_stats.cpp learned.cpp learning.cpp metrics.cpp tally.cpp value.cpp
    formats/arrays.cpp formats/files.cpp formats/parquet.cpp formats/text.cpp formats/text_header.cpp
    formats/writer.cpp
  USES runtime
  PRIVATE shardwright_arrow TBB::tbb)
