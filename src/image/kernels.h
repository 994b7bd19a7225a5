/* The loops that touch every pixel. Each set of kernels gives the same bytes as the plain one. */
#ifndef EMLIO_IMAGE_KERNELS_H
#define EMLIO_IMAGE_KERNELS_H

#include "image/filter.h"
#include "image/output_format.h"
#include "image/stage.h"

/* No pointer needs to be aligned. Kernels may read up to EMLIO_ARENA_SLACK bytes past a row of
 * pixels, and write into the padding of a row from emlio_rows_new. */
typedef struct emlio_kernels {
    /* Filters two rows sideways; they may be the same one. The filter has weights. */
    void (*filter_rows)(const emlio_filter *filter, const emlio_pixel *const in[2],
                        emlio_pixel *const out[2]);
    /* Makes one row as the weighted sum of `taps` rows, an even number. */
    void (*blend_rows)(const emlio_weight_pair *weights, int32_t taps, emlio_pixel *const *in,
                       int32_t width, emlio_pixel *out);
    /* Writes a row's elements and nothing else. Planes, if any, are `plane_size` bytes apart. */
    void (*encode_row)(const emlio_output_format *encoding, const emlio_pixel *in, int32_t width,
                       uint8_t *out, size_t plane_size);
} emlio_kernels;

const emlio_kernels *emlio_kernels_plain(void);
/* NULL on a CPU that cannot run them. */
const emlio_kernels *emlio_kernels_avx2(void);
/* The fastest that this CPU runs, unless $EMLIO_KERNELS is "plain". */
const emlio_kernels *emlio_kernels_choose(void);

#endif
