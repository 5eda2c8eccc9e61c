find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(shardwright_tests
  api/library_test.cpp
  checkpoint/checkpoint_test.cpp data/stream_test.cpp
  eager/reference_test.cpp eager/tensor_test.cpp eager/trace_test.cpp eager/variable_test.cpp
  engine/engine_test.cpp kernels/kernels_test.cpp kernels/lookup_rules_test.cpp
  graph/autodiff_test.cpp graph/every_op_test.cpp graph/finite_differences.cpp
  graph/initializer_test.cpp graph/load_test.cpp graph/reference_test.cpp
  parallel/cluster_test.cpp parallel/cost_test.cpp parallel/fingerprint_test.cpp parallel/layout_test.cpp
  parallel/sharding_test.cpp parallel/usage_test.cpp
  runtime/exchange_test.cpp runtime/harness.cpp runtime/held_back_test.cpp runtime/npu_test.cpp runtime/ordering_test.cpp
  runtime/random_model.cpp runtime/random_plan.cpp runtime/random_plan_test.cpp runtime/sparsecore_test.cpp
  runtime/session_test.cpp runtime/shortcut_test.cpp runtime/zero_weight_test.cpp
  strategies/brute_force_test.cpp strategies/consistency_test.cpp strategies/random_recommender.cpp
  strategies/search_test.cpp strategies/stored_plan_test.cpp
  support/files_test.cpp support/json_test.cpp)
shardwright_own_headers(shardwright_tests tests PRIVATE)
shardwright_warnings(shardwright_tests)
shardwright_batch(shardwright_tests)
shardwright_precompile(tests HEADERS <gmock/gmock.h> <parallel/partition.h> LINKS shardwright_parallel GTest::gmock)
shardwright_use_precompiled(shardwright_tests tests)
foreach(target shardwright_tests shardwright_precompiled_tests)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
target_compile_definitions(shardwright_tests PRIVATE SHARDWRIGHT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(shardwright_tests PRIVATE shardwright_eager shardwright_engine shardwright_tools
                                                GTest::gmock GTest::gtest_main)
# Of an inline function, the linker keeps the first copy that it meets. That must be an optimized one, not a test's.
set(linked_first strategies parallel graph support codegen)
list(TRANSFORM linked_first REPLACE ".+" "$<TARGET_FILE:shardwright_\\0>")
target_link_options(shardwright_tests PRIVATE LINKER:--whole-archive ${linked_first} LINKER:--no-whole-archive)

# SHARDWRIGHT_RANDOM_CASES changes which tests there are, so ctest must not keep the list from its last run.
file(CONFIGURE OUTPUT forget_list.cmake @ONLY CONTENT [[
file(GLOB lists "@CMAKE_CURRENT_BINARY_DIR@/*_tests.cmake")
if(lists)
  file(REMOVE ${lists})
endif()
]])
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${CMAKE_CURRENT_BINARY_DIR}/forget_list.cmake")

# XLA's CPU devices can hang rather than fail, so every test has a limit.
gtest_discover_tests(shardwright_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 900)
