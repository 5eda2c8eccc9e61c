shardwright_part(kernels
  SOURCES
    buckets.cpp collectives.cpp columns.cpp initial_rows.cpp kept_rows.cpp lookup_rules.cpp matmul.cpp moving_rows.cpp pooling_rows.cpp
    scanning.cpp sorting.cpp updating_rows.cpp workers.cpp
  USES parallel)
# Without fused multiply-adds, every instruction set gives the same bits. The other flags let loops be vectorized, and
# precompiled headers do not go with them.
target_compile_options(shardwright_kernels PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math)
set_target_properties(shardwright_kernels PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
# A matmul, or a polynomial, would be half as fast without them.
set_source_files_properties(matmul.cpp scanning.cpp PROPERTIES
  COMPILE_OPTIONS -ffp-contract=fast SKIP_UNITY_BUILD_INCLUSION ON)
