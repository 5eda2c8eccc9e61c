shardwright_part(kernels
  SOURCES lookup_rules.cpp moving_rows.cpp sorting.cpp updating_rows.cpp
  USES parallel)
# Without fused multiply-adds, every instruction set gives the same bits. The other flags let loops be vectorized, and
# precompiled headers do not go with them.
target_compile_options(shardwright_kernels PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math)
set_target_properties(shardwright_kernels PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
