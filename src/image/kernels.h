/* The loops that touch every pixel. Each kernel gives the same bytes as its plain twin. */
#ifndef EMLIO_IMAGE_KERNELS_H
#define EMLIO_IMAGE_KERNELS_H

#include "image/filter.h"
#include "image/output.h"

enum {
    /* A filter with more, which shrinks over sixteenfold, is left to the general loops. */
    EMLIO_MAX_PACKED_TAPS = 64
};

/* Kernels may read up to EMLIO_ARENA_SLACK bytes past a row of pixels. Rows that they write are
 * from emlio_rows_new: they may write into the padding, and leave a pixel's fourth byte to chance.
 * No other pointer needs to be aligned. */
typedef struct emlio_kernels {
    /* Sets the starts and weights of a filter that has its sizes and its memory. */
    void (*fill_weights)(const emlio_filter *filter, const emlio_filter_curve *curve,
                         const emlio_axis *axis, bool reversed);
    /* Readies a filter with weights for this table's filter_rows. False if memory ran out. */
    bool (*pack_filter)(emlio_arena *arena, emlio_filter *filter);
    /* Filters two rows sideways; they may be the same one. */
    void (*filter_rows)(const emlio_filter *filter, const emlio_pixel *const in[2],
                        emlio_pixel *const out[2]);
    /* Makes one row as the weighted sum of `taps` rows, an even number. */
    void (*blend_rows)(const emlio_weight_pair *weights, int32_t taps, emlio_pixel *const *in,
                       int32_t width, emlio_pixel *out);
    /* Maps pixels in place. `count` may span several rows, with their padding. */
    void (*look_up)(const emlio_level_table *table, emlio_pixel *pixels, size_t count);
    /* Writes the rows' elements and nothing else. */
    void (*write_rows)(const emlio_output_format *format, emlio_rows in, int32_t width,
                       emlio_output_place place);
} emlio_kernels;

/* The fastest that the flags of base/cpu.h allow. */
emlio_kernels emlio_kernels_choose(void);

/* Faster kernels use these for what they leave. */
extern const emlio_kernels emlio_kernels_plain;

/* Sixteen pixels make a piece of sixteen elements for each channel: in CHW part of that channel's
 * plane, in HWC a third of 48 adjacent elements. Gives the places of a piece's levels among the
 * pixels' 64 bytes. */
const uint8_t *emlio_output_piece(const emlio_output_format *format, int piece);

/* Does the plain write_rows for the pixels from column `first` on. */
void emlio_kernels_write_rest(const emlio_output_format *format, emlio_rows in, int32_t first,
                              int32_t width, emlio_output_place place);

/* Each instruction set replaces the kernels that it has. */
void emlio_kernels_use_avx2(emlio_kernels *kernels);
void emlio_kernels_use_avx512(emlio_kernels *kernels);
void emlio_kernels_use_neon(emlio_kernels *kernels);

/* filter_rows, one pixel at a time: for a filter whose windows lie too far apart to be packed. */
void emlio_filter_pixels_avx2(const emlio_filter *filter, const emlio_pixel *const in[2],
                              emlio_pixel *const out[2]);

#endif
