# Gathers the system libraries in the target emlio_dependencies.

find_package(Threads REQUIRED)
add_library(emlio_dependencies INTERFACE)
target_link_libraries(emlio_dependencies INTERFACE Threads::Threads m ${CMAKE_DL_LIBS})

add_library(emlio_command_dependencies INTERFACE) # of the command alone

set(missing_packages "")
set(needed_by emlio_dependencies)
macro(emlio_find header package)
  string(MAKE_C_IDENTIFIER ${header} id)
  find_path(${id}_INCLUDE ${header})
  find_library(${id}_LIBRARY NAMES ${ARGN})
  if(${id}_INCLUDE AND ${id}_LIBRARY)
    target_include_directories(${needed_by} SYSTEM INTERFACE ${${id}_INCLUDE})
  else()
    list(APPEND missing_packages ${package})
  endif()
endmacro()

macro(emlio_require header package)
  emlio_find(${header} ${package} ${ARGN})
  target_link_libraries(${needed_by} INTERFACE ${${id}_LIBRARY})
endmacro()

# These are not linked, but loaded at their first use (src/base/lazy_library.h). Between them they
# bring some forty other libraries.
macro(emlio_require_lazily header package name)
  emlio_find(${header} ${package} ${name})
  file(REAL_PATH "${${id}_LIBRARY}" file)
  string(REGEX MATCH "lib${name}[^/]*\\.so\\.[0-9]+" soname "${file}")
  string(TOUPPER EMLIO_SONAME_${name} definition)
  target_compile_definitions(${needed_by} INTERFACE ${definition}="${soname}")
  # CMake puts a link folder that is not the system's on the search path of what it builds.
  cmake_path(GET ${id}_LIBRARY PARENT_PATH folder)
  target_link_directories(${needed_by} INTERFACE ${folder})
endmacro()

emlio_require(jpeglib.h libjpeg-dev jpeg)
emlio_require(png.h libpng-dev png)
emlio_require(webp/demux.h libwebp-dev webpdemux)
emlio_require(webp/decode.h libwebp-dev webp)
emlio_require_lazily(tiffio.h libtiff-dev tiff)
emlio_require(gif_lib.h libgif-dev gif)
emlio_require(isa-l/crc.h libisal-dev isal)
emlio_require(zstd.h libzstd-dev zstd)
emlio_require(lzma.h liblzma-dev lzma)
emlio_require(bzlib.h libbz2-dev bz2)
emlio_require(xxhash.h libxxhash-dev xxhash)
emlio_require(msgpack.h libmsgpack-dev msgpack-c msgpackc)
emlio_require(jansson.h libjansson-dev jansson)
emlio_require(expat.h libexpat1-dev expat)
emlio_require_lazily(curl/curl.h libcurl4-openssl-dev curl)
emlio_require_lazily(zmq.h libzmq3-dev zmq)
emlio_require(openssl/ssl.h libssl-dev ssl)
emlio_require(openssl/hmac.h libssl-dev crypto)
set(needed_by emlio_command_dependencies)
emlio_require(fuse3/fuse_lowlevel.h libfuse3-dev fuse3)
emlio_require_lazily(microhttpd.h libmicrohttpd-dev microhttpd)

if(missing_packages)
  list(REMOVE_DUPLICATES missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "Libraries are missing. On Debian or Ubuntu:\n"
                      "  sudo apt-get install ${missing_packages}")
endif()
