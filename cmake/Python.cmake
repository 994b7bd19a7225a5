# The extension emlio._native. It keeps to the stable ABI, so one build serves Python 3.11 and later.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)

set(exports ${CMAKE_CURRENT_LIST_DIR}/extension.map)
file(GLOB extension_sources CONFIGURE_DEPENDS python/native/*.c)
add_library(emlio_python MODULE ${extension_sources})
target_compile_definitions(emlio_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(emlio_python PRIVATE emlio_core Python::Module Python::NumPy)
target_link_options(emlio_python PRIVATE LINKER:--version-script=${exports})
set_target_properties(emlio_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                      LINK_DEPENDS ${exports})

if(SKBUILD)
  install(TARGETS emlio_python DESTINATION emlio)
else()
  set_target_properties(emlio_python PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/emlio)
endif()
