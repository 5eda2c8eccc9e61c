add_executable(shardwright_eager_example eager.cpp)
shardwright_warnings(shardwright_eager_example)
target_compile_options(shardwright_eager_example PRIVATE -O0)
target_link_libraries(shardwright_eager_example PRIVATE Shardwright::shardwright)
add_test(NAME Example.Eager COMMAND shardwright_eager_example)

# linked/ is a project of its own. A test builds it, and these targets only give clang-tidy its flags.
foreach(program plan train)
  add_library(shardwright_linked_${program} OBJECT EXCLUDE_FROM_ALL linked/${program}.cpp)
  shardwright_warnings(shardwright_linked_${program})
  target_link_libraries(shardwright_linked_${program} PRIVATE Shardwright::shardwright)
endforeach()
