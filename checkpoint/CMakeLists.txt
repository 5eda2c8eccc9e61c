
shardwright_part(checkpoint
  SOURCES box.cpp index.cpp inspect.cpp merge.cpp part.cpp run_folder.cpp save.cpp store.cpp weights.cpp
  USES runtime
  PRIVATE $<BUILD_INTERFACE:Boost::headers> TBB::tbb)
target_include_directories(shardwright_checkpoint SYSTEM PRIVATE "${XXHASH_INCLUDE_DIR}")
