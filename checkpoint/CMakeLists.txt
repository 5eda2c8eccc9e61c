shardwright_part(checkpoint
  SOURCES index.cpp inspect.cpp merge.cpp run_folder.cpp shard_file.cpp store.cpp weights.cpp
  USES arrays
  PRIVATE TBB::tbb)
target_include_directories(shardwright_checkpoint SYSTEM PRIVATE "${XXHASH_INCLUDE_DIR}")
