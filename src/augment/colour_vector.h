/* The vector twins of colour_kernels.c, written once for every instruction set. A pixel is one
 * 32-bit lane, and all but a few steps are plain arithmetic on lanes, which the compiler's vector
 * types express. The file of an instruction set defines these macros, includes this one, and then
 * defines the functions that are only declared here:
 *
 *     VECTOR_BYTES    the size of a vector
 *     VECTOR_TARGET   the attribute that allows its instructions
 *     VECTOR_KERNELS  the name of its emlio_colour_kernels */
#ifndef EMLIO_AUGMENT_COLOUR_VECTOR_H
#define EMLIO_AUGMENT_COLOUR_VECTOR_H

#include "augment/colour_kernels.h"
#include "base/cpu.h"

#define VECTOR_INLINE EMLIO_INLINE VECTOR_TARGET

typedef int32_t __attribute__((vector_size(VECTOR_BYTES))) vint;
typedef uint16_t __attribute__((vector_size(VECTOR_BYTES))) vshort;
typedef float __attribute__((vector_size(VECTOR_BYTES))) vfloat;

enum {
    LANES = VECTOR_BYTES / sizeof(emlio_pixel)
};

static VECTOR_INLINE vint min_bytes(vint a, vint b);
static VECTOR_INLINE vint max_bytes(vint a, vint b);
static VECTOR_INLINE vint min_ints(vint a, vint b);
static VECTOR_INLINE vint max_ints(vint a, vint b);
static VECTOR_INLINE vint abs_ints(vint a);
/* The upper 16 bits of each product. */
static VECTOR_INLINE vshort multiply_high(vshort a, vshort b);
/* Each lane's two 16-bit products, added. No factor is over 32767. */
static VECTOR_INLINE vint dot_pairs(vshort a, vshort b);
/* words[index] for each lane. */
static VECTOR_INLINE vint word_at(const uint32_t words[8], vint index);
/* Clamps the levels to a byte each. */
static VECTOR_INLINE vint pack_pixels(vint red, vint green, vint blue);

static VECTOR_INLINE vint load(const void *p)
{
    vint v;
    memcpy(&v, p, sizeof v);
    return v;
}

static VECTOR_INLINE void store(void *p, vint v)
{
    memcpy(p, &v, sizeof v);
}

static VECTOR_INLINE vint repeat(int32_t value)
{
    return (vint){0} + value;
}

static VECTOR_INLINE vint choose(vint mask, vint a, vint b)
{
    return (a & mask) | (b & ~mask);
}

static VECTOR_INLINE vfloat to_floats(vint v)
{
    return __builtin_convertvector(v, vfloat);
}

static VECTOR_INLINE vint truncated(vfloat v)
{
    return __builtin_convertvector(v, vint);
}

static VECTOR_INLINE vint channel(vint pixels, int c)
{
    return pixels >> 8 * c & UINT8_MAX;
}

/* All ones in the first `count` lanes. */
static VECTOR_INLINE vint first_lanes(int32_t count)
{
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(numbers) < count;
}

static VECTOR_TARGET emlio_level_range find_range(emlio_rows rows, int32_t width)
{
    const int32_t last = (width - 1) / LANES * LANES;
    const vint in_row = first_lanes(width - last);
    vint low = repeat(-1), high = repeat(0);
    for (int32_t y = 0; y < rows.count; y++) {
        const emlio_pixel *row = emlio_rows_at(rows, y);
        vint row_low = load(row + last) | ~in_row, row_high = load(row + last) & in_row;
        for (int32_t x = 0; x < last; x += LANES) {
            row_low = min_bytes(row_low, load(row + x));
            row_high = max_bytes(row_high, load(row + x));
        }
        low = min_bytes(low, row_low);
        high = max_bytes(high, row_high);
    }
    emlio_pixel ends[2 * LANES];
    store(ends, low);
    store(ends + LANES, high);
    return (emlio_level_range){
        .low = emlio_colour_kernels_plain.find_range((emlio_rows){ends, 0, 1}, LANES).low,
        .high =
            emlio_colour_kernels_plain.find_range((emlio_rows){ends + LANES, 0, 1}, LANES).high};
}

/* emlio_luma. Green's weight is too large for dot_pairs, so half of it is counted twice. */
static VECTOR_INLINE vint luma(vint pixels)
{
    vint red_blue = dot_pairs((vshort)pixels & UINT8_MAX, (vshort)repeat(7471 << 16 | 19595));
    vint half_green = dot_pairs((vshort)pixels >> 8, (vshort)repeat(38470 / 2));
    return (red_blue + half_green + half_green + (1 << 15)) >> 16;
}

static VECTOR_TARGET uint64_t sum_luma(emlio_rows rows, int32_t width)
{
    const int32_t last = (width - 1) / LANES * LANES;
    const vint in_row = first_lanes(width - last);
    uint64_t sum = 0;
    for (int32_t y = 0; y < rows.count; y++) {
        const emlio_pixel *row = emlio_rows_at(rows, y);
        vint sums = luma(load(row + last)) & in_row;
        for (int32_t x = 0; x < last; x += LANES)
            sums += luma(load(row + x));
        int32_t row_sum = 0; /* at most 255 * EMLIO_MAX_SIDE */
        for (int i = 0; i < LANES; i++)
            row_sum += sums[i];
        sum += (uint64_t)row_sum;
    }
    return sum;
}

static VECTOR_TARGET void to_grey(emlio_pixel *pixels, size_t count)
{
    for (size_t i = 0; i < count; i += LANES) {
        vint grey = luma(load(pixels + i));
        store(pixels + i, grey | grey << 8 | grey << 16);
    }
}

/* emlio_blend, before its clamp. */
static VECTOR_INLINE vint blend(vint base, vint level, float alpha)
{
    return truncated(to_floats(base) + alpha * to_floats(level - base));
}

static VECTOR_TARGET void saturate(float alpha, emlio_pixel *pixels, size_t count)
{
    for (size_t i = 0; i < count; i += LANES) {
        vint in = load(pixels + i), grey = luma(in);
        store(pixels + i,
              pack_pixels(blend(grey, channel(in, 0), alpha), blend(grey, channel(in, 1), alpha),
                          blend(grey, channel(in, 2), alpha)));
    }
}

/* A quotient of such small numbers is whole only if the exact one is. */
static VECTOR_INLINE vint hue_of(vint red, vint green, vint blue, vint value, vint chroma)
{
    vint twice = chroma + chroma;
    vint angle = choose(green == value, blue - red + twice, red - green + twice + twice);
    angle = choose(red == value, green - blue + ((green < blue) & (twice + twice + twice)), angle);
    vfloat exact = to_floats(angle) * EMLIO_HUE_SECTOR / to_floats(max_ints(twice, repeat(1)));
    vint hue = truncated(exact);
    vint is_short = word_at(emlio_short_hues, hue >> 5) >> (hue & 31) & 1;
    return hue - (is_short & (to_floats(hue) == exact));
}

/* `depth` is value * saturation. The floats round as the plain twin's integers do, for every
 * argument. */
static VECTOR_INLINE vint level_of(vint distance, vfloat depth, vint value)
{
    vint fall =
        min_ints(max_ints(distance - EMLIO_HUE_SECTOR, repeat(0)), repeat(EMLIO_HUE_SECTOR));
    return value -
           truncated(depth * to_floats(fall) * (1.0F / (UINT8_MAX * EMLIO_HUE_SECTOR)) + 0.5F);
}

/* The pixels hold hue, saturation and value for a moment. One loop for both ways would be a chain
 * of dependent steps too long for a CPU to overlap with the next. */
static VECTOR_TARGET void shift_hue(uint8_t shift, emlio_pixel *pixels, size_t count)
{
    for (size_t i = 0; i < count; i += LANES) {
        vint rgb = load(pixels + i);
        vint red = channel(rgb, 0), green = channel(rgb, 1), blue = channel(rgb, 2);
        vint value = max_ints(red, max_ints(green, blue));
        vint chroma = value - min_ints(red, min_ints(green, blue));
        vint saturation =
            truncated(to_floats(chroma) * UINT8_MAX / to_floats(max_ints(value, repeat(1))));
        store(pixels + i, hue_of(red, green, blue, value, chroma) | saturation << 8 | value << 16);
    }
    for (size_t i = 0; i < count; i += LANES) {
        vint hsv = load(pixels + i), value = hsv >> 16;
        vint angle = channel(hsv + (int32_t)shift, 0) << 1;
        vfloat depth = to_floats(value) * to_floats(channel(hsv, 1));
        store(pixels + i,
              pack_pixels(level_of(min_ints(angle, 6 * EMLIO_HUE_SECTOR - angle), depth, value),
                          level_of(abs_ints(angle - 2 * EMLIO_HUE_SECTOR), depth, value),
                          level_of(abs_ints(angle - 4 * EMLIO_HUE_SECTOR), depth, value)));
    }
}

/* Sums of the 16-bit halves of pixels. The sum of their low bytes need not be kept, since it is
 * whole - (high << 8) however often `whole` has wrapped. */
typedef struct byte_sums {
    vshort whole, high;
} byte_sums;

static VECTOR_INLINE byte_sums add_three(byte_sums sums, const emlio_pixel *middle)
{
    vshort a = (vshort)load(middle - 1), b = (vshort)load(middle), c = (vshort)load(middle + 1);
    return (byte_sums){sums.whole + (a + b + c), sums.high + ((a >> 8) + (b >> 8) + (c >> 8))};
}

/* (sum + 6) / 13, for sums of up to 13 * 255. */
static VECTOR_INLINE vint thirteenth(vshort sum)
{
    return (vint)multiply_high(sum + 6, (vshort){0} + (65536 / 13 + 1));
}

static VECTOR_TARGET void sharpen(float alpha, const emlio_pixel *in, size_t stride, size_t count,
                                  emlio_pixel *out)
{
    for (size_t i = 0; i < count; i += LANES) {
        vint middle = load(in + i);
        byte_sums sums = {(vshort)middle << 2, (vshort)middle >> 8 << 2};
        sums = add_three(add_three(add_three(sums, in + i - stride), in + i), in + i + stride);
        vint red_blue = thirteenth(sums.whole - (sums.high << 8)), green = thirteenth(sums.high);
        store(out + i, pack_pixels(blend(channel(red_blue, 0), channel(middle, 0), alpha),
                                   blend(channel(green, 0), channel(middle, 1), alpha),
                                   blend(red_blue >> 16, channel(middle, 2), alpha)));
    }
}

/* A vector from each plane of a line. */
typedef struct planes {
    vfloat red, green, blue;
} planes;

static VECTOR_INLINE void store_planes(float *line, size_t pitch, planes p)
{
    store(line, (vint)p.red);
    store(line + pitch, (vint)p.green);
    store(line + 2 * pitch, (vint)p.blue);
}

static VECTOR_INLINE planes load_planes(const float *line, size_t pitch)
{
    return (planes){(vfloat)load(line), (vfloat)load(line + pitch), (vfloat)load(line + 2 * pitch)};
}

static VECTOR_INLINE planes weigh(float weight, planes p)
{
    return (planes){weight * p.red, weight * p.green, weight * p.blue};
}

static VECTOR_INLINE planes add(planes a, planes b)
{
    return (planes){a.red + b.red, a.green + b.green, a.blue + b.blue};
}

static VECTOR_INLINE vint round_to_pixels(planes p)
{
    return pack_pixels(truncated(p.red + 0.5F), truncated(p.green + 0.5F),
                       truncated(p.blue + 0.5F));
}

static VECTOR_TARGET void split_row(emlio_line_shape shape, const emlio_pixel *in, float *line)
{
    for (size_t x = 0; x < shape.width; x += LANES) {
        vint pixels = load(in + x);
        store_planes(line + x, shape.pitch,
                     (planes){to_floats(channel(pixels, 0)), to_floats(channel(pixels, 1)),
                              to_floats(channel(pixels, 2))});
    }
}

static VECTOR_TARGET void blur_across(emlio_blur_filter filter, emlio_line_shape shape,
                                      const float *in, float *out)
{
    for (size_t x = 0; x < shape.width; x += LANES) {
        planes sums = weigh(filter.weights[0], load_planes(in + x, shape.pitch));
        for (int32_t k = 1; k <= filter.radius; k++) {
            planes pair =
                add(load_planes(in + x - k, shape.pitch), load_planes(in + x + k, shape.pitch));
            sums = add(sums, weigh(filter.weights[k], pair));
        }
        store_planes(out + x, shape.pitch, sums);
    }
}

static VECTOR_TARGET void blur_down(emlio_blur_filter filter, emlio_line_shape shape,
                                    float *const *lines, emlio_pixel *first, emlio_pixel *second)
{
    for (size_t x = 0; x < shape.width; x += LANES) {
        planes above = load_planes(lines[0] + x, shape.pitch);
        planes below = load_planes(lines[1] + x, shape.pitch);
        planes upper = weigh(filter.weights[0], above), lower = weigh(filter.weights[0], below);
        for (int32_t k = 1; k <= filter.radius; k++) {
            planes higher = load_planes(lines[-k] + x, shape.pitch);
            upper = add(upper, weigh(filter.weights[k], add(higher, below)));
            below = load_planes(lines[k + 1] + x, shape.pitch);
            lower = add(lower, weigh(filter.weights[k], add(above, below)));
            above = higher;
        }
        store(first + x, round_to_pixels(upper));
        store(second + x, round_to_pixels(lower));
    }
}

const emlio_colour_kernels VECTOR_KERNELS = {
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

#endif
