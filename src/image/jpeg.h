/* What the JPEG decoder offers beyond an emlio_decoder. */
#ifndef EMLIO_IMAGE_JPEG_H
#define EMLIO_IMAGE_JPEG_H

#include "base/error.h"

/* Whether the open file is one that all decoders agree on: grey or YCbCr of a usual sampling, in
 * one Huffman-coded scan that runs up to the file's end marker, under sound and tidy headers. No
 * pixel is decoded. The decode hook may follow only if it is not. */
emlio_status emlio_jpeg_check_ordinary(void *state, bool *ordinary, emlio_error *err);

#endif
