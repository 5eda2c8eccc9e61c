add_executable(shardwright_eager_example eager.cpp)
shardwright_warnings(shardwright_eager_example)
target_link_libraries(shardwright_eager_example PRIVATE Shardwright::shardwright)
add_test(NAME Example.Eager COMMAND shardwright_eager_example)

# linked/ is a project of its own. Here it is built for the linters.
add_library(shardwright_linked_example OBJECT linked/plan.cpp linked/train.cpp)
set_target_properties(shardwright_linked_example PROPERTIES UNITY_BUILD OFF)
shardwright_warnings(shardwright_linked_example)
target_compile_options(shardwright_linked_example PRIVATE -O0)
target_link_libraries(shardwright_linked_example PRIVATE Shardwright::shardwright)
