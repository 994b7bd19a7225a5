#include "augment/colour_kernels.h"

#include <stdlib.h>

#include "base/cpu.h"

const uint32_t emlio_short_hues[8] = {0xfffffffe, 0x00000000, 0x11000000, 0x00000111,
                                      0x222aaaaa, 0x23232222, 0x00022222, 0x00000000};

static emlio_level_range find_range(emlio_rows rows, int32_t width)
{
    emlio_level_range range = {rows.pixels[0], rows.pixels[0]};
    for (int32_t y = 0; y < rows.count; y++) {
        const emlio_pixel *row = emlio_rows_at(rows, y);
        for (int32_t x = 0; x < width; x++)
            for (int c = 0; c < 3; c++) {
                range.low.channel[c] = EMLIO_MIN(range.low.channel[c], row[x].channel[c]);
                range.high.channel[c] = EMLIO_MAX(range.high.channel[c], row[x].channel[c]);
            }
    }
    return range;
}

static inline uint8_t luma(emlio_pixel pixel)
{
    return (uint8_t)emlio_luma(pixel.channel[0], pixel.channel[1], pixel.channel[2]);
}

static uint64_t sum_luma(emlio_rows rows, int32_t width)
{
    uint64_t sum = 0;
    for (int32_t y = 0; y < rows.count; y++)
        for (int32_t x = 0; x < width; x++)
            sum += luma(emlio_rows_at(rows, y)[x]);
    return sum;
}

static void to_grey(emlio_pixel *pixels, size_t count)
{
    for (size_t i = 0; i < count; i++)
        memset(&pixels[i], luma(pixels[i]), sizeof *pixels);
}

static void saturate(float alpha, emlio_pixel *pixels, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        int grey = luma(pixels[i]);
        for (int c = 0; c < 3; c++)
            pixels[i].channel[c] = emlio_blend(grey, pixels[i].channel[c], alpha);
    }
}

/* `value` is the highest level, and `chroma`, which is not 0, its distance from the lowest. */
static inline int hue_of(int red, int green, int blue, int value, int chroma)
{
    int angle = red == value     ? green - blue + (green < blue ? 6 * chroma : 0)
                : green == value ? blue - red + 2 * chroma
                                 : red - green + 4 * chroma;
    int hue = EMLIO_HUE_SECTOR * angle / (2 * chroma);
    bool whole = EMLIO_HUE_SECTOR * angle % (2 * chroma) == 0;
    return hue - (whole && emlio_short_hues[hue / 32] >> hue % 32 & 1);
}

/* A channel is at the full value until `distance` from its own hue is one sector, and then falls
 * over the next sector by the saturation's share. */
static inline uint8_t level_of(int distance, int saturation, int value)
{
    const int unit = UINT8_MAX * EMLIO_HUE_SECTOR;
    int fall = EMLIO_CLAMP(distance - EMLIO_HUE_SECTOR, 0, EMLIO_HUE_SECTOR);
    return (uint8_t)(value - (value * saturation * fall + unit / 2) / unit);
}

static void shift_hue(uint8_t shift, emlio_pixel *pixels, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint8_t *rgb = pixels[i].channel;
        int red = rgb[0], green = rgb[1], blue = rgb[2];
        int value = EMLIO_MAX(red, EMLIO_MAX(green, blue));
        int chroma = value - EMLIO_MIN(red, EMLIO_MIN(green, blue));
        if (chroma == 0)
            continue;
        int saturation = UINT8_MAX * chroma / value;
        int angle = 2 * (uint8_t)(hue_of(red, green, blue, value, chroma) + shift);
        rgb[0] = level_of(EMLIO_MIN(angle, 6 * EMLIO_HUE_SECTOR - angle), saturation, value);
        rgb[1] = level_of(abs(angle - 2 * EMLIO_HUE_SECTOR), saturation, value);
        rgb[2] = level_of(abs(angle - 4 * EMLIO_HUE_SECTOR), saturation, value);
    }
}

static inline int sum_of_three(const emlio_pixel *middle, int c)
{
    return middle[-1].channel[c] + middle->channel[c] + middle[1].channel[c];
}

/* Pillow's SMOOTH filter weighs a pixel 5/13 and each neighbour 1/13. No such sum is near enough to
 * a half for its floats to round otherwise than these integers. */
static void sharpen(float alpha, const emlio_pixel *in, size_t stride, size_t count,
                    emlio_pixel *out)
{
    for (size_t i = 0; i < count; i++)
        for (int c = 0; c < 3; c++) {
            int level = in[i].channel[c];
            int sum = sum_of_three(in + i - stride, c) + sum_of_three(in + i, c) +
                      sum_of_three(in + i + stride, c) + 4 * level;
            out[i].channel[c] = emlio_blend((sum + 6) / 13, level, alpha);
        }
}

static void split_row(emlio_line_shape shape, const emlio_pixel *in, float *line)
{
    for (size_t c = 0; c < 3; c++)
        for (size_t x = 0; x < shape.width; x++)
            line[c * shape.pitch + x] = in[x].channel[c];
}

static void blur_across(emlio_blur_filter filter, emlio_line_shape shape, const float *in,
                        float *out)
{
    for (size_t c = 0; c < 3; c++)
        for (size_t x = 0; x < shape.width; x++) {
            const float *middle = in + c * shape.pitch + x;
            float sum = filter.weights[0] * *middle;
            for (int32_t k = 1; k <= filter.radius; k++)
                sum += filter.weights[k] * (middle[-k] + middle[k]);
            out[c * shape.pitch + x] = sum;
        }
}

static void blur_row_down(emlio_blur_filter filter, emlio_line_shape shape, float *const *lines,
                          emlio_pixel *out)
{
    for (size_t c = 0; c < 3; c++)
        for (size_t x = 0; x < shape.width; x++) {
            size_t i = c * shape.pitch + x;
            float sum = filter.weights[0] * lines[0][i];
            for (int32_t k = 1; k <= filter.radius; k++)
                sum += filter.weights[k] * (lines[-k][i] + lines[k][i]);
            int level = (int)(sum + 0.5F);
            out[x].channel[c] = (uint8_t)EMLIO_MIN(level, UINT8_MAX);
        }
}

static void blur_down(emlio_blur_filter filter, emlio_line_shape shape, float *const *lines,
                      emlio_pixel *first, emlio_pixel *second)
{
    blur_row_down(filter, shape, lines, first);
    blur_row_down(filter, shape, lines + 1, second);
}

const emlio_colour_kernels emlio_colour_kernels_plain = {
    .find_range = find_range,
    .sum_luma = sum_luma,
    .to_grey = to_grey,
    .saturate = saturate,
    .shift_hue = shift_hue,
    .sharpen = sharpen,
    .split_row = split_row,
    .blur_across = blur_across,
    .blur_down = blur_down,
};

const emlio_colour_kernels *emlio_colour_kernels_choose(void)
{
#ifdef __x86_64__
    if (emlio_cpu_flags() & EMLIO_CPU_AVX512)
        return &emlio_colour_kernels_avx512;
    if (emlio_cpu_flags() & EMLIO_CPU_AVX2)
        return &emlio_colour_kernels_avx2;
#elif defined(__aarch64__)
    if (emlio_cpu_flags() & EMLIO_CPU_NEON)
        return &emlio_colour_kernels_neon;
#endif
    return &emlio_colour_kernels_plain;
}
