/* The loops that touch every pixel. Each kernel gives the same bytes as its plain twin. */
#ifndef EMLIO_IMAGE_KERNELS_H
#define EMLIO_IMAGE_KERNELS_H

#include "image/output.h"
#include "image/resize.h"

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
    void (*write_row)(const emlio_output_format *format, const emlio_pixel *in, int32_t width,
                      uint8_t *out, size_t plane_size);
} emlio_kernels;

/* The fastest that the flags of base/cpu.h allow. */
emlio_kernels emlio_kernels_choose(void);

/* Faster kernels use these for what they leave. */
extern const emlio_kernels emlio_kernels_plain;

/* Each instruction set replaces the kernels that it has. */
void emlio_kernels_use_avx2(emlio_kernels *kernels);

#endif
