shardwright_part(support
  SOURCES
    fail.cpp files.cpp folder_update.cpp free_memory.cpp interrupt.cpp json.cpp json_field.cpp protobuf.cpp
    scratch_file.cpp text.cpp
  PUBLIC fmt::fmt $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
