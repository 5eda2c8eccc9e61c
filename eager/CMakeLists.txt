shardwright_part(eager
  SOURCES attrs.cpp device.cpp gradients.cpp model_writer.cpp ops.cpp optimizer.cpp tensor.cpp trace.cpp variable.cpp
  USES runtime)
