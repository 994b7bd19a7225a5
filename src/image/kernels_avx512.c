/* Sixteen pixels at a time, with a vector of 32-bit lanes for each of the three channels. Nothing
 * is spent on a pixel's fourth byte. */
#include "image/kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#include "base/cpu.h"

enum {
    VECTOR_BYTES = sizeof(__m512i),
    VECTOR_PIXELS = VECTOR_BYTES / sizeof(emlio_pixel),
    QUAD = 4 /* taps, which vpdpbusd weighs at once */
};

static EMLIO_AVX512_INLINE __m512i load(const void *p)
{
    return _mm512_loadu_si512(p);
}

static EMLIO_AVX512_INLINE __m512i lane_numbers(void)
{
    return _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
}

/* For byte permutations: lane i holds the four bytes of `first`, each plus `step` times i. */
static EMLIO_AVX512_INLINE __m512i ramp(uint32_t first, uint32_t step)
{
    __m512i rise = _mm512_mullo_epi32(lane_numbers(), _mm512_set1_epi32((int)(step * 0x01010101)));
    return _mm512_add_epi8(rise, _mm512_set1_epi32((int)first));
}

static EMLIO_AVX512_INLINE __mmask16 first_lanes(ptrdiff_t count)
{
    return (__mmask16)_bzhi_u32(UINT16_MAX, (unsigned)EMLIO_CLAMP(count, 0, VECTOR_PIXELS));
}

/* Shifts and clamps weighted sums, which include the half that rounds them, to pixels. */
static EMLIO_AVX512_INLINE __m512i pack_pixels(__m512i red, __m512i green, __m512i blue)
{
    const __m128i order = _mm_setr_epi8(0, 8, 1, -1, 2, 10, 3, -1, 4, 12, 5, -1, 6, 14, 7, -1);
    __m512i red_blue = _mm512_mask_blend_epi16(0xaaaaaaaa, _mm512_srli_epi32(red, 16), blue);
    __m512i levels = _mm512_packus_epi16(_mm512_srai_epi16(red_blue, EMLIO_WEIGHT_BITS - 16),
                                         _mm512_srai_epi32(green, EMLIO_WEIGHT_BITS));
    return _mm512_shuffle_epi8(levels, _mm512_broadcast_i32x4(order));
}

/* Filtering sideways.
 *
 * A row is first split into planes, so that one permutation gathers four adjacent taps for each of
 * sixteen outputs, which make a group. vpdpbusd takes weights of 8 bits where ours have 23, so each
 * is written as three signed digits in base 256, and Horner's rule joins their sums. */

typedef struct quad_weights {
    __m512i digit[3]; /* from the highest */
} quad_weights;

typedef struct quad_filter {
    size_t quads;          /* for each output */
    bool wide;             /* some group's first quads span two vectors of a plane */
    int32_t *bases;        /* each group's first input */
    __m512i *places;       /* of each group's first quads, from its base */
    quad_weights *weights; /* group by group */
    uint8_t *planes;       /* three for each of the two rows */
    size_t plane_size;
} quad_filter;

/* The digits of one pair of weights for each lane, in the low bytes of 16-bit numbers. */
static EMLIO_AVX512_INLINE quad_weights pair_digits(const emlio_weight_pair *first, __m512i offsets,
                                                    __mmask16 lanes)
{
    const __m512i zero = _mm512_setzero_si512();
    __m512i high = _mm512_mask_i32gather_epi32(zero, lanes, offsets, first->high, sizeof *first);
    __m512i low = _mm512_mask_i32gather_epi32(zero, lanes, offsets, first->low, sizeof *first);
    /* A byte of 128 or more stands for 256 less, and so carries one. */
    high = _mm512_add_epi16(high, _mm512_srli_epi16(low, 7));
    __m512i top = _mm512_srli_epi16(_mm512_add_epi16(high, _mm512_set1_epi16(128)), 8);
    return (quad_weights){{top, high, low}};
}

static EMLIO_AVX512_INLINE void pack_group(const emlio_filter *filter, size_t group)
{
    const quad_filter *packed = filter->packed;
    size_t first = group * VECTOR_PIXELS, pairs = (size_t)filter->taps / 2;
    __mmask16 lanes = first_lanes(filter->outputs - (ptrdiff_t)first);
    packed->bases[group] = emlio_filter_starts(filter, first, VECTOR_PIXELS).start;
    __m512i starts = _mm512_maskz_sub_epi32(lanes, load(filter->starts + first),
                                            _mm512_set1_epi32(packed->bases[group]));
    packed->places[group] = _mm512_add_epi8(
        _mm512_mullo_epi32(starts, _mm512_set1_epi32(0x01010101)), _mm512_set1_epi32(0x03020100));

    const __m512i low_bytes = ramp(0x42400200, 4);
    __m512i offsets = _mm512_mullo_epi32(lane_numbers(), _mm512_set1_epi32((int)pairs));
    const emlio_weight_pair *weights = emlio_filter_weights(filter, (int32_t)first);
    quad_weights *out = packed->weights + group * packed->quads;
    for (size_t i = 0; i < pairs; i += 2, out++) {
        quad_weights a = pair_digits(weights + i, offsets, lanes), b = {0};
        if (i + 1 < pairs)
            b = pair_digits(weights + i + 1, offsets, lanes);
        for (int d = 0; d < 3; d++)
            out->digit[d] = _mm512_permutex2var_epi8(a.digit[d], low_bytes, b.digit[d]);
    }
}

static EMLIO_AVX512 bool pack_filter(emlio_arena *arena, emlio_filter *filter)
{
    size_t groups = emlio_div_up((size_t)filter->outputs, VECTOR_PIXELS);
    int32_t span = emlio_filter_spread(filter, VECTOR_PIXELS) + QUAD;
    if (span > 2 * VECTOR_BYTES || filter->taps > EMLIO_MAX_PACKED_TAPS)
        return true;

    quad_filter *packed = emlio_arena_take(arena, 1, sizeof *packed);
    if (!packed)
        return false;
    size_t quads = emlio_div_up((size_t)filter->taps, QUAD);
    /* The last quad's load of two vectors may begin at the end of the inputs. */
    size_t plane_size = (emlio_div_up((size_t)filter->inputs, VECTOR_BYTES) + 2) * VECTOR_BYTES;
    *packed = (quad_filter){
        .quads = quads,
        .wide = span > VECTOR_BYTES,
        .bases = emlio_arena_take(arena, groups, sizeof *packed->bases),
        .places = emlio_arena_take(arena, groups, sizeof *packed->places),
        .weights = emlio_arena_take(arena, groups * quads, sizeof *packed->weights),
        .planes = emlio_arena_take(arena, 6, plane_size),
        .plane_size = plane_size,
    };
    if (!packed->bases || !packed->places || !packed->weights || !packed->planes)
        return false;
    filter->packed = packed;
    for (size_t group = 0; group < groups; group++)
        pack_group(filter, group);
    return true;
}

static EMLIO_AVX512_INLINE void split_row(const emlio_pixel *in, size_t width, uint8_t *planes,
                                          size_t plane_size)
{
    /* The reds of 32 pixels, then their greens. */
    const __m512i order = _mm512_mask_add_epi8(ramp(0x0c080400, 16), ~0ULL << 32,
                                               ramp(0x0c080400, 16), _mm512_set1_epi8(1));
    const __m512i blue_order = ramp(0x0e0a0602, 16);
    for (size_t x = 0; x < width; x += 2 * (size_t)VECTOR_PIXELS) {
        __m512i a = load(in + x), b = load(in + EMLIO_MIN(x + VECTOR_PIXELS, width));
        __m512i red_green = _mm512_permutex2var_epi8(a, order, b);
        __m512i blue = _mm512_permutex2var_epi8(a, blue_order, b);
        _mm256_store_si256((void *)(planes + x), _mm512_castsi512_si256(red_green));
        _mm256_store_si256((void *)(planes + plane_size + x),
                           _mm512_extracti64x4_epi64(red_green, 1));
        _mm256_store_si256((void *)(planes + 2 * plane_size + x), _mm512_castsi512_si256(blue));
    }
}

/* The weighted sums of one or two quads of a plane, plus `carried` times 65,536. */
static EMLIO_AVX512_INLINE __m512i weigh_quads(const uint8_t *plane, __m512i places, bool wide,
                                               const quad_weights *weights, size_t quads,
                                               __m512i carried)
{
    __m512i levels[2], sum = carried;
#pragma GCC unroll 2
    for (size_t q = 0; q < quads; q++, plane += QUAD)
        levels[q] = wide ? _mm512_permutex2var_epi8(load(plane), places, load(plane + VECTOR_BYTES))
                         : _mm512_permutexvar_epi8(places, load(plane));
#pragma GCC unroll 3
    for (int d = 0; d < 3; d++) {
        sum = d == 0 ? sum : _mm512_slli_epi32(sum, 8);
#pragma GCC unroll 2
        for (size_t q = 0; q < quads; q++)
            sum = _mm512_dpbusd_epi32(sum, levels[q], weights[q].digit[d]);
    }
    return sum;
}

/* The first one or two of an output's quads are `leading`, and the others come in twos. */
static EMLIO_AVX512_INLINE void filter_with(const quad_filter f, size_t width, emlio_pixel *upper,
                                            emlio_pixel *lower, size_t leading, bool wide)
{
    const __m512i half = _mm512_set1_epi32(1 << (EMLIO_WEIGHT_BITS - 1 - 16));
    const quad_weights *weights = f.weights;
    for (size_t x = 0, group = 0; x < width; x += VECTOR_PIXELS, group++, weights += f.quads) {
        const uint8_t *base = f.planes + f.bases[group];
        __m512i places = f.places[group], sums[6];
#pragma GCC unroll 6
        for (size_t p = 0; p < 6; p++)
            sums[p] = weigh_quads(base + p * f.plane_size, places, wide, weights, leading, half);
        for (size_t q = leading; q < f.quads; q += 2) {
#pragma GCC unroll 6
            for (size_t p = 0; p < 6; p++)
                sums[p] = _mm512_add_epi32(sums[p], weigh_quads(base + p * f.plane_size + q * QUAD,
                                                                places, wide, weights + q, 2,
                                                                _mm512_setzero_si512()));
        }
        _mm512_storeu_si512(upper + x, pack_pixels(sums[0], sums[1], sums[2]));
        _mm512_storeu_si512(lower + x, pack_pixels(sums[3], sums[4], sums[5]));
    }
}

static EMLIO_AVX512 void filter_rows(const emlio_filter *filter, const emlio_pixel *const in[2],
                                     emlio_pixel *const out[2])
{
    if (!filter->packed) {
        emlio_filter_pixels_avx2(filter, in, out);
        return;
    }
    const quad_filter f = *(const quad_filter *)filter->packed;
    size_t width = (size_t)filter->outputs;
    split_row(in[0], (size_t)filter->inputs, f.planes, f.plane_size);
    split_row(in[1], (size_t)filter->inputs, f.planes + 3 * f.plane_size, f.plane_size);
    if (f.quads % 2 == 1 && !f.wide)
        filter_with(f, width, out[0], out[1], 1, false);
    else if (!f.wide)
        filter_with(f, width, out[0], out[1], 2, false);
    else if (f.quads % 2 == 1)
        filter_with(f, width, out[0], out[1], 1, true);
    else
        filter_with(f, width, out[0], out[1], 2, true);
}

/* Filtering downwards. vpdpwssd weighs two rows at once, by the high and low parts apart. */

static EMLIO_AVX512_INLINE __m512i repeat_pair(const int16_t pair[2])
{
    int32_t both;
    memcpy(&both, pair, sizeof both);
    return _mm512_set1_epi32(both);
}

static EMLIO_AVX512_INLINE void blend_with(const emlio_weight_pair *restrict weights, size_t pairs,
                                           emlio_pixel *const *restrict in, size_t width,
                                           emlio_pixel *restrict out)
{
    /* One channel of two rows, as 16-bit numbers. */
    const __mmask64 low_bytes = 0x5555555555555555;
    const __m512i order[3] = {ramp(0x00400000, 4), ramp(0x00410001, 4), ramp(0x00420002, 4)};
    const __m512i zero = _mm512_setzero_si512();
    const __m512i half = _mm512_set1_epi32(1 << (EMLIO_WEIGHT_BITS - 1));
    for (size_t x = 0; x < width; x += VECTOR_PIXELS) {
        __m512i high[3] = {zero, zero, zero}, low[3] = {half, half, half};
#pragma GCC unroll 4
        for (size_t i = 0; i < pairs; i++) {
            __m512i upper = load(in[2 * i] + x), lower = load(in[2 * i + 1] + x);
#pragma GCC unroll 3
            for (int c = 0; c < 3; c++) {
                __m512i levels = _mm512_maskz_permutex2var_epi8(low_bytes, upper, order[c], lower);
                high[c] = _mm512_dpwssd_epi32(high[c], levels, repeat_pair(weights[i].high));
                low[c] = _mm512_dpwssd_epi32(low[c], levels, repeat_pair(weights[i].low));
            }
        }
#pragma GCC unroll 3
        for (int c = 0; c < 3; c++)
            low[c] = _mm512_add_epi32(low[c], _mm512_slli_epi32(high[c], EMLIO_WEIGHT_LOW_BITS));
        _mm512_storeu_si512(out + x, pack_pixels(low[0], low[1], low[2]));
    }
}

/* The common tap counts get loops of their own, unrolled. */
static EMLIO_AVX512 void blend_rows(const emlio_weight_pair *weights, int32_t taps,
                                    emlio_pixel *const *in, int32_t width, emlio_pixel *out)
{
    if (taps == 2)
        blend_with(weights, 1, in, (size_t)width, out);
    else if (taps == 4)
        blend_with(weights, 2, in, (size_t)width, out);
    else if (taps == 6)
        blend_with(weights, 3, in, (size_t)width, out);
    else if (taps == 8)
        blend_with(weights, 4, in, (size_t)width, out);
    else
        blend_with(weights, (size_t)taps / 2, in, (size_t)width, out);
}

/* Looking up and writing. */

/* Replaces the bytes of channel `c`. `light` marks all the bytes from 128 up. */
static EMLIO_AVX512_INLINE __m512i look_up_channel(const __m512i quarters[4], int c,
                                                   __mmask64 light, __m512i v)
{
    const __mmask64 own = 0x1111111111111111ULL << c;
    v = _mm512_mask2_permutex2var_epi8(quarters[0], v, _kandn_mask64(light, own), quarters[1]);
    return _mm512_mask2_permutex2var_epi8(quarters[2], v, _kand_mask64(light, own), quarters[3]);
}

static EMLIO_AVX512 void look_up(const emlio_level_table *table, emlio_pixel *pixels, size_t count)
{
    __m512i quarters[3][4];
    memcpy(quarters, table, sizeof quarters);
    for (size_t i = 0; i < count; i += VECTOR_PIXELS) {
        __m512i v = load(pixels + i);
        __mmask64 light = _mm512_movepi8_mask(v);
        v = look_up_channel(quarters[0], 0, light, v);
        v = look_up_channel(quarters[1], 1, light, v);
        _mm512_storeu_si512(pixels + i, look_up_channel(quarters[2], 2, light, v));
    }
}

/* How to make one piece of emlio_output_piece, which is one vector. */
typedef struct vector_map {
    __m512i place; /* of each element's level among the pixels' bytes */
    __m512 scale, bias;
} vector_map;

static EMLIO_AVX512_INLINE __m512 spread(const float values[3], __m512i place)
{
    /* Only a place's low two bits count, which are its channel. */
    return _mm512_permutevar_ps(
        _mm512_broadcast_f32x4(_mm_setr_ps(values[0], values[1], values[2], 0)), place);
}

static EMLIO_AVX512_INLINE vector_map vector_map_for(const emlio_output_format *format, int vector)
{
    __m512i place =
        _mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)emlio_output_piece(format, vector)));
    return (vector_map){place, spread(format->scale, place), spread(format->bias, place)};
}

static EMLIO_AVX512_INLINE __m256i round_to_bfloat(__m512 values)
{
    __m512i bits = _mm512_castps_si512(values);
    __m512i odd = _mm512_and_si512(_mm512_srli_epi32(bits, 16), _mm512_set1_epi32(1));
    bits = _mm512_add_epi32(bits, _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff)));
    return _mm512_cvtepi32_epi16(_mm512_srli_epi32(bits, 16));
}

/* `streamed` needs all the lanes. */
static EMLIO_AVX512_INLINE void write_vector(const vector_map *map, __m512i pixels,
                                             emlio_dtype dtype, __mmask16 lanes, bool streamed,
                                             void *out)
{
    __m512i levels = _mm512_maskz_permutexvar_epi8(0x1111111111111111, map->place, pixels);
    if (dtype == EMLIO_UINT8) {
        _mm_mask_storeu_epi8(out, lanes, _mm512_cvtepi32_epi8(levels));
        return;
    }
    __m512 values = _mm512_cvtepi32_ps(levels) * map->scale + map->bias;
    if (dtype == EMLIO_FLOAT32) {
        if (streamed)
            _mm512_stream_ps(out, values);
        else
            _mm512_mask_storeu_ps(out, lanes, values);
        return;
    }
    __m256i halves = dtype == EMLIO_FLOAT16 ? _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)
                                            : round_to_bfloat(values);
    if (streamed)
        _mm256_stream_si256(out, halves);
    else
        _mm256_mask_storeu_epi16(out, lanes, halves);
}

static EMLIO_AVX512_INLINE void write_as(const emlio_output_format *format, emlio_rows in,
                                         int32_t width, emlio_output_place place, emlio_dtype dtype)
{
    const vector_map maps[3] = {vector_map_for(format, 0), vector_map_for(format, 1),
                                vector_map_for(format, 2)};
    size_t pixel_step = emlio_output_pixel_step(format);
    size_t vector_step = format->planar ? place.plane_size : VECTOR_PIXELS * format->element_size;
    int channels = format->channels;
    bool planar = format->planar;
    ptrdiff_t rest = width % VECTOR_PIXELS, whole = width - rest;
    for (int32_t y = 0; y < in.count; y++) {
        const emlio_pixel *row = emlio_rows_at(in, y);
        uint8_t *out = place.first + (size_t)y * place.row_size;
        for (ptrdiff_t x = 0; x < whole; x += VECTOR_PIXELS, out += VECTOR_PIXELS * pixel_step) {
            __m512i pixels = load(row + x);
            write_vector(&maps[0], pixels, dtype, UINT16_MAX, place.streamed, out);
            if (channels == 1)
                continue;
            write_vector(&maps[1], pixels, dtype, UINT16_MAX, place.streamed, out + vector_step);
            write_vector(&maps[2], pixels, dtype, UINT16_MAX, place.streamed,
                         out + 2 * vector_step);
        }
        for (ptrdiff_t v = 0; rest > 0 && v < channels; v++)
            write_vector(&maps[v], load(row + whole), dtype,
                         first_lanes(planar ? rest : rest * channels - v * VECTOR_PIXELS), false,
                         out + (size_t)v * vector_step);
    }
}

static EMLIO_AVX512 void write_rows(const emlio_output_format *format, emlio_rows in, int32_t width,
                                    emlio_output_place place)
{
    if (format->dtype == EMLIO_UINT8)
        write_as(format, in, width, place, EMLIO_UINT8);
    else if (format->dtype == EMLIO_FLOAT16)
        write_as(format, in, width, place, EMLIO_FLOAT16);
    else if (format->dtype == EMLIO_BFLOAT16)
        write_as(format, in, width, place, EMLIO_BFLOAT16);
    else if (format->dtype == EMLIO_FLOAT32)
        write_as(format, in, width, place, EMLIO_FLOAT32);
    else /* A float64 takes two divisions, and a gather is hardly quicker than plain look-ups. */
        emlio_kernels_plain.write_rows(format, in, width, place);
}

void emlio_kernels_use_avx512(emlio_kernels *kernels)
{
    kernels->pack_filter = pack_filter;
    kernels->filter_rows = filter_rows;
    kernels->blend_rows = blend_rows;
    kernels->look_up = look_up;
    kernels->write_rows = write_rows;
}

#endif
