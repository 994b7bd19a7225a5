/* Erasing overwrites a rectangle of the finished output, so its values are not normalised. */
#ifndef EMLIO_AUGMENT_ERASE_H
#define EMLIO_AUGMENT_ERASE_H

#include "image/output.h"

enum {
    EMLIO_NOISE_BITS = 12
};

/* What erasing needs of one output format. */
typedef struct emlio_eraser {
    emlio_output_format format; /* the output's, but with no mean or std */
    /* Equally likely elements of a standard normal distribution, packed at their own size. */
    uint8_t noise[sizeof(double) << EMLIO_NOISE_BITS];
} emlio_eraser;

/* For free(). NULL if memory ran out. */
emlio_eraser *emlio_eraser_new(const emlio_output_format *format);

typedef struct emlio_erasure {
    const emlio_eraser *eraser;
    emlio_box box; /* not empty */
    bool noise;    /* each element is drawn by itself from `key`, and needs a float format */
    uint64_t key;
    double value[3]; /* otherwise: of each channel */
} emlio_erasure;

/* `out` is an array of the eraser's format, of this height and width. An element depends only on
 * its channel and its place within the box, so a box at 0, 0 of its own size gives the patch. */
void emlio_erase(const emlio_erasure *erasure, int32_t height, int32_t width, void *out);

#endif
