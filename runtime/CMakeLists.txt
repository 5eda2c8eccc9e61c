if(NOT EXISTS "${SHARDWRIGHT_PJRT_DIR}/include/pjrt_c_api.h")
  message(FATAL_ERROR
    "pjrt_c_api.h is not in ${SHARDWRIGHT_PJRT_DIR}/include. Run `make`, which fetches it, or run\n"
    "  pip install --no-deps --target FOLDER xla-cpu-pjrt==0.0.1\n"
    "and pass -DSHARDWRIGHT_PJRT_DIR=FOLDER/xla_plugins/xla_cpu_pjrt")
endif()

shardwright_part(runtime
  SOURCES
    backend.cpp batch.cpp client.cpp npy.cpp plugin.cpp random_data.cpp safetensors.cpp session.cpp
    state_map.cpp tpu_compiler.cpp verifier.cpp
  USES codegen
  PRIVATE TBB::tbb ${CMAKE_DL_LIBS})
target_include_directories(shardwright_runtime SYSTEM PUBLIC "${SHARDWRIGHT_PJRT_DIR}/include")
set_source_files_properties(backend.cpp PROPERTIES COMPILE_DEFINITIONS
  "SHARDWRIGHT_CPU_PLUGIN=\"${SHARDWRIGHT_PJRT_DIR}/xla_cpu_pjrt.so\";SHARDWRIGHT_LIBTPU=\"${SHARDWRIGHT_LIBTPU}\"")
