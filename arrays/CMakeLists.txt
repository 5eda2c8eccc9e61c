shardwright_part(arrays
  SOURCES batch.cpp box.cpp npy.cpp safetensors.cpp
  USES parallel
  PRIVATE $<BUILD_INTERFACE:Boost::headers>)
