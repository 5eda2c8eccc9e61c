shardwright_part(serving
  SOURCES
    batch_sizes.cpp batcher.cpp devices.cpp metrics.cpp private_copies.cpp read_lease.cpp scorer.cpp server.cpp
    service.cpp version.cpp watched_folder.cpp reloader.cpp
    http/connection.cpp http/listener.cpp http/message.cpp http/request_reader.cpp
    protocol/columns.cpp protocol/request.cpp protocol/response.cpp protocol/values.cpp
  USES run
  PRIVATE TBB::tbb $<BUILD_INTERFACE:Boost::headers>)
target_compile_definitions(shardwright_serving PRIVATE SHARDWRIGHT_VERSION="${PROJECT_VERSION}")
# In a batch of sources, GCC takes each for a header.
target_compile_options(shardwright_serving PRIVATE -Wno-subobject-linkage)
