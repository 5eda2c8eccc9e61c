shardwright_part(checkpoint
  SOURCES
    index.cpp inspect.cpp merge.cpp row_set.cpp run_folder.cpp shard_file.cpp store.cpp stored_tensor.cpp
    weights.cpp whole.cpp
  USES arrays kernels
  PRIVATE TBB::tbb)
target_include_directories(shardwright_checkpoint SYSTEM PRIVATE "${XXHASH_INCLUDE_DIR}")
