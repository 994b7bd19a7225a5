cmake_minimum_required(VERSION 3.22)

file(STRINGS include/emlio.h version_line REGEX "^#define EMLIO_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(emlio VERSION ${version} LANGUAGES C
        DESCRIPTION "Streams training data from near or distant storage into tensors")

option(EMLIO_PYTHON "Build the Python extension into python/emlio" OFF)
option(EMLIO_TESTS "Build the C tests" OFF)
option(EMLIO_WERROR "Treat compiler warnings as errors" OFF)
set(EMLIO_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
# Fused multiply-adds would make crops and pixels differ from one CPU to another.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wstrict-prototypes
                    -Wmissing-prototypes -Wformat=2 -Wvla)
if(EMLIO_WERROR)
  add_compile_options(-Werror)
endif()
if(EMLIO_SANITIZE)
  add_compile_options(-fsanitize=${EMLIO_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${EMLIO_SANITIZE})
endif()

include(cmake/Dependencies.cmake)

file(GLOB core_sources CONFIGURE_DEPENDS src/*/*.c)
list(FILTER core_sources EXCLUDE REGEX "/src/cli/[^/]*$")
add_library(emlio_core OBJECT ${core_sources})
target_include_directories(emlio_core PUBLIC include src)
target_link_libraries(emlio_core PUBLIC emlio_dependencies)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(emlio_cli ${cli_sources})
set_target_properties(emlio_cli PROPERTIES OUTPUT_NAME emlio)
target_link_libraries(emlio_cli PRIVATE emlio_core emlio_command_dependencies)

include(cmake/Manual.cmake)

if(EMLIO_PYTHON OR SKBUILD)
  include(cmake/Python.cmake)
endif()

# A wheel needs no library: the command and the extension each have the core linked in.
if(SKBUILD)
  install(TARGETS emlio_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

include(cmake/Library.cmake)
install(TARGETS emlio_cli)
add_subdirectory(examples)

if(EXISTS ${PROJECT_SOURCE_DIR}/bench/CMakeLists.txt)
  add_subdirectory(bench)
endif()

if(EMLIO_TESTS)
  enable_testing()
  add_subdirectory(tests EXCLUDE_FROM_ALL) # built by the target tests/all
endif()
