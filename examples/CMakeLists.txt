# Builds within EMLIO's own tree, or by itself against an installed EMLIO.
cmake_minimum_required(VERSION 3.22)
project(emlio_examples C)

if(NOT TARGET emlio::emlio)
  find_package(emlio REQUIRED)
endif()

add_executable(read_images read_images.c)
target_link_libraries(read_images PRIVATE emlio::emlio)
