# Each source folder is one library. It sees the headers of the folders that it uses and no others, so a dependency
# in the wrong direction fails to compile.

function(shardwright_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
    # GCC 12 raises these two inside the standard library when it optimizes. Clang does not know them.
    -Wno-restrict -Wno-maybe-uninitialized -Wno-unknown-warning-option)
endfunction()

# Makes the current folder's headers visible as NAME/header.h, without exposing its siblings.
function(shardwright_own_headers target name scope)
  set(headers "${PROJECT_BINARY_DIR}/headers/${name}")
  file(MAKE_DIRECTORY "${headers}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${headers}/${name}" SYMBOLIC)
  target_include_directories(${target} ${scope}
    "$<BUILD_INTERFACE:${headers}>" "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
endfunction()

# shardwright_part(NAME SOURCES files... [USES folders...] [PUBLIC libraries...] [PRIVATE libraries...])
function(shardwright_part name)
  cmake_parse_arguments(PARSE_ARGV 1 part "" "" "SOURCES;USES;PUBLIC;PRIVATE")
  list(TRANSFORM part_USES PREPEND shardwright_)
  add_library(shardwright_${name} STATIC ${part_SOURCES})
  shardwright_own_headers(shardwright_${name} ${name} PUBLIC)
  target_link_libraries(shardwright_${name} PUBLIC ${part_USES} ${part_PUBLIC} PRIVATE ${part_PRIVATE})
  shardwright_warnings(shardwright_${name})
  shardwright_shorten_build(shardwright_${name} ${name} ${part_USES})
  set_property(GLOBAL APPEND PROPERTY shardwright_targets shardwright_${name})
endfunction()

# Shardwright::NAME, which a program links: the code of some folders, and only the public headers.
function(shardwright_library name)
  cmake_parse_arguments(PARSE_ARGV 1 library "" "" "USES")
  list(TRANSFORM library_USES REPLACE ".+" "$<LINK_ONLY:shardwright_\\0>")
  set(target shardwright_public_${name})
  add_library(${target} INTERFACE)
  add_library(Shardwright::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(${target} INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
  target_compile_features(${target} INTERFACE cxx_std_20)
  target_link_libraries(${target} INTERFACE ${library_USES})
  set_property(GLOBAL APPEND PROPERTY shardwright_targets ${target})
endfunction()
