# A project of its own. After `cmake --install`, build it with:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.22)
project(Linked LANGUAGES CXX)

set(SHARDWRIGHT_SOURCE "" CACHE PATH "A checkout to build along with this project, instead of an installed copy")
if(SHARDWRIGHT_SOURCE)
  add_subdirectory("${SHARDWRIGHT_SOURCE}" shardwright EXCLUDE_FROM_ALL)
else()
  find_package(Shardwright REQUIRED)
endif()

add_executable(plan plan.cpp)
target_link_libraries(plan PRIVATE Shardwright::compiler)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE Shardwright::shardwright)
