shardwright_part(checkpoint
  SOURCES
    array_file.cpp index.cpp inspect.cpp merge.cpp opening.cpp rounded_tables.cpp row_set.cpp run_folder.cpp
    shard_file.cpp store.cpp stored_tensor.cpp table_precision.cpp weights.cpp whole.cpp
  USES arrays kernels
  PRIVATE TBB::tbb)
target_include_directories(shardwright_checkpoint SYSTEM PRIVATE "${XXHASH_INCLUDE_DIR}")
# Without fused multiply-adds, every processor and every other reader of the codes gets the same bits. The other flags
# let loops be vectorized, and precompiled headers do not go with them.
target_sources(shardwright_checkpoint PRIVATE row_codes.cpp)
set_source_files_properties(row_codes.cpp PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-fno-math-errno;-fno-trapping-math"
  SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
