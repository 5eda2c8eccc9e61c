shardwright_part(runtime
  SOURCES
    backend.cpp client.cpp client_options.cpp executable_cache.cpp gpu_compiler.cpp inspection.cpp
    keyed_reference.cpp plugin.cpp plugin_memory.cpp processes.cpp random_data.cpp session.cpp tpu_compiler.cpp verifier.cpp
    ffi/frame.cpp ffi/handlers.cpp ffi/meeting.cpp
    indexed/batch_ids.cpp indexed/indexed_table.cpp indexed/indexed_tables.cpp indexed/key_index.cpp indexed/key_map.cpp
    indexed/pages.cpp indexed/recent_keys.cpp indexed/row_cache.cpp indexed/row_mover.cpp indexed/row_record.cpp
    stages/host_stage.cpp stages/sparsecore/buffers.cpp storage/arenas.cpp storage/indexed.cpp
  USES arrays codegen kernels
  PRIVATE TBB::tbb ${CMAKE_DL_LIBS})
target_include_directories(shardwright_runtime SYSTEM PUBLIC "$<BUILD_INTERFACE:${SHARDWRIGHT_PJRT_DIR}/include>")
target_include_directories(shardwright_runtime SYSTEM PRIVATE "${XXHASH_INCLUDE_DIR}")

# A wheel is built in a temporary folder, where anyone might later put a library.
if(NOT SKBUILD)
  set(cpu_plugin "${SHARDWRIGHT_PJRT_DIR}/xla_cpu_pjrt.so")
  set(libtpu "${SHARDWRIGHT_LIBTPU}")
  set(cuda_plugin "${SHARDWRIGHT_CUDA_PLUGIN}")
endif()
set_source_files_properties(backend.cpp PROPERTIES COMPILE_DEFINITIONS
  "SHARDWRIGHT_CPU_PLUGIN=\"${cpu_plugin}\";SHARDWRIGHT_LIBTPU=\"${libtpu}\";SHARDWRIGHT_CUDA_PLUGIN=\"${cuda_plugin}\"")
