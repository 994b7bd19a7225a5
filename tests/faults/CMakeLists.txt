# The stand-in that the fault suite preloads, and the program that fails each allocation in turn.

add_library(hazard SHARED hazard.c allocator.c)
target_link_libraries(hazard PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(hazard PROPERTIES C_VISIBILITY_PRESET default)

add_executable(starve starve.c workload.c allocator.c)
target_link_libraries(starve PRIVATE emlio_core)
set_target_properties(starve PROPERTIES C_VISIBILITY_PRESET default)

# These run before a sanitizer has started.
set_source_files_properties(hazard.c allocator.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
