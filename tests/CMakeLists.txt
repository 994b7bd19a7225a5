# Each AREA/test_*.c is one cmocka program, and so is the folder kernels.

find_library(CMOCKA_LIBRARY cmocka REQUIRED)

# Each program links the whole core, which takes the default linker three times as long.
include(CheckLinkerFlag)
foreach(linker lld gold)
  check_linker_flag(C -fuse-ld=${linker} has_${linker})
  if(has_${linker})
    add_link_options(-fuse-ld=${linker})
    break()
  endif()
endforeach()

file(GLOB programs CONFIGURE_DEPENDS */test_*.c)
set(core emlio_core)

# An emulator is slow, so it runs only what could differ from one CPU to another.
if(CMAKE_CROSSCOMPILING)
  list(FILTER programs INCLUDE REGEX "/test_(image_[a-z]+|splice|plan|pinned)\\.c$")
  list(FILTER core_sources INCLUDE REGEX "/src/(augment|base|image|jpeg|plan)/[^/]*$")
  set(core emlio_kernels)
  add_library(${core} STATIC ${core_sources})
  target_include_directories(${core} PUBLIC ../include ../src)
  target_link_libraries(${core} PUBLIC emlio_dependencies)
else()
  add_library(fakes OBJECT support/fakes/gate.c support/fakes/source.c support/fakes/store.c)
  target_include_directories(fakes PRIVATE .)
  target_link_libraries(fakes PRIVATE ${core})
  list(APPEND core fakes)
endif()

foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE .)
  target_link_libraries(${name} PRIVATE ${core} ${CMOCKA_LIBRARY})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
  # `make sanitize` spares ThreadSanitizer the first kind, and `make quick` leaves out the second.
  if(name MATCHES "image|splice|ownership|balancer|scheduler|format|plan|pinned")
    set_tests_properties(${name} PROPERTIES LABELS single-threaded)
  elseif(name MATCHES "energy_sinks")
    set_tests_properties(${name} PROPERTIES LABELS slow)
  endif()
endforeach()

file(GLOB kernel_checks CONFIGURE_DEPENDS kernels/*.c)
add_executable(test_kernels ${kernel_checks})
target_include_directories(test_kernels PRIVATE .)
target_link_libraries(test_kernels PRIVATE ${core} ${CMOCKA_LIBRARY})
if(CMAKE_CROSSCOMPILING OR EMLIO_SANITIZE)
  set(rounds --rounds 40)
endif()
add_test(NAME test_kernels COMMAND test_kernels ${rounds})
set_tests_properties(test_kernels PROPERTIES TIMEOUT 300 LABELS single-threaded)

if(CMAKE_CROSSCOMPILING)
  return()
endif()

# Their allocator is hidden, so that only EMLIO's own allocations fail.
foreach(test test_containers test_sheet)
  target_sources(${test} PRIVATE faults/allocator.c)
  target_link_libraries(${test} PRIVATE ${CMAKE_DL_LIBS})
endforeach()

# Tests put its folder on LD_LIBRARY_PATH, where there may be no GPU.
add_library(nvidia-ml SHARED support/fakes/nvml.c)
target_compile_options(nvidia-ml PRIVATE -Wno-missing-prototypes)
set_target_properties(nvidia-ml PROPERTIES SOVERSION 1 C_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY nvml)

add_subdirectory(fuzz)
add_subdirectory(faults)
