# The command sees the public headers only. The Python package has it too, in its module.
add_library(shardwright_command STATIC
  arguments.cpp check.cpp commands.cpp fit.cpp import.cpp progress.cpp run.cpp serving.cpp signals.cpp
  training_flags.cpp view.cpp)
shardwright_own_headers(shardwright_command cli PUBLIC)
shardwright_warnings(shardwright_command)
shardwright_shorten_build(shardwright_command cli Shardwright::shardwright)
target_compile_definitions(shardwright_command PRIVATE SHARDWRIGHT_VERSION="${PROJECT_VERSION}")
target_link_libraries(shardwright_command
  PUBLIC Shardwright::shardwright
  PRIVATE CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)

if(SHARDWRIGHT_BUILD_COMMAND)
  add_executable(shardwright_cli main.cpp)
  set_target_properties(shardwright_cli PROPERTIES OUTPUT_NAME shardwright)
  shardwright_warnings(shardwright_cli)
  target_link_libraries(shardwright_cli PRIVATE shardwright_command)
endif()
