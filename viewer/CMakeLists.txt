file(GLOB_RECURSE page_sources CONFIGURE_DEPENDS page/*.js page/*.css page/*.html)
set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
add_custom_command(
  OUTPUT "${generated}/head.inc" "${generated}/tail.inc"
  COMMAND "${CMAKE_COMMAND}" "-DPAGE=${CMAKE_CURRENT_SOURCE_DIR}/page" "-DOUT=${generated}"
          -P "${CMAKE_CURRENT_SOURCE_DIR}/bundle.cmake"
  DEPENDS bundle.cmake ${page_sources}
  VERBATIM)

shardwright_part(viewer SOURCES page.cpp "${generated}/head.inc" "${generated}/tail.inc")
target_include_directories(shardwright_viewer PRIVATE "${generated}")
