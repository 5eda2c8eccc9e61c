shardwright_part(engine
  SOURCES bags.cpp engine.cpp on_devices.cpp programs.cpp serialize.cpp serving.cpp spec.cpp
  USES run)
