file(GLOB fuzz_sources CONFIGURE_DEPENDS *.c)

# Outside scripts/fuzz, the targets are only listed for clang-tidy.
if(NOT EMLIO_FUZZ)
  add_library(fuzz OBJECT EXCLUDE_FROM_ALL ${fuzz_sources})
  target_include_directories(fuzz PRIVATE ..)
  target_link_libraries(fuzz PRIVATE emlio_core)
  return()
endif()

# Only the parsers are compiled. The linker drops their functions that no target reaches, and with
# those the need for the rest of the library.
set(patterns augment/* base/* field/* net/* rpc/* dataset/* format/* http/* image/* jpeg/* plan/* report/* store/* wire/*
    cache/* energy/influx_client* energy/line_protocol energy/summary
    cli/arguments loader/saved_state loader/batch_job
    push/auth push/pull_conn push/decode push/zeromq server/acl sim/scenario source/*)
list(TRANSFORM patterns REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0.c")
file(GLOB parser_sources CONFIGURE_DEPENDS ${patterns})

add_executable(fuzz ${fuzz_sources} ${parser_sources})
target_include_directories(fuzz PRIVATE .. ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(fuzz PRIVATE -fsanitize=fuzzer -ffunction-sections -fdata-sections)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer -Wl,--gc-sections)
target_link_libraries(fuzz PRIVATE emlio_dependencies)
