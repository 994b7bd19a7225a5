#include "image/encoding.h"

#include <math.h>
#include <string.h>

/* IEEE binary16, rounded to even. C11 has no such type. */
static uint16_t to_half(float value)
{
    const int fraction_bits = 10, lowest_exponent = -14, sign = 0x8000, infinity = 0x7c00;
    float magnitude = fminf(fabsf(value), 0x1p16F);
    int exponent = magnitude < 0x1p-14F ? lowest_exponent : ilogbf(magnitude);
    int significand = (int)rintf(ldexpf(magnitude, fraction_bits - exponent));
    /* The significand's leading one, and any carry from rounding it, add to the exponent. */
    int bits = ((exponent - lowest_exponent) << fraction_bits) + significand;
    return (uint16_t)((signbit(value) ? sign : 0) | (bits < infinity ? bits : infinity));
}

/* The upper half of a float32, rounded to even. No value here is NaN, which the carry would spoil.
 */
static uint16_t to_bfloat(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static size_t size_of(emlio_dtype dtype)
{
    return dtype == EMLIO_UINT8 ? 1 : dtype == EMLIO_FLOAT32 ? 4 : dtype == EMLIO_FLOAT64 ? 8 : 2;
}

static void fill_channel(emlio_encoding *encoding, int channel, double mean, double std)
{
    float scale = (float)(1 / (255 * std)), bias = (float)(-mean / std);
    encoding->scale[channel] = scale;
    encoding->bias[channel] = bias;
    for (size_t level = 0; level < EMLIO_LEVELS; level++) {
        union {
            uint8_t uint8;
            uint16_t float16, bfloat16;
            float float32;
            double float64;
        } element;
        if (encoding->dtype == EMLIO_UINT8)
            element.uint8 = (uint8_t)level;
        else if (encoding->dtype == EMLIO_FLOAT16)
            element.float16 = to_half((float)level * scale + bias);
        else if (encoding->dtype == EMLIO_BFLOAT16)
            element.bfloat16 = to_bfloat((float)level * scale + bias);
        else if (encoding->dtype == EMLIO_FLOAT32)
            element.float32 = (float)level * scale + bias;
        else
            element.float64 = ((double)level / 255 - mean) / std;
        memcpy(encoding->table[channel] + level * encoding->element_size, &element,
               encoding->element_size);
    }
}

void emlio_encoding_init(emlio_encoding *encoding, emlio_dtype dtype, int channels, bool planar,
                         const double *mean, const double *std)
{
    *encoding = (emlio_encoding){
        .dtype = dtype, .element_size = size_of(dtype), .channels = channels, .planar = planar};
    for (int channel = 0; channel < channels; channel++)
        fill_channel(encoding, channel, mean[channel], std[channel]);
}
