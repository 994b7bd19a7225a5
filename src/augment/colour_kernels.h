/* The loops of colour.c and blur.c. Each gives the same levels as its plain twin; a
 * pixel's fourth byte is left to chance.
 *
 * Pixels are rows of a canvas, and a kernel may round its count up to whole vectors. */
#ifndef EMLIO_AUGMENT_COLOUR_KERNELS_H
#define EMLIO_AUGMENT_COLOUR_KERNELS_H

#include "augment/canvas.h"

enum {
    EMLIO_WIDEST_VECTOR = EMLIO_ARENA_SLACK / sizeof(emlio_pixel) /* in pixels or floats */
};

/* Each channel's lowest and highest level. */
typedef struct emlio_level_range {
    emlio_pixel low, high;
} emlio_level_range;

/* A symmetric filter of 2 * radius + 1 taps. weights[k] is for the two that are k from the middle.
 */
typedef struct emlio_blur_filter {
    const float *weights;
    int32_t radius;
} emlio_blur_filter;

/* A line is a row of pixels as three planes of floats, `pitch` apart. */
typedef struct emlio_line_shape {
    size_t width, pitch;
} emlio_line_shape;

typedef struct emlio_colour_kernels {
    emlio_level_range (*find_range)(emlio_rows rows, int32_t width);
    uint64_t (*sum_luma)(emlio_rows rows, int32_t width);
    void (*to_grey)(emlio_pixel *pixels, size_t count);
    /* `alpha` is from emlio_blend_alpha. */
    void (*saturate)(float alpha, emlio_pixel *pixels, size_t count);
    /* `shift` is added to the 8-bit hue. */
    void (*shift_hue)(uint8_t shift, emlio_pixel *pixels, size_t count);
    /* Reads the eight neighbours of each pixel, in rows that are `stride` apart. */
    void (*sharpen)(float alpha, const emlio_pixel *in, size_t stride, size_t count,
                    emlio_pixel *out);

    void (*split_row)(emlio_line_shape shape, const emlio_pixel *in, float *line);
    /* Reads `radius` floats before and after each plane of `in`. */
    void (*blur_across)(emlio_blur_filter filter, emlio_line_shape shape, const float *in,
                        float *out);
    /* Makes the rows of lines[0] and lines[1], which halves the loads of one at a time. Reads
     * lines[-radius] to lines[radius + 1]. */
    void (*blur_down)(emlio_blur_filter filter, emlio_line_shape shape, float *const *lines,
                      emlio_pixel *first, emlio_pixel *second);
} emlio_colour_kernels;

/* The fastest that the flags of base/cpu.h allow. */
const emlio_colour_kernels *emlio_colour_kernels_choose(void);

extern const emlio_colour_kernels emlio_colour_kernels_plain, emlio_colour_kernels_avx2,
    emlio_colour_kernels_avx512, emlio_colour_kernels_neon;

/* Beyond 256 every difference saturates, so the limit changes nothing but keeps sums in range. */
static inline float emlio_blend_alpha(double factor)
{
    return (float)EMLIO_MIN(factor, EMLIO_LEVELS);
}

/* Pillow's Image.blend, which works in single precision and truncates. */
static inline uint8_t emlio_blend(int base, int level, float alpha)
{
    int blended = (int)((float)base + alpha * (float)(level - base));
    return (uint8_t)EMLIO_CLAMP(blended, 0, UINT8_MAX);
}

/* Pillow's 8-bit hue is the exact one rounded down. But where the exact one is a whole number,
 * Pillow's floats may fall just short of it. Bit h % 32 of word h / 32 says so for hue h. */
extern const uint32_t emlio_short_hues[8];

enum {
    /* A sixth of the circle of hues, in halves of an 8-bit hue. */
    EMLIO_HUE_SECTOR = 85
};

#endif
