/* What the JPEG decoder offers beyond an emlio_decoder. */
#ifndef EMLIO_IMAGE_JPEG_H
#define EMLIO_IMAGE_JPEG_H

#include "base/error.h"
#include "image/arena.h"

/* Whether the open file is one that all decoders agree on: grey or YCbCr of a usual sampling, in
 * one Huffman-coded scan that runs up to the file's end marker, under sound and tidy headers. No
 * pixel is decoded, but the scan's codes are read unless it is `known_sound`. The decode hook may
 * follow only if the file is not ordinary. */
emlio_status emlio_jpeg_check_ordinary(void *state, bool known_sound, emlio_arena *arena,
                                       bool *ordinary, emlio_error *err);

#endif
