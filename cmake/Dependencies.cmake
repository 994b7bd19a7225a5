# Gathers the system libraries in the target emlio_dependencies.

find_package(Threads REQUIRED)
add_library(emlio_dependencies INTERFACE)
target_link_libraries(emlio_dependencies INTERFACE Threads::Threads m)

set(missing_packages "")
macro(emlio_require header package)
  string(MAKE_C_IDENTIFIER ${package} id)
  find_path(${id}_INCLUDE ${header})
  find_library(${id}_LIBRARY NAMES ${ARGN})
  if(${id}_INCLUDE AND ${id}_LIBRARY)
    target_include_directories(emlio_dependencies SYSTEM INTERFACE ${${id}_INCLUDE})
    target_link_libraries(emlio_dependencies INTERFACE ${${id}_LIBRARY})
  else()
    string(APPEND missing_packages " ${package}")
  endif()
endmacro()

emlio_require(jpeglib.h libjpeg-dev jpeg)
emlio_require(png.h libpng-dev png)
emlio_require(webp/demux.h libwebp-dev webpdemux)
emlio_require(webp/decode.h libwebp-dev webp)
emlio_require(isa-l/crc.h libisal-dev isal)
emlio_require(xxhash.h libxxhash-dev xxhash)
emlio_require(msgpack.h libmsgpack-dev msgpack-c msgpackc)
emlio_require(jansson.h libjansson-dev jansson)
emlio_require(openssl/hmac.h libssl-dev crypto)

if(missing_packages)
  message(FATAL_ERROR "Libraries are missing. On Debian or Ubuntu:\n"
                      "  sudo apt-get install${missing_packages}")
endif()
