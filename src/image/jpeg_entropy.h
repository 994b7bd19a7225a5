/* Replaces libjpeg's Huffman decoder, and is faster. At anything unusual, the library's own
 * decoder catches up and takes over, so the library still decides what is an error. */
#ifndef EMLIO_IMAGE_JPEG_ENTROPY_H
#define EMLIO_IMAGE_JPEG_ENTROPY_H

#include <stdio.h>

#include <jpeglib.h>

#include "image/arena.h"

/* Call it after jpeg_start_decompress, for a scan that runs up to an end marker. It does nothing
 * for a file that it cannot help with, if memory is short, or in a build without jpegint.h. */
void emlio_jpeg_install_entropy_decoder(j_decompress_ptr info, emlio_arena *arena);

#endif
