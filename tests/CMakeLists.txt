find_package(GTest REQUIRED)
include(GoogleTest)

set(kernel_tests kernels/dense_kernels_test.cpp kernels/kernels_test.cpp kernels/meeting_test.cpp kernels/scanning_test.cpp)
add_executable(shardwright_tests
  api/library_test.cpp
  checkpoint/checkpoint_test.cpp checkpoint/some_rows_test.cpp
  data/fuzzing.cpp data/mutation_test.cpp data/stream_test.cpp data/text_shape_test.cpp
  eager/reference_test.cpp eager/tensor_test.cpp eager/trace_test.cpp eager/variable_test.cpp
  engine/engine_test.cpp ${kernel_tests} kernels/lookup_rules_test.cpp
  graph/autodiff_test.cpp graph/every_op_test.cpp graph/finite_differences.cpp
  graph/initializer_test.cpp graph/load_test.cpp graph/reference_test.cpp
  parallel/cluster_test.cpp parallel/cost_test.cpp parallel/fingerprint_test.cpp parallel/layout_test.cpp
  parallel/sharding_test.cpp parallel/usage_test.cpp parallel/waiting_test.cpp
  runtime/exchange_test.cpp runtime/harness.cpp runtime/held_back_test.cpp runtime/memory_test.cpp
  runtime/indexed_test.cpp runtime/npu_test.cpp runtime/ordering_test.cpp
  runtime/random_model.cpp runtime/random_plan.cpp runtime/random_plan_test.cpp runtime/sparsecore_test.cpp
  runtime/scan_test.cpp runtime/session_test.cpp runtime/shortcut_test.cpp runtime/zero_weight_test.cpp
  serving/batching_test.cpp serving/fuzzing.cpp serving/http_test.cpp serving/mutation_test.cpp
  strategies/brute_force_test.cpp strategies/consistency_test.cpp strategies/group_bound_test.cpp
  strategies/random_recommender.cpp strategies/search_test.cpp strategies/stored_plan_test.cpp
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
target_link_libraries(shardwright_tests PRIVATE shardwright_eager shardwright_engine shardwright_serving shardwright_tools
                                                GTest::gmock GTest::gtest_main)
# Of an inline function, the linker keeps the first copy that it meets. That must be an optimized one, not a test's.
set(linked_first strategies parallel graph support codegen)
list(TRANSFORM linked_first REPLACE ".+" "$<TARGET_FILE:shardwright_\\0>")
target_link_options(shardwright_tests PRIVATE LINKER:--whole-archive ${linked_first} LINKER:--no-whole-archive)

# The kernels and their tests once more, for `make test-sanitizers`.
get_target_property(kernel_sources shardwright_kernels SOURCES)
list(TRANSFORM kernel_sources PREPEND ../kernels/)
foreach(sanitizer address thread)
  set(target shardwright_${sanitizer}_tests)
  add_executable(${target} EXCLUDE_FROM_ALL ${kernel_tests} ${kernel_sources} ../runtime/ffi/frame.cpp ../runtime/ffi/meeting.cpp)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}"
    $<TARGET_PROPERTY:shardwright_runtime,INCLUDE_DIRECTORIES>)
  # The linter has these sources in their own targets.
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(${target} PRIVATE -O1 -g1 -ffp-contract=off -Wno-deprecated-declarations -fsanitize=${sanitizer})
  target_link_options(${target} PRIVATE -fsanitize=${sanitizer})
  target_link_libraries(${target} PRIVATE shardwright_parallel TBB::tbb GTest::gmock GTest::gtest_main)
endforeach()

# A minute of libFuzzer on all that reads a request's bytes, and another on our own parsers of data files, for
# `make test-sanitizers` too. Its entry points are a target of their own, which the linter sees.
add_library(shardwright_fuzzer_entry OBJECT EXCLUDE_FROM_ALL fuzzer.cpp)
target_include_directories(shardwright_fuzzer_entry PRIVATE "${PROJECT_SOURCE_DIR}")
if(is_clang)
  get_target_property(fuzzed_data shardwright_data SOURCES)
  list(FILTER fuzzed_data INCLUDE REGEX "^(formats/|transforms/(bag|encoder|entries)|datum|spelling).*cpp$")
  list(FILTER fuzzed_data EXCLUDE REGEX "^formats/(tables|writer)")
  list(TRANSFORM fuzzed_data PREPEND ../data/)
  add_library(shardwright_fuzzed_data OBJECT EXCLUDE_FROM_ALL ${fuzzed_data})
  target_link_libraries(shardwright_fuzzed_data PRIVATE shardwright_data shardwright_arrow)

  set(fuzzed http/message.cpp http/request_reader.cpp protocol/columns.cpp protocol/request.cpp
    protocol/response.cpp protocol/values.cpp)
  list(TRANSFORM fuzzed PREPEND ../serving/)
  add_executable(shardwright_fuzzer EXCLUDE_FROM_ALL data/fuzzing.cpp serving/fuzzing.cpp ../arrays/npy.cpp ${fuzzed})
  target_link_libraries(shardwright_fuzzer PRIVATE shardwright_fuzzer_entry shardwright_fuzzed_data shardwright_run
                                                   Boost::headers)

  # The transforms convert a float before they know whether it fits, and then drop the result.
  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize=float-cast-overflow -fno-sanitize-recover=all)
  foreach(target shardwright_fuzzer shardwright_fuzzed_data)
    target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
    set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD_BATCH_SIZE 0)
    # A parser that reads past a field stays inside the file's buffer, so only the library's assertions see it.
    target_compile_options(${target} PRIVATE -O1 -g1 -Wno-deprecated-declarations -D_GLIBCXX_ASSERTIONS ${sanitizers})
  endforeach()
  # The libraries have these sources too, and the linker keeps the first copy.
  target_link_options(shardwright_fuzzer PRIVATE ${sanitizers} LINKER:--allow-multiple-definition)
  set(limits -max_total_time=60 -timeout=10 -malloc_limit_mb=256 -verbosity=0 -print_funcs=0 -print_final_stats=1)
  add_custom_target(shardwright_fuzz USES_TERMINAL
    COMMAND shardwright_fuzzer ${limits}
    COMMAND shardwright_fuzzer --files ${limits})
else()
  add_custom_target(shardwright_fuzz COMMAND "${CMAKE_COMMAND}" -E echo "The fuzzer is skipped, since it needs Clang.")
endif()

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
