# The delay link that the benchmarks run over. It lands beside the emlio command, and is not installed.

add_executable(emlio-link link.c)
set_target_properties(emlio-link PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
