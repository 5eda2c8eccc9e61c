shardwright_part(support
  SOURCES fail.cpp files.cpp json.cpp json_field.cpp text.cpp
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json)
