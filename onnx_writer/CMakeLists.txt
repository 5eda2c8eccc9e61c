shardwright_part(onnx_writer
  SOURCES
    builder.cpp contractions.cpp elementwise.cpp file.cpp formulas.cpp lookups.cpp onnx.cpp random.cpp scans.cpp
    shapes.cpp translate.cpp weights.cpp
  USES checkpoint)
target_compile_definitions(shardwright_onnx_writer PRIVATE SHARDWRIGHT_VERSION="${PROJECT_VERSION}")
