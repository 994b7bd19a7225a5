# The shared library, and what lets other projects find it: a pkg-config file and a CMake package.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(exports ${CMAKE_CURRENT_LIST_DIR}/libemlio.map)
add_library(emlio SHARED)
add_library(emlio::emlio ALIAS emlio)
target_link_libraries(emlio PRIVATE emlio_core)
target_link_options(emlio PRIVATE LINKER:--version-script=${exports})
target_include_directories(emlio INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(emlio PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})

install(TARGETS emlio EXPORT emlio)
install(DIRECTORY include/ TYPE INCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/emlio)
write_basic_package_version_file(emlio-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT emlio NAMESPACE emlio:: FILE emlio-targets.cmake DESTINATION ${package_dir})
install(FILES cmake/emlio-config.cmake ${PROJECT_BINARY_DIR}/emlio-config-version.cmake
        DESTINATION ${package_dir})

# Relative paths keep the file right when the prefix is chosen at install time, or moved.
file(RELATIVE_PATH includedir_from_libdir ${CMAKE_INSTALL_FULL_LIBDIR}
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/emlio.pc.in emlio.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/emlio.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
