/* How levels become the elements of an output array. */
#ifndef EMLIO_IMAGE_OUTPUT_FORMAT_H
#define EMLIO_IMAGE_OUTPUT_FORMAT_H

#include "emlio.h"

enum {
    EMLIO_LEVELS = 256
};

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
void emlio_output_format_init(emlio_output_format *encoding, emlio_dtype dtype, int channels,
                              bool planar, const double *mean, const double *std);

/* Writes the float element of a level that is given as a fraction of white. */
void emlio_output_format_store(const emlio_output_format *encoding, int channel, double fraction,
                               uint8_t *out);

/* The bytes from one pixel of a row to the next. */
static inline size_t emlio_output_format_pixel_step(const emlio_output_format *encoding)
{
    return encoding->element_size * (size_t)(encoding->planar ? 1 : encoding->channels);
}

#endif
