/* smlal multiplies 16-bit numbers twice as fast as mla does 32-bit ones. So the high and low parts
 * of the weights are summed apart, and joined just before rounding. */
#include "image/kernels.h"

#ifdef __aarch64__

#include <arm_neon.h>

#include "base/cpu.h"

enum {
    VECTOR_PIXELS = sizeof(uint8x16_t) / sizeof(emlio_pixel),
    PLANE_PIXELS = sizeof(uint8x16_t) /* those that ld4 splits into a vector for each channel */
};

/* The weighted sums of one pixel's channels. */
typedef struct pixel_sums {
    int32x4_t high, low;
} pixel_sums;

static EMLIO_INLINE int16x8_t widen(uint8x8_t levels)
{
    return vreinterpretq_s16_u16(vmovl_u8(levels));
}

/* Its lanes are the two high parts, then the two low ones. */
static EMLIO_INLINE int16x4_t load_pair(const emlio_weight_pair *pair)
{
    return vld1_s16((const void *)pair);
}

static EMLIO_INLINE pixel_sums sums_add(pixel_sums s, int16x4_t first, int16x4_t second,
                                        int16x4_t pair)
{
    return (pixel_sums){vmlal_lane_s16(vmlal_lane_s16(s.high, first, pair, 0), second, pair, 1),
                        vmlal_lane_s16(vmlal_lane_s16(s.low, first, pair, 2), second, pair, 3)};
}

/* The bits that the first shift drops lie below the half that rounds, so they change nothing. */
static EMLIO_INLINE uint16x4_t sums_round(pixel_sums s)
{
    return vqrshrun_n_s32(vsraq_n_s32(s.high, s.low, EMLIO_WEIGHT_LOW_BITS),
                          EMLIO_WEIGHT_BITS - EMLIO_WEIGHT_LOW_BITS);
}

static EMLIO_INLINE uint8x8_t two_pixels(pixel_sums a, pixel_sums b)
{
    return vqmovn_u16(vcombine_u16(sums_round(a), sums_round(b)));
}

static EMLIO_INLINE pixel_sums add_adjacent(pixel_sums s, const emlio_pixel *two, int16x4_t pair)
{
    int16x8_t levels = widen(vld1_u8((const uint8_t *)two));
    return sums_add(s, vget_low_s16(levels), vget_high_s16(levels), pair);
}

static EMLIO_INLINE void filter_with(const emlio_filter *filter, const emlio_pixel *const in[2],
                                     emlio_pixel *const out[2], size_t pairs)
{
    /* Copies, since the compiler must assume that a store of bytes changes the originals. */
    const emlio_pixel *upper = in[0], *lower = in[1];
    emlio_pixel *upper_out = out[0], *lower_out = out[1];
    const emlio_weight_pair *weights = filter->weights;
    const int32_t *starts = filter->starts;
    for (size_t x = 0, width = (size_t)filter->outputs; x < width; x++, weights += pairs) {
        pixel_sums a = {0}, b = {0};
#pragma GCC unroll 4
        for (size_t i = 0; i < pairs; i++) {
            a = add_adjacent(a, upper + starts[x] + 2 * i, load_pair(&weights[i]));
            b = add_adjacent(b, lower + starts[x] + 2 * i, load_pair(&weights[i]));
        }
        uint32x2_t pixels = vreinterpret_u32_u8(two_pixels(a, b));
        emlio_store32(upper_out[x].channel, vget_lane_u32(pixels, 0));
        emlio_store32(lower_out[x].channel, vget_lane_u32(pixels, 1));
    }
}

/* The common tap counts get loops of their own, unrolled. */
static void filter_rows(const emlio_filter *filter, const emlio_pixel *const in[2],
                        emlio_pixel *const out[2])
{
    if (filter->taps == 2)
        filter_with(filter, in, out, 1);
    else if (filter->taps == 4)
        filter_with(filter, in, out, 2);
    else if (filter->taps == 6)
        filter_with(filter, in, out, 3);
    else
        filter_with(filter, in, out, (size_t)filter->taps / 2);
}

static EMLIO_INLINE void blend_with(const emlio_weight_pair *restrict weights, size_t pairs,
                                    emlio_pixel *const *restrict in, size_t width,
                                    emlio_pixel *restrict out)
{
    for (size_t x = 0; x < width; x += VECTOR_PIXELS) {
        pixel_sums a = {0}, b = {0}, c = {0}, d = {0};
#pragma GCC unroll 2
        for (size_t i = 0; i < pairs; i++) {
            int16x4_t pair = load_pair(&weights[i]);
            uint8x16_t upper = vld1q_u8((const uint8_t *)(in[2 * i] + x));
            uint8x16_t lower = vld1q_u8((const uint8_t *)(in[2 * i + 1] + x));
            int16x8_t above = widen(vget_low_u8(upper)), below = widen(vget_low_u8(lower));
            a = sums_add(a, vget_low_s16(above), vget_low_s16(below), pair);
            b = sums_add(b, vget_high_s16(above), vget_high_s16(below), pair);
            above = widen(vget_high_u8(upper));
            below = widen(vget_high_u8(lower));
            c = sums_add(c, vget_low_s16(above), vget_low_s16(below), pair);
            d = sums_add(d, vget_high_s16(above), vget_high_s16(below), pair);
        }
        vst1q_u8((uint8_t *)(out + x), vcombine_u8(two_pixels(a, b), two_pixels(c, d)));
    }
}

static void blend_rows(const emlio_weight_pair *weights, int32_t taps, emlio_pixel *const *in,
                       int32_t width, emlio_pixel *out)
{
    if (taps == 2)
        blend_with(weights, 1, in, (size_t)width, out);
    else if (taps == 4)
        blend_with(weights, 2, in, (size_t)width, out);
    else
        blend_with(weights, (size_t)taps / 2, in, (size_t)width, out);
}

/* tbx looks up 64 bytes, and leaves a byte alone if its index is beyond them. */
static EMLIO_INLINE uint8x16_t look_up_levels(const uint8_t *table, uint8x16_t levels)
{
    uint8x16_t out = vqtbl4q_u8(vld1q_u8_x4(table), levels);
    out = vqtbx4q_u8(out, vld1q_u8_x4(table + 64), levels - 64);
    out = vqtbx4q_u8(out, vld1q_u8_x4(table + 128), levels - 128);
    return vqtbx4q_u8(out, vld1q_u8_x4(table + 192), levels - 192);
}

static void look_up(const emlio_level_table *table, emlio_pixel *pixels, size_t count)
{
    for (size_t i = 0; i < count; i += PLANE_PIXELS) {
        uint8x16x4_t v = vld4q_u8((const uint8_t *)(pixels + i));
        v.val[0] = look_up_levels(table->channel[0], v.val[0]);
        v.val[1] = look_up_levels(table->channel[1], v.val[1]);
        v.val[2] = look_up_levels(table->channel[2], v.val[2]);
        vst4q_u8((uint8_t *)(pixels + i), v);
    }
}

/* How to make one piece of emlio_output_piece, four elements at a time. */
typedef struct piece_map {
    uint8x16_t place;
    float32x4_t scale[4], bias[4];
} piece_map;

static EMLIO_INLINE float32x4_t spread(const float values[3], const uint8_t place[4])
{
    return (float32x4_t){values[place[0] % 4], values[place[1] % 4], values[place[2] % 4],
                         values[place[3] % 4]};
}

static EMLIO_INLINE piece_map piece_map_for(const emlio_output_format *format, int piece)
{
    const uint8_t *place = emlio_output_piece(format, piece);
    piece_map map = {.place = vld1q_u8(place)};
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
        map.scale[i] = spread(format->scale, place + 4 * i);
        map.bias[i] = spread(format->bias, place + 4 * i);
    }
    return map;
}

static EMLIO_INLINE uint16x4_t round_to_half(float32x4_t values, emlio_dtype dtype)
{
    if (dtype == EMLIO_FLOAT16)
        return vreinterpret_u16_f16(vcvt_f16_f32(values));
    uint32x4_t bits = vreinterpretq_u32_f32(values);
    return vaddhn_u32(bits, (bits >> 16 & 1) + 0x7fff);
}

static EMLIO_INLINE void write_piece(const piece_map *map, uint8x16x4_t pixels, emlio_dtype dtype,
                                     uint8_t *out)
{
    uint8x16_t levels = vqtbl4q_u8(pixels, map->place);
    if (dtype == EMLIO_UINT8) {
        vst1q_u8(out, levels);
        return;
    }
#pragma GCC unroll 2
    for (size_t i = 0; i < 4; i += 2) {
        uint16x8_t words = i == 0 ? vmovl_u8(vget_low_u8(levels)) : vmovl_high_u8(levels);
        float32x4_t a =
            vcvtq_f32_u32(vmovl_u16(vget_low_u16(words))) * map->scale[i] + map->bias[i];
        float32x4_t b = vcvtq_f32_u32(vmovl_high_u16(words)) * map->scale[i + 1] + map->bias[i + 1];
        if (dtype == EMLIO_FLOAT32) {
            vst1q_u8(out + i * sizeof a, vreinterpretq_u8_f32(a));
            vst1q_u8(out + (i + 1) * sizeof a, vreinterpretq_u8_f32(b));
        } else {
            uint16x8_t halves = vcombine_u16(round_to_half(a, dtype), round_to_half(b, dtype));
            vst1q_u8(out + i * sizeof(uint16x4_t), vreinterpretq_u8_u16(halves));
        }
    }
}

/* `width` is whole pieces. Arm's cores notice by themselves that stores fill whole lines. */
static EMLIO_INLINE void write_as(const emlio_output_format *format, emlio_rows in, size_t width,
                                  emlio_output_place place, emlio_dtype dtype)
{
    size_t pixel_step = emlio_output_pixel_step(format);
    size_t piece_step = format->planar ? place.plane_size : PLANE_PIXELS * format->element_size;
    for (int piece = 0; piece < format->channels; piece++) {
        const piece_map map = piece_map_for(format, piece);
        for (int32_t y = 0; y < in.count; y++) {
            const emlio_pixel *row = emlio_rows_at(in, y);
            uint8_t *out = place.first + (size_t)y * place.row_size + (size_t)piece * piece_step;
            for (size_t x = 0; x < width; x += PLANE_PIXELS)
                write_piece(&map, vld1q_u8_x4((const uint8_t *)(row + x)), dtype,
                            out + x * pixel_step);
        }
    }
}

static void write_rows(const emlio_output_format *format, emlio_rows in, int32_t width,
                       emlio_output_place place)
{
    size_t whole = (size_t)(width - width % PLANE_PIXELS);
    if (format->dtype == EMLIO_UINT8)
        write_as(format, in, whole, place, EMLIO_UINT8);
    else if (format->dtype == EMLIO_FLOAT16)
        write_as(format, in, whole, place, EMLIO_FLOAT16);
    else if (format->dtype == EMLIO_BFLOAT16)
        write_as(format, in, whole, place, EMLIO_BFLOAT16);
    else if (format->dtype == EMLIO_FLOAT32)
        write_as(format, in, whole, place, EMLIO_FLOAT32);
    else
        whole = 0;
    emlio_kernels_write_rest(format, in, (int32_t)whole, width, place);
}

void emlio_kernels_use_neon(emlio_kernels *kernels)
{
    kernels->filter_rows = filter_rows;
    kernels->blend_rows = blend_rows;
    kernels->look_up = look_up;
    kernels->write_rows = write_rows;
}

#endif
