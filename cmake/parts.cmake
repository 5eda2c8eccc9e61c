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
  target_include_directories(${target} ${scope} "${headers}" "${PROJECT_SOURCE_DIR}/include")
endfunction()

# shardwright_part(NAME SOURCES files... [USES folders...] [PUBLIC libraries...] [PRIVATE libraries...])
function(shardwright_part name)
  cmake_parse_arguments(PARSE_ARGV 1 part "" "" "SOURCES;USES;PUBLIC;PRIVATE")
  list(TRANSFORM part_USES PREPEND shardwright_)
  add_library(shardwright_${name} STATIC ${part_SOURCES})
  shardwright_own_headers(shardwright_${name} ${name} PUBLIC)
  target_link_libraries(shardwright_${name} PUBLIC ${part_USES} ${part_PUBLIC} PRIVATE ${part_PRIVATE})
  shardwright_warnings(shardwright_${name})
endfunction()
