# What keeps the manual and the schema true to the op table. It is built with the tests.
shardwright_part(tools SOURCES op_examples.cpp USES graph)

add_executable(shardwright_op_reference op_reference.cpp)
shardwright_warnings(shardwright_op_reference)
target_link_libraries(shardwright_op_reference PRIVATE shardwright_tools)
shardwright_shorten_build(shardwright_op_reference tools shardwright_tools)
add_test(NAME OpReference.IsCurrent COMMAND shardwright_op_reference "${PROJECT_SOURCE_DIR}" check)
