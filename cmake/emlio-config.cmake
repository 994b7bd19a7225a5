# find_package(emlio) defines the target emlio::emlio.
include("${CMAKE_CURRENT_LIST_DIR}/emlio-targets.cmake")
