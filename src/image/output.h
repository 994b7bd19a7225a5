/* The last stage, which turns levels into the elements of the output array. */
#ifndef EMLIO_IMAGE_OUTPUT_H
#define EMLIO_IMAGE_OUTPUT_H

#include "image/stage.h"
#include "image/view.h"

enum {
    EMLIO_LEVELS = 256
};

/* The new level for each level of each channel. */
typedef struct emlio_level_table {
    uint8_t channel[3][EMLIO_LEVELS];
} emlio_level_table;

typedef struct emlio_output_format {
    emlio_dtype dtype;
    size_t element_size;
    int channels; /* 1 or 3 */
    bool planar;  /* CHW */
    /* A float element of up to 32 bits is level * scale + bias, in single precision.
     * python/emlio/torch/_columns.py does the same on a GPU. */
    float scale[3], bias[3];
    double mean[3], std[3];
    /* The element for each level of each channel, packed at its own size. */
    uint8_t table[3][EMLIO_LEVELS * sizeof(double)];
} emlio_output_format;

/* `mean` and `std` have a number for each channel, on a scale of 0 to 1. uint8 ignores them. */
void emlio_output_format_init(emlio_output_format *format, emlio_dtype dtype, int channels,
                              bool planar, const double *mean, const double *std);

/* Writes the float element of a level that is given as a fraction of white. */
void emlio_output_store(const emlio_output_format *format, int channel, double fraction,
                        uint8_t *out);

/* The bytes from one pixel of a row to the next. */
static inline size_t emlio_output_pixel_step(const emlio_output_format *format)
{
    return format->element_size * (size_t)(format->planar ? 1 : format->channels);
}

/* The shape of an output of this height and width. */
void emlio_output_shape(const emlio_output_format *format, int32_t height, int32_t width,
                        int64_t shape[3]);

/* Where a view's pixels lie in its output. Sizes are in bytes. */
typedef struct emlio_output_place {
    uint8_t *first; /* the first element that is not padding */
    size_t row_size, plane_size;
    bool streamed; /* stores may bypass the caches: each row is whole, aligned cache lines */
} emlio_output_place;

/* Writes any padding of the view, and finds the place of the rest. False if memory ran out. */
bool emlio_output_begin(emlio_arena *arena, const emlio_output_format *format,
                        const emlio_view *view, void *out, emlio_output_place *place);

/* Writes the view's padding to `out` now, and its other pixels as it takes them. NULL if memory
 * ran out. */
emlio_stage *emlio_output_stage(emlio_arena *arena, const emlio_output_format *format,
                                const emlio_view *view, void *out);

/* Writes a whole image of rows.count by `width` pixels, from emlio_rows_new. Unless `table` is
 * NULL, they are mapped through it on the way, in place. */
void emlio_output_write(const emlio_output_format *format, emlio_rows rows, int32_t width,
                        const emlio_level_table *table, void *out);

#endif
