# The benchmarks' delay link and load generator. They land beside the emlio command, and are not
# installed.

add_executable(emlio-link ../tests/support/link.c)
add_executable(emlio-crowd crowd.c)
target_link_libraries(emlio-crowd PRIVATE emlio_core)
set_target_properties(emlio-link emlio-crowd PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
