/* The loops of a warp. Each kernel gives the same bytes as its plain twin.
 *
 * Filters are Pillow's: its cubic has a = -1, and it truncates. They weigh taps across in integers,
 * and down in floats as differences from the nearest row above, so a flat area keeps its level. */
#ifndef EMLIO_AUGMENT_WARP_KERNELS_H
#define EMLIO_AUGMENT_WARP_KERNELS_H

#include "image/stage.h"

enum {
    EMLIO_WARP_WEIGHT_BITS = 14,
    /* Kernels round a count of pixels up to at most a multiple of this, in reading and writing. */
    EMLIO_WARP_LANES = 16
};

/* For each pixel of a row, a distance along one axis, in two's complement. */
typedef struct emlio_warp_steps {
    uint32_t *whole, *fraction; /* the halves of a number with 32 fractional bits */
} emlio_warp_steps;

/* The source of a warp. All taps of a pixel whose offset is up to `last` may be read. */
typedef struct emlio_warp_source {
    const emlio_pixel *pixels;
    uint32_t stride, last;
    emlio_warp_steps x, y; /* from the first pixel of an output row */
} emlio_warp_source;

/* For each pixel of an output row: the offset of its first tap, and its place between two taps. */
typedef struct emlio_warp_taps {
    uint32_t *offsets, *x_fractions, *y_fractions;
} emlio_warp_taps;

/* Rows to be weighed. Each weight word holds two taps' weights, the earlier in its low half. */
typedef struct emlio_warp_blend {
    const emlio_pixel *rows[4];
    const uint32_t *weights[2];
    bool per_pixel; /* or else the first word serves all pixels */
} emlio_warp_blend;

/* `taps` is 2 or 4 in each direction. An output pixel's fourth byte is 0. */
typedef struct emlio_warp_kernels {
    /* Finds the taps of a row that begins at (x, y), which have 32 fractional bits. Offsets are
     * limited to the source's last, so those beyond the row's end are safe to read too. */
    void (*locate)(const emlio_warp_source *source, uint64_t x, uint64_t y, int32_t count,
                   const emlio_warp_taps *found);
    void (*interpolate)(const emlio_warp_source *source, const emlio_warp_taps *found, int taps,
                        int32_t count, emlio_pixel *out);
    /* Filters in one direction only. */
    void (*blend)(const emlio_warp_blend *blend, int taps, int32_t count, emlio_pixel *out);
} emlio_warp_kernels;

/* The fastest that the flags of base/cpu.h allow. */
const emlio_warp_kernels *emlio_warp_kernels_choose(void);

/* The weight words for a place between two taps. */
void emlio_warp_weights(uint32_t fraction, int taps, uint32_t words[2]);

extern const emlio_warp_kernels emlio_warp_kernels_avx2, emlio_warp_kernels_avx512,
    emlio_warp_kernels_neon;

#endif
