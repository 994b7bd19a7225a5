#include "image/output_format.h"

#include <string.h>

#include "base/convert.h"

/* The upper half of a float32, rounded to even. No value here is NaN, which the carry would spoil.
 */
static uint16_t to_bfloat(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* `single` is the value for the types of up to 32 bits. */
static void store_float(const emlio_output_format *encoding, float single, double exact,
                        uint8_t *out)
{
    union {
        uint16_t float16, bfloat16;
        float float32;
        double float64;
    } element;
    if (encoding->dtype == EMLIO_FLOAT16)
        element.float16 = emlio_to_half(single);
    else if (encoding->dtype == EMLIO_BFLOAT16)
        element.bfloat16 = to_bfloat(single);
    else if (encoding->dtype == EMLIO_FLOAT32)
        element.float32 = single;
    else
        element.float64 = exact;
    memcpy(out, &element, encoding->element_size);
}

static void fill_channel(emlio_output_format *encoding, int channel, double mean, double std)
{
    float scale = (float)(1 / (255 * std)), bias = (float)(-mean / std);
    encoding->scale[channel] = scale;
    encoding->bias[channel] = bias;
    encoding->mean[channel] = mean;
    encoding->std[channel] = std;
    for (size_t level = 0; level < EMLIO_LEVELS; level++) {
        uint8_t *element = encoding->table[channel] + level * encoding->element_size;
        if (encoding->dtype == EMLIO_UINT8)
            *element = (uint8_t)level;
        else
            store_float(encoding, (float)level * scale + bias, ((double)level / 255 - mean) / std,
                        element);
    }
}

void emlio_output_format_store(const emlio_output_format *encoding, int channel, double fraction,
                               uint8_t *out)
{
    double exact = (fraction - encoding->mean[channel]) / encoding->std[channel];
    store_float(encoding, (float)exact, exact, out);
}

void emlio_output_format_init(emlio_output_format *encoding, emlio_dtype dtype, int channels,
                              bool planar, const double *mean, const double *std)
{
    *encoding = (emlio_output_format){.dtype = dtype,
                                      .element_size = emlio_dtype_width(dtype),
                                      .channels = channels,
                                      .planar = planar};
    for (int channel = 0; channel < channels; channel++)
        fill_channel(encoding, channel, mean[channel], std[channel]);
}
