# What keeps the build short: batches of sources, precompiled headers, and less inlining where speed does not matter.

# No loop over rows, ids or candidate plans is in these folders. Less inlining halves the time to optimize them.
set(lightly_optimized cli codegen driver engine importers run server support tools)
# Larger batches make a whole build shorter, and the wait after an edit longer.
set(largest_batch 14)

string(COMPARE EQUAL "${CMAKE_CXX_COMPILER_ID}" Clang is_clang)
if(is_clang)
  # Clang takes a precompiled header only at the level that it was made for, so all folders have the same one.
  add_compile_options($<$<CONFIG:Release>:-O2>)
endif()

function(shardwright_optimize_lightly target)
  if(is_clang)
    set(options "SHELL:-mllvm -inline-threshold=25" "SHELL:-mllvm -inlinehint-threshold=25" -fno-unroll-loops)
  else()
    set(options -O1)
  endif()
  target_compile_options(${target} PRIVATE "$<$<CONFIG:Release>:${options}>")
endfunction()

# Compiles the target's sources several at a time, since they share most of their headers and templates. A subfolder
# stays in one batch unless it is too large, and small subfolders share one.
function(shardwright_batch target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  set(folders "")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "in_${folder}" folder)
    list(APPEND folders ${folder})
    list(APPEND ${folder} ${source})
  endforeach()
  list(REMOVE_DUPLICATES folders)
  list(SORT folders)

  set(batch 0)
  set(room ${largest_batch})
  foreach(folder IN LISTS folders)
    list(LENGTH ${folder} count)
    math(EXPR pieces "(${count} + ${largest_batch} - 1) / ${largest_batch}")
    math(EXPR size "(${count} + ${pieces} - 1) / ${pieces}")
    math(EXPR last "${count} - 1")
    foreach(first RANGE 0 ${last} ${size})
      if(size GREATER room)
        math(EXPR batch "${batch} + 1")
        set(room ${largest_batch})
      endif()
      math(EXPR room "${room} - ${size}")
      list(SUBLIST ${folder} ${first} ${size} piece)
      set_source_files_properties(${piece} PROPERTIES UNITY_GROUP ${batch})
    endforeach()
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
endfunction()

# shardwright_precompile(NAME [HEADERS headers...] [LINKS libraries...])
#
# Precompiles precompiled.h and then HEADERS, as the target shardwright_precompiled_NAME.
function(shardwright_precompile name)
  cmake_parse_arguments(PARSE_ARGV 1 precompiled "" "" "HEADERS;LINKS")
  set(target shardwright_precompiled_${name})
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/empty.cpp" CONTENT "")
  add_library(${target} OBJECT EXCLUDE_FROM_ALL "${PROJECT_BINARY_DIR}/empty.cpp")
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  target_precompile_headers(${target} PRIVATE "${PROJECT_SOURCE_DIR}/cmake/precompiled.h" ${precompiled_HEADERS})
  target_link_libraries(${target} PRIVATE fmt::fmt nlohmann_json::nlohmann_json ${precompiled_LINKS})
  if(is_clang)
    # Without the times of its files in it, ccache can share it between build folders.
    target_compile_options(${target} PRIVATE "SHELL:-Xclang -fno-pch-timestamp")
  endif()
endfunction()

function(shardwright_use_precompiled target name)
  target_precompile_headers(${target} REUSE_FROM shardwright_precompiled_${name})
  # The headers were compiled for a library, so a program must be too.
  target_compile_options(${target} PRIVATE -fPIC)
endfunction()

shardwright_precompile(libraries)
# For the folders that use parallel/. Nearly all their sources include these.
shardwright_precompile(parallel
  HEADERS <tbb/parallel_for.h> <tbb/parallel_for_each.h> <parallel/partition.h>
  LINKS shardwright_parallel TBB::tbb)

# Does all of the above for the target of the folder NAME, which uses the targets that follow.
function(shardwright_shorten_build target name)
  if(name STREQUAL support)
    target_sources(${target} PRIVATE "${PROJECT_SOURCE_DIR}/cmake/precompiled.cpp")
  endif()
  shardwright_batch(${target})
  if(name IN_LIST lightly_optimized)
    shardwright_optimize_lightly(${target})
  endif()

  get_property(above_parallel GLOBAL PROPERTY shardwright_above_parallel)
  set(headers libraries)
  foreach(used IN LISTS ARGN)
    if(used STREQUAL shardwright_parallel OR used IN_LIST above_parallel)
      set(headers parallel)
      set_property(GLOBAL APPEND PROPERTY shardwright_above_parallel ${target})
    endif()
  endforeach()
  # A folder that uses no other may have neither fmt nor JSON.
  if(ARGN OR name STREQUAL support)
    shardwright_use_precompiled(${target} ${headers})
  endif()
endfunction()
