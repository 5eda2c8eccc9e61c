# The command sees the public headers only.
add_executable(shardwright_cli arguments.cpp browser.cpp commands.cpp main.cpp progress.cpp signals.cpp view.cpp)
set_target_properties(shardwright_cli PROPERTIES OUTPUT_NAME shardwright)
shardwright_own_headers(shardwright_cli cli PRIVATE)
shardwright_warnings(shardwright_cli)
target_compile_definitions(shardwright_cli PRIVATE SHARDWRIGHT_VERSION="${PROJECT_VERSION}")
target_link_libraries(shardwright_cli PRIVATE Shardwright::shardwright CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
