shardwright_part(codegen
  SOURCES compilation.cpp decisions.cpp device_files.cpp lint.cpp manifest.cpp report.cpp spelling.cpp stablehlo.cpp
  USES parallel)
target_compile_definitions(shardwright_codegen PRIVATE SHARDWRIGHT_VERSION="${PROJECT_VERSION}")
