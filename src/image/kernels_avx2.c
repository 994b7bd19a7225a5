/* vpmaddwd weighs two adjacent taps at once, but takes 16-bit weights where ours have 23. So the
 * high and low parts of the weights are summed apart, and joined just before rounding. */
#include "image/kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#include "base/cpu.h"

enum {
    VECTOR_PIXELS = sizeof(__m256i) / sizeof(emlio_pixel),
    HALF_PIXELS = VECTOR_PIXELS / 2
};

static EMLIO_AVX2_INLINE __m256i load(const void *p)
{
    return _mm256_loadu_si256(p);
}

/* Transposes the 4 by 4 bytes of each half, between pixels and channels. */
static EMLIO_AVX2_INLINE __m256i transpose_bytes(__m256i v)
{
    const __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm256_shuffle_epi8(v, _mm256_broadcastsi128_si256(order));
}

typedef struct quad {
    __m256i a, b, c, d;
} quad;

/* Transposes the 4 by 4 lanes of each half. */
static EMLIO_AVX2_INLINE quad transpose_lanes(quad q)
{
    __m256i ab_low = _mm256_unpacklo_epi32(q.a, q.b), ab_high = _mm256_unpackhi_epi32(q.a, q.b);
    __m256i cd_low = _mm256_unpacklo_epi32(q.c, q.d), cd_high = _mm256_unpackhi_epi32(q.c, q.d);
    return (quad){_mm256_unpacklo_epi64(ab_low, cd_low), _mm256_unpackhi_epi64(ab_low, cd_low),
                  _mm256_unpacklo_epi64(ab_high, cd_high), _mm256_unpackhi_epi64(ab_high, cd_high)};
}

/* Making filters. */

/* The windows of four outputs of a filter, counted from the axis's start. The arithmetic on them is
 * that of filter.c, operation for operation. */
typedef struct windows {
    __m256d centre;
    __m128i start, end;
    __m128i first_tap; /* at or before the start */
} windows;

static EMLIO_AVX2_INLINE windows windows_of(const emlio_filter *filter,
                                            const emlio_filter_curve *curve, const emlio_axis *axis,
                                            __m128i outputs)
{
    __m256d centre =
        (_mm256_cvtepi32_pd(_mm_add_epi32(outputs, _mm_set1_epi32(axis->first))) + 0.5) *
        curve->step;
    __m128i start =
        _mm_max_epi32(_mm256_cvttpd_epi32(centre - curve->radius + 0.5), _mm_setzero_si128());
    __m128i end = _mm256_cvttpd_epi32(centre + curve->radius + 0.5);
    int32_t last_start = curve->origin + EMLIO_MAX(filter->inputs - filter->taps, 0);
    return (windows){centre, start, _mm_min_epi32(end, _mm_set1_epi32(axis->length)),
                     _mm_min_epi32(start, _mm_set1_epi32(last_start))};
}

static EMLIO_AVX2_INLINE __m256d is_below(__m256d x, double limit)
{
    return _mm256_cmp_pd(x, _mm256_set1_pd(limit), _CMP_LT_OQ);
}

/* Zero outside the window. */
static EMLIO_AVX2_INLINE __m256d curve_at(const emlio_filter_curve *curve, const windows *w,
                                          int32_t tap)
{
    __m128i pixel = _mm_add_epi32(w->first_tap, _mm_set1_epi32(tap));
    __m128i inside =
        _mm_andnot_si128(_mm_cmplt_epi32(pixel, w->start), _mm_cmplt_epi32(pixel, w->end));
    __m256d x = (_mm256_cvtepi32_pd(pixel) - w->centre + 0.5) * curve->squeeze;
    x = _mm256_andnot_pd(_mm256_set1_pd(-0.0), x);
    __m256d value = _mm256_and_pd(is_below(x, 1), 1 - x);
    if (curve->cubic) {
        __m256d outer = _mm256_and_pd(is_below(x, 2), (((x - 5) * x + 8) * x - 4) * -0.5);
        value = _mm256_blendv_pd(outer, (1.5 * x - 2.5) * x * x + 1, is_below(x, 1));
    }
    return _mm256_and_pd(value, _mm256_castsi256_pd(_mm256_cvtepi32_epi64(inside)));
}

static EMLIO_AVX2_INLINE __m128i round_to_weight(__m256d share)
{
    __m256d half = _mm256_or_pd(_mm256_and_pd(share, _mm256_set1_pd(-0.0)), _mm256_set1_pd(0.5));
    return _mm256_cvttpd_epi32(share * (double)(1 << EMLIO_WEIGHT_BITS) + half);
}

/* Each output's two weights as an emlio_weight_pair. */
static EMLIO_AVX2_INLINE __m256i split_weights(__m128i even, __m128i odd)
{
    const __m128i order = _mm_setr_epi8(1, 2, 5, 6, 0, -1, 4, -1, 9, 10, 13, 14, 8, -1, 12, -1);
    return _mm256_shuffle_epi8(
        _mm256_setr_m128i(_mm_unpacklo_epi32(even, odd), _mm_unpackhi_epi32(even, odd)),
        _mm256_broadcastsi128_si256(order));
}

static EMLIO_AVX2 void fill_weights(const emlio_filter *target, const emlio_filter_curve *given,
                                    const emlio_axis *axis, bool reversed)
{
    __m256d values[EMLIO_MAX_PACKED_TAPS];
    if (target->taps > EMLIO_MAX_PACKED_TAPS) {
        emlio_filter_fill_weights(target, given, axis, reversed);
        return;
    }
    const emlio_filter filter = *target;
    const emlio_filter_curve curve = *given;
    const __m128i last = _mm_set1_epi32(filter.outputs - 1);
    for (int32_t first = 0; first < filter.outputs; first += 4) {
        /* Spare lanes repeat the last place. */
        __v4si places =
            (__v4si)_mm_min_epi32(_mm_setr_epi32(first, first + 1, first + 2, first + 3), last);
        windows w = windows_of(&filter, &curve, axis,
                               reversed ? _mm_sub_epi32(last, (__m128i)places) : (__m128i)places);
        __m256d total = _mm256_setzero_pd();
        for (int32_t tap = 0; tap < filter.taps; tap++)
            total += values[tap] = curve_at(&curve, &w, tap);
        for (int32_t tap = 0; tap < filter.taps; tap += 2) {
            __m256i pairs = split_weights(round_to_weight(values[tap] / total),
                                          round_to_weight(values[tap + 1] / total));
#pragma GCC unroll 4
            for (int lane = 0; lane < 4; lane++) {
                size_t at = ((size_t)places[lane] * (size_t)filter.taps + (size_t)tap) / 2;
                memcpy(&filter.weights[at], &(long long){pairs[lane]}, sizeof *filter.weights);
            }
        }
        /* The arena's slack takes the spare lanes. */
        _mm_storeu_si128((void *)&filter.starts[first],
                         _mm_sub_epi32(w.first_tap, _mm_set1_epi32(curve.origin)));
    }
}

/* Filtering. */

/* Eight 32-bit weighted sums. */
typedef struct lane_sums {
    __m256i high, low;
} lane_sums;

static EMLIO_AVX2_INLINE __m256i repeat_pair(const int16_t pair[2])
{
    int32_t both;
    memcpy(&both, pair, sizeof both);
    return _mm256_set1_epi32(both);
}

/* Starts at one half, so that the final shift rounds. */
static EMLIO_AVX2_INLINE lane_sums sums_start(void)
{
    return (lane_sums){_mm256_setzero_si256(), _mm256_set1_epi32(1 << (EMLIO_WEIGHT_BITS - 1))};
}

/* Each lane of `levels` holds one channel of two taps, as 16-bit numbers. */
static EMLIO_AVX2_INLINE lane_sums sums_add_each(lane_sums s, __m256i levels, __m256i high,
                                                 __m256i low)
{
    return (lane_sums){_mm256_add_epi32(s.high, _mm256_madd_epi16(levels, high)),
                       _mm256_add_epi32(s.low, _mm256_madd_epi16(levels, low))};
}

static EMLIO_AVX2_INLINE lane_sums sums_add(lane_sums s, __m256i levels,
                                            const emlio_weight_pair *pair)
{
    return sums_add_each(s, levels, repeat_pair(pair->high), repeat_pair(pair->low));
}

static EMLIO_AVX2_INLINE __m256i sums_round(lane_sums s)
{
    __m256i total = _mm256_add_epi32(_mm256_slli_epi32(s.high, EMLIO_WEIGHT_LOW_BITS), s.low);
    return _mm256_srai_epi32(total, EMLIO_WEIGHT_BITS);
}

/* Clamps to bytes. Each half of the result holds that half of a, b, c and d. */
static EMLIO_AVX2_INLINE __m256i pack(__m256i a, __m256i b, __m256i c, __m256i d)
{
    return _mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
}

/* One output pixel of two rows, a row in each half of the vector. */
static EMLIO_AVX2_INLINE __m256i filter_pixel(const emlio_pixel *upper, const emlio_pixel *lower,
                                              const emlio_weight_pair *weights, size_t pairs)
{
    const __m256i first_two = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, 3, -1, 7, -1));
    const __m256i last_two = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(8, -1, 12, -1, 9, -1, 13, -1, 10, -1, 14, -1, 11, -1, 15, -1));
    lane_sums s = sums_start();
    for (size_t i = 0; i < pairs; i += 2) {
        __m256i four =
            _mm256_loadu2_m128i((const void *)&lower[2 * i], (const void *)&upper[2 * i]);
        s = sums_add(s, _mm256_shuffle_epi8(four, first_two), &weights[i]);
        if (i + 1 < pairs)
            s = sums_add(s, _mm256_shuffle_epi8(four, last_two), &weights[i + 1]);
    }
    return sums_round(s);
}

EMLIO_AVX2 void emlio_filter_pixels_avx2(const emlio_filter *filter, const emlio_pixel *const in[2],
                                         emlio_pixel *const out[2])
{
    size_t pairs = (size_t)filter->taps / 2;
    for (int32_t x = 0; x < filter->outputs; x++) {
        __m256i pixel = filter_pixel(in[0] + filter->starts[x], in[1] + filter->starts[x],
                                     emlio_filter_weights(filter, x), pairs);
        pixel = pack(pixel, pixel, pixel, pixel);
        _mm_storeu_si32(&out[0][x], _mm256_castsi256_si128(pixel));
        _mm_storeu_si32(&out[1][x], _mm256_extracti128_si256(pixel, 1));
    }
}

/* Unless an image shrinks over fourfold, sixteen bytes of one channel hold four taps for each of
 * four adjacent outputs. So a row is split into planes, and eight outputs, a group, are made at
 * once. */

typedef struct packed_group {
    __m256i places;   /* of each output's first two taps, from the base of its half */
    int32_t bases[2]; /* the first input of each half */
} packed_group;

/* The parts of a pair of weights, for each output of a group. */
typedef struct group_weights {
    __m256i high, low;
} group_weights;

typedef struct pair_filter {
    packed_group *groups;
    group_weights *weights; /* for each group, its pairs */
    uint8_t *planes;        /* three for each of the two rows */
    size_t plane_size;
} pair_filter;

static EMLIO_AVX2_INLINE void pack_group(const emlio_filter *filter, size_t group)
{
    const pair_filter *packed = filter->packed;
    size_t first = group * VECTOR_PIXELS, pairs = (size_t)filter->taps / 2;
    int32_t left = emlio_filter_starts(filter, first, HALF_PIXELS).start;
    int32_t right = emlio_filter_starts(filter, first + HALF_PIXELS, HALF_PIXELS).start;
    __m256i offsets =
        _mm256_sub_epi32(load(filter->starts + first),
                         _mm256_setr_m128i(_mm_set1_epi32(left), _mm_set1_epi32(right)));
    /* A place with its top bit set gives zero, which widens the levels. */
    __m256i places = _mm256_add_epi32(offsets | _mm256_slli_epi32(offsets, 16),
                                      _mm256_set1_epi32((int)0x80018000));
    packed->groups[group] = (packed_group){places, {left, right}};

    for (size_t lane = 0; lane < VECTOR_PIXELS; lane++) {
        /* Spare lanes repeat the last output. */
        size_t output = EMLIO_MIN(first + lane, (size_t)filter->outputs - 1);
        const emlio_weight_pair *pair = filter->weights + output * pairs;
        for (group_weights *out = packed->weights + group * pairs, *end = out + pairs; out < end;
             out++, pair++) {
            memcpy((int32_t *)&out->high + lane, pair->high, sizeof pair->high);
            memcpy((int32_t *)&out->low + lane, pair->low, sizeof pair->low);
        }
    }
}

static EMLIO_AVX2 bool pack_filter(emlio_arena *arena, emlio_filter *filter)
{
    if (emlio_filter_spread(filter, HALF_PIXELS) + 4 > (int32_t)sizeof(__m128i) ||
        filter->taps > EMLIO_MAX_PACKED_TAPS)
        return true;
    pair_filter *packed = emlio_arena_take(arena, 1, sizeof *packed);
    if (!packed)
        return false;
    size_t groups = emlio_div_up((size_t)filter->outputs, VECTOR_PIXELS);
    size_t plane_size =
        (emlio_div_up((size_t)filter->inputs, sizeof(__m256i)) + 1) * sizeof(__m256i);
    *packed = (pair_filter){
        .groups = emlio_arena_take(arena, groups, sizeof *packed->groups),
        .weights =
            emlio_arena_take(arena, groups * (size_t)filter->taps / 2, sizeof *packed->weights),
        .planes = emlio_arena_take(arena, 6, plane_size),
        .plane_size = plane_size,
    };
    if (!packed->groups || !packed->weights || !packed->planes)
        return false;
    filter->packed = packed;
    for (size_t group = 0; group < groups; group++)
        pack_group(filter, group);
    return true;
}

static EMLIO_AVX2_INLINE void split_row(const emlio_pixel *in, size_t width, uint8_t *planes,
                                        size_t plane_size)
{
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    for (size_t x = 0; x < width; x += sizeof(__m256i)) {
        const __m256i_u *left = (const void *)(in + x);
        const __m256i_u *right = (const void *)(in + EMLIO_MIN(x + sizeof(__m128i), width));
        quad q = transpose_lanes((quad){transpose_bytes(left[0]), transpose_bytes(left[1]),
                                        transpose_bytes(right[0]), transpose_bytes(right[1])});
        _mm256_store_si256((void *)(planes + x), _mm256_permutevar8x32_epi32(q.a, order));
        _mm256_store_si256((void *)(planes + plane_size + x),
                           _mm256_permutevar8x32_epi32(q.b, order));
        _mm256_store_si256((void *)(planes + 2 * plane_size + x),
                           _mm256_permutevar8x32_epi32(q.c, order));
    }
}

static EMLIO_AVX2_INLINE __m256i filter_plane(const uint8_t *plane, const packed_group *group,
                                              const group_weights *weights, size_t pairs)
{
    const __m256i later_places = _mm256_add_epi16(group->places, _mm256_set1_epi16(2));
    lane_sums s = sums_start();
#pragma GCC unroll 2
    for (size_t i = 0; i < pairs; i += 2) {
        __m256i levels = _mm256_loadu2_m128i((const void *)(plane + group->bases[1] + 2 * i),
                                             (const void *)(plane + group->bases[0] + 2 * i));
        s = sums_add_each(s, _mm256_shuffle_epi8(levels, group->places), weights[i].high,
                          weights[i].low);
        if (i + 1 < pairs)
            s = sums_add_each(s, _mm256_shuffle_epi8(levels, later_places), weights[i + 1].high,
                              weights[i + 1].low);
    }
    return sums_round(s);
}

static EMLIO_AVX2_INLINE void filter_with(pair_filter f, size_t width, emlio_pixel *out,
                                          size_t pairs)
{
    for (size_t x = 0; x < width; x += VECTOR_PIXELS, f.groups++, f.weights += pairs) {
        __m256i red = filter_plane(f.planes, f.groups, f.weights, pairs);
        __m256i green = filter_plane(f.planes + f.plane_size, f.groups, f.weights, pairs);
        __m256i blue = filter_plane(f.planes + 2 * f.plane_size, f.groups, f.weights, pairs);
        _mm256_storeu_si256((void *)&out[x], transpose_bytes(pack(red, green, blue, blue)));
    }
}

/* The common tap counts get loops of their own, unrolled. */
static EMLIO_AVX2 void filter_rows(const emlio_filter *filter, const emlio_pixel *const in[2],
                                   emlio_pixel *const out[2])
{
    if (!filter->packed) {
        emlio_filter_pixels_avx2(filter, in, out);
        return;
    }
    pair_filter f = *(const pair_filter *)filter->packed;
    size_t width = (size_t)filter->outputs;
    split_row(in[0], (size_t)filter->inputs, f.planes, f.plane_size);
    split_row(in[1], (size_t)filter->inputs, f.planes + 3 * f.plane_size, f.plane_size);
    for (int row = 0; row < 2; row++, f.planes += 3 * f.plane_size) {
        if (filter->taps == 2)
            filter_with(f, width, out[row], 1);
        else if (filter->taps == 4)
            filter_with(f, width, out[row], 2);
        else if (filter->taps == 6)
            filter_with(f, width, out[row], 3);
        else if (filter->taps == 8)
            filter_with(f, width, out[row], 4);
        else
            filter_with(f, width, out[row], (size_t)filter->taps / 2);
    }
}

static EMLIO_AVX2_INLINE void blend_with(const emlio_weight_pair *restrict weights, size_t pairs,
                                         emlio_pixel *const *restrict in, size_t width,
                                         emlio_pixel *restrict out)
{
    const __m256i low_bytes = _mm256_set1_epi16(UINT8_MAX);
    for (size_t x = 0; x < width; x += VECTOR_PIXELS) {
        lane_sums red = sums_start(), green = red, blue = red;
#pragma GCC unroll 4
        for (size_t i = 0; i < pairs; i++) {
            __m256i upper = load(in[2 * i] + x), lower = load(in[2 * i + 1] + x);
            /* The red and green of both rows, then the rest. */
            __m256i front = _mm256_blend_epi16(upper, _mm256_slli_epi32(lower, 16), 0xaa);
            __m256i back = _mm256_blend_epi16(_mm256_srli_epi32(upper, 16), lower, 0xaa);
            red = sums_add(red, front & low_bytes, &weights[i]);
            green = sums_add(green, _mm256_srli_epi16(front, 8), &weights[i]);
            blue = sums_add(blue, back & low_bytes, &weights[i]);
        }
        __m256i levels =
            pack(sums_round(red), sums_round(green), sums_round(blue), sums_round(blue));
        _mm256_storeu_si256((void *)&out[x], transpose_bytes(levels));
    }
}

static EMLIO_AVX2 void blend_rows(const emlio_weight_pair *weights, int32_t taps,
                                  emlio_pixel *const *in, int32_t width, emlio_pixel *out)
{
    if (taps == 2)
        blend_with(weights, 1, in, (size_t)width, out);
    else if (taps == 4)
        blend_with(weights, 2, in, (size_t)width, out);
    else if (taps == 6)
        blend_with(weights, 3, in, (size_t)width, out);
    else
        blend_with(weights, (size_t)taps / 2, in, (size_t)width, out);
}

/* Looking up and writing. */

/* vpshufb looks up 16 bytes, and gives 0 for a negative index. So each half of a table is cut into
 * eight pieces, each XORed with the one before. An index that falls by 16 at each piece then picks
 * from all the pieces up to its own, and the others cancel. */
typedef struct table_pieces {
    __m256i half[2][8];
} table_pieces;

static EMLIO_AVX2_INLINE void cut_table(const uint8_t *table, table_pieces *pieces)
{
    for (int half = 0; half < 2; half++) {
        __m256i before = _mm256_setzero_si256();
        for (int i = 0; i < 8; i++, table += sizeof(__m128i)) {
            __m256i piece = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
            pieces->half[half][i] = piece ^ before;
            before = piece;
        }
    }
}

static EMLIO_AVX2_INLINE __m256i look_up_levels(const table_pieces *pieces, __m256i levels)
{
    __m256i index = levels & _mm256_set1_epi8(127);
    __m256i dark = _mm256_setzero_si256(), light = dark;
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) {
        dark ^= _mm256_shuffle_epi8(pieces->half[0][i], index);
        light ^= _mm256_shuffle_epi8(pieces->half[1][i], index);
        index = _mm256_subs_epi8(index, _mm256_set1_epi8(16));
    }
    return _mm256_blendv_epi8(dark, light, levels);
}

static EMLIO_AVX2 void look_up(const emlio_level_table *table, emlio_pixel *pixels, size_t count)
{
    const size_t step = sizeof(quad) / sizeof *pixels;
    table_pieces pieces[3];
    for (int c = 0; c < 3; c++)
        cut_table(table->channel[c], &pieces[c]);
    for (; count >= step; count -= step, pixels += step) {
        __m256i_u *v = (void *)pixels;
        quad q = transpose_lanes((quad){transpose_bytes(v[0]), transpose_bytes(v[1]),
                                        transpose_bytes(v[2]), transpose_bytes(v[3])});
        q = transpose_lanes((quad){look_up_levels(&pieces[0], q.a), look_up_levels(&pieces[1], q.b),
                                   look_up_levels(&pieces[2], q.c), q.d});
        v[0] = transpose_bytes(q.a);
        v[1] = transpose_bytes(q.b);
        v[2] = transpose_bytes(q.c);
        v[3] = transpose_bytes(q.d);
    }
    emlio_kernels_plain.look_up(table, pixels, count);
}

/* Eight pixels make one vector of elements for each channel: in CHW a piece of that channel's
 * plane, in HWC a third of 24 adjacent elements. This tells how to make one of these. */
typedef struct lane_map {
    __m256i pixel, shift; /* where each element's level is */
    __m256 scale, bias;
} lane_map;

static EMLIO_AVX2_INLINE __m256 spread(const float values[3], __m256i channel)
{
    __m128 each = _mm_setr_ps(values[0], values[1], values[2], 0);
    return _mm256_permutevar_ps(_mm256_set_m128(each, each), channel);
}

static EMLIO_AVX2_INLINE lane_map lane_map_for(const emlio_output_format *format, int vector)
{
    __m256i pixel = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), channel = _mm256_set1_epi32(vector);
    if (!format->planar && format->channels == 3) {
        static const int32_t pixels[3][VECTOR_PIXELS] = {
            {0, 0, 0, 1, 1, 1, 2, 2}, {2, 3, 3, 3, 4, 4, 4, 5}, {5, 5, 6, 6, 6, 7, 7, 7}};
        static const int32_t channels[3][VECTOR_PIXELS] = {
            {0, 1, 2, 0, 1, 2, 0, 1}, {2, 0, 1, 2, 0, 1, 2, 0}, {1, 2, 0, 1, 2, 0, 1, 2}};
        pixel = load(pixels[vector]);
        channel = load(channels[vector]);
    }
    return (lane_map){pixel, _mm256_slli_epi32(channel, 3), spread(format->scale, channel),
                      spread(format->bias, channel)};
}

static EMLIO_AVX2_INLINE __m128i round_to_bfloat(__m256 values)
{
    __m256i bits = _mm256_castps_si256(values);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    bits = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
    bits = _mm256_srli_epi32(bits, 16);
    return _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
}

static EMLIO_AVX2_INLINE void write_vector(const lane_map *map, __m256i pixels, emlio_dtype dtype,
                                           bool streamed, void *out)
{
    __m256i levels = _mm256_srlv_epi32(_mm256_permutevar8x32_epi32(pixels, map->pixel), map->shift);
    levels = _mm256_and_si256(levels, _mm256_set1_epi32(UINT8_MAX));
    __m256 values = _mm256_cvtepi32_ps(levels) * map->scale + map->bias;
    if (dtype == EMLIO_FLOAT32) {
        if (streamed)
            _mm256_stream_ps(out, values);
        else
            _mm256_storeu_ps(out, values);
        return;
    }
    __m128i halves = dtype == EMLIO_FLOAT16 ? _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)
                                            : round_to_bfloat(values);
    if (streamed)
        _mm_stream_si128(out, halves);
    else
        _mm_storeu_si128(out, halves);
}

/* `width` is whole vectors. */
static EMLIO_AVX2_INLINE void write_floats(const emlio_output_format *format, emlio_rows in,
                                           size_t width, emlio_output_place place,
                                           emlio_dtype dtype)
{
    const lane_map maps[3] = {lane_map_for(format, 0), lane_map_for(format, 1),
                              lane_map_for(format, 2)};
    size_t pixel_step = emlio_output_pixel_step(format);
    size_t vector_step = format->planar ? place.plane_size : VECTOR_PIXELS * format->element_size;
    bool grey = format->channels == 1;
    for (int32_t y = 0; y < in.count; y++) {
        uint8_t *out = place.first + (size_t)y * place.row_size;
        for (size_t x = 0; x < width; x += VECTOR_PIXELS, out += VECTOR_PIXELS * pixel_step) {
            __m256i pixels = load(emlio_rows_at(in, y) + x);
            write_vector(&maps[0], pixels, dtype, place.streamed, out);
            if (grey)
                continue;
            write_vector(&maps[1], pixels, dtype, place.streamed, out + vector_step);
            write_vector(&maps[2], pixels, dtype, place.streamed, out + 2 * vector_step);
        }
    }
}

/* Eight pixels make three pieces of eight bytes: a channel each, or else thirds of 24 elements. */
static EMLIO_AVX2_INLINE void write_bytes(const emlio_output_format *format, emlio_rows in,
                                          size_t width, emlio_output_place place)
{
    const __m128i packed = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1);
    bool grey = format->channels == 1, interleaved = !format->planar && !grey;
    __m256i lanes = interleaved ? _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 3, 7)
                                : _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    size_t pixel_step = interleaved ? 3 : 1;
    size_t piece_step = interleaved ? VECTOR_PIXELS : place.plane_size;
    for (int32_t y = 0; y < in.count; y++) {
        uint8_t *out = place.first + (size_t)y * place.row_size;
        for (size_t x = 0; x < width; x += VECTOR_PIXELS, out += VECTOR_PIXELS * pixel_step) {
            __m256i v = load(emlio_rows_at(in, y) + x);
            v = interleaved ? _mm256_shuffle_epi8(v, _mm256_broadcastsi128_si256(packed))
                            : transpose_bytes(v);
            v = _mm256_permutevar8x32_epi32(v, lanes);
            __m128i low = _mm256_castsi256_si128(v);
            _mm_storeu_si64(out, low);
            if (grey)
                continue;
            _mm_storeu_si64(out + piece_step, _mm_unpackhi_epi64(low, low));
            _mm_storeu_si64(out + 2 * piece_step, _mm256_extracti128_si256(v, 1));
        }
    }
}

static EMLIO_AVX2 void write_rows(const emlio_output_format *format, emlio_rows in, int32_t width,
                                  emlio_output_place place)
{
    size_t whole = (size_t)(width - width % VECTOR_PIXELS);
    if (format->dtype == EMLIO_UINT8)
        write_bytes(format, in, whole, place);
    else if (format->dtype == EMLIO_FLOAT16)
        write_floats(format, in, whole, place, EMLIO_FLOAT16);
    else if (format->dtype == EMLIO_BFLOAT16)
        write_floats(format, in, whole, place, EMLIO_BFLOAT16);
    else if (format->dtype == EMLIO_FLOAT32)
        write_floats(format, in, whole, place, EMLIO_FLOAT32);
    else
        whole = 0;
    emlio_kernels_write_rest(format, in, (int32_t)whole, width, place);
}

void emlio_kernels_use_avx2(emlio_kernels *kernels)
{
    kernels->fill_weights = fill_weights;
    kernels->pack_filter = pack_filter;
    kernels->filter_rows = filter_rows;
    kernels->blend_rows = blend_rows;
    kernels->look_up = look_up;
    kernels->write_rows = write_rows;
}

#endif
