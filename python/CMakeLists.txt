execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(shardwright_python NB_STATIC NB_SUPPRESS_WARNINGS module/bridge.cpp module/compiling.cpp module/running.cpp)
# nanobind has a batch of its own sources, which compiles several times as fast as they do one by one.
set_target_properties(nanobind-static PROPERTIES UNITY_BUILD OFF SOURCES "${NB_DIR}/src/nb_combined.cpp")
shardwright_own_headers(shardwright_python python PRIVATE)
shardwright_warnings(shardwright_python)
target_compile_definitions(shardwright_python PRIVATE SHARDWRIGHT_VERSION="${PROJECT_VERSION}")
target_link_libraries(shardwright_python PRIVATE shardwright_command Boost::headers)

# The wheels that it depends on lie beside it. Plugins are looked for on this path too.
set_target_properties(shardwright_python PROPERTIES
  OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/shardwright"
  INSTALL_RPATH "$ORIGIN/../pyarrow;$ORIGIN/../xla_plugins/xla_cpu_pjrt;$ORIGIN/../libtpu;$ORIGIN/../jax_plugins/xla_cuda12")
install(TARGETS shardwright_python LIBRARY DESTINATION shardwright COMPONENT python EXCLUDE_FROM_ALL)

# So that PYTHONPATH=build/python has the package, without installing it.
file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" shardwright/*.py shardwright/jax shardwright/torch)
file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/shardwright")
foreach(entry IN LISTS entries)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${entry}" "${CMAKE_CURRENT_BINARY_DIR}/${entry}" SYMBOLIC)
endforeach()
