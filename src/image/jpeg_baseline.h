/* Decodes the usual kind of JPEG without libjpeg, to the pixels that libjpeg-turbo gives: grey, or
 * YCbCr whose chroma is halved in neither, one or both directions, in one Huffman-coded scan. It
 * never judges a file. At anything unusual it stops, and the library can go on from there. */
#ifndef EMLIO_IMAGE_JPEG_BASELINE_H
#define EMLIO_IMAGE_JPEG_BASELINE_H

#include "image/decoder.h"

/* What the library has made of the headers of a grey or YCbCr file. */
typedef struct emlio_baseline_jpeg {
    emlio_span file;
    const uint16_t *quantisation[3]; /* of each component: 64 steps, row by row */
} emlio_baseline_jpeg;

/* Passes on rows of the region from its top, and says how many. Each is final: no fault further on
 * in the file could change it. Fails only for lack of memory. */
emlio_status emlio_baseline_decode(const emlio_baseline_jpeg *jpeg,
                                   const emlio_decode_request *request, int32_t *rows_given);

#endif
