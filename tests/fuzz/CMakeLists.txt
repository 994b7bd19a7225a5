# `make fuzz` sets this, with clang and a library that is instrumented for it.
if(EMLIO_FUZZ)
  add_executable(fuzz_splice fuzz_splice.c)
  target_link_options(fuzz_splice PRIVATE -fsanitize=fuzzer)
else()
  add_library(fuzz_splice OBJECT fuzz_splice.c)
endif()
target_include_directories(fuzz_splice PRIVATE ..)
target_link_libraries(fuzz_splice PRIVATE emlio_core)
