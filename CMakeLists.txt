cmake_minimum_required(VERSION 3.22)
project(Shardwright VERSION 0.1.0 LANGUAGES CXX)

option(SHARDWRIGHT_BUILD_TESTS "Build the C++ tests, which need GoogleTest" OFF)
set(SHARDWRIGHT_PJRT_DIR "${PROJECT_SOURCE_DIR}/.deps/cpu/xla_plugins/xla_cpu_pjrt"
    CACHE PATH "The folder of the xla-cpu-pjrt wheel that holds xla_cpu_pjrt.so and include/")
set(SHARDWRIGHT_ARROW_DIR "${PROJECT_SOURCE_DIR}/.deps/arrow/pyarrow"
    CACHE PATH "The folder of the pyarrow wheel that holds libarrow, libparquet and include/")
set(SHARDWRIGHT_LIBTPU "${PROJECT_SOURCE_DIR}/.deps/tpu/libtpu/libtpu.so"
    CACHE FILEPATH "Where the program looks for libtpu at run time; it need not exist")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

find_package(Boost 1.74 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(TBB REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)

include(cmake/parts.cmake)

add_subdirectory(support)
add_subdirectory(graph)
add_subdirectory(parallel)
add_subdirectory(strategies)
add_subdirectory(codegen)
add_subdirectory(viewer)
add_subdirectory(driver)
add_subdirectory(server)
add_subdirectory(runtime)
add_subdirectory(checkpoint)
add_subdirectory(data)
add_subdirectory(run)
add_subdirectory(eager)

# What a program links: all the code, and only the public headers.
add_library(shardwright INTERFACE)
add_library(Shardwright::shardwright ALIAS shardwright)
target_include_directories(shardwright INTERFACE "${PROJECT_SOURCE_DIR}/include")
target_compile_features(shardwright INTERFACE cxx_std_20)
target_link_libraries(shardwright INTERFACE $<LINK_ONLY:shardwright_run> $<LINK_ONLY:shardwright_eager>
  $<LINK_ONLY:shardwright_server>)

add_subdirectory(cli)

if(SHARDWRIGHT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tools)
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
endif()
