# What the tests preload, the program that fails each allocation, and the simulation.

add_library(inject SHARED inject.c allocator.c)
target_link_libraries(inject PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(inject PROPERTIES C_VISIBILITY_PRESET default)

add_library(clock SHARED clock.c)
set_target_properties(clock PROPERTIES C_VISIBILITY_PRESET default)

add_executable(oom oom.c workload.c allocator.c)
target_link_libraries(oom PRIVATE emlio_core)
set_target_properties(oom PROPERTIES C_VISIBILITY_PRESET default)
target_link_options(oom PRIVATE LINKER:--export-dynamic-symbol=__lsan_default_suppressions)

# These run before a sanitizer has started.
set_source_files_properties(inject.c allocator.c clock.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

file(GLOB model CONFIGURE_DEPENDS simulation/*.c)
add_executable(test_simulation ${model})
target_link_libraries(test_simulation PRIVATE emlio_core)
add_test(NAME test_simulation COMMAND test_simulation)
set_tests_properties(test_simulation PROPERTIES TIMEOUT 300 LABELS single-threaded)
