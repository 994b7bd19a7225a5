/* vpmaddwd weighs two adjacent taps at once, but takes 16-bit weights where ours have 23. So the
 * high and low parts of the weights are summed apart, and joined just before rounding. */
#include "image/kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,f16c")))
#define AVX2_INLINE inline AVX2 __attribute__((always_inline))

enum {
    VECTOR_PIXELS = sizeof(__m256i) / sizeof(emlio_pixel)
};

/* Eight 32-bit weighted sums. */
typedef struct sums {
    __m256i high, low;
} sums;

static AVX2_INLINE __m256i load(const void *p)
{
    return _mm256_loadu_si256(p);
}

static AVX2_INLINE __m256i repeat_pair(const int16_t pair[2])
{
    int32_t both;
    memcpy(&both, pair, sizeof both);
    return _mm256_set1_epi32(both);
}

/* Starts at one half, so that the final shift rounds. */
static AVX2_INLINE sums sums_start(void)
{
    return (sums){_mm256_setzero_si256(), _mm256_set1_epi32(1 << (EMLIO_WEIGHT_BITS - 1))};
}

/* Each lane of `levels` holds one channel of two taps, as 16-bit numbers. */
static AVX2_INLINE sums sums_add(sums s, __m256i levels, const emlio_weight_pair *pair)
{
    return (sums){_mm256_add_epi32(s.high, _mm256_madd_epi16(levels, repeat_pair(pair->high))),
                  _mm256_add_epi32(s.low, _mm256_madd_epi16(levels, repeat_pair(pair->low)))};
}

static AVX2_INLINE __m256i sums_round(sums s)
{
    __m256i total = _mm256_add_epi32(_mm256_slli_epi32(s.high, EMLIO_WEIGHT_LOW_BITS), s.low);
    return _mm256_srai_epi32(total, EMLIO_WEIGHT_BITS);
}

/* Clamps to bytes. Each half of the result holds that half of a, b, c and d. */
static AVX2_INLINE __m256i pack(__m256i a, __m256i b, __m256i c, __m256i d)
{
    return _mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
}

/* One output pixel of two rows, a row in each half of the vector. */
static AVX2_INLINE __m256i filter_pixel(const emlio_pixel *upper, const emlio_pixel *lower,
                                        const emlio_weight_pair *weights, size_t pairs)
{
    const __m256i first_two = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, 3, -1, 7, -1));
    const __m256i last_two = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(8, -1, 12, -1, 9, -1, 13, -1, 10, -1, 14, -1, 11, -1, 15, -1));
    sums s = sums_start();
    for (size_t i = 0; i < pairs; i += 2) {
        __m256i four =
            _mm256_loadu2_m128i((const void *)&lower[2 * i], (const void *)&upper[2 * i]);
        s = sums_add(s, _mm256_shuffle_epi8(four, first_two), &weights[i]);
        if (i + 1 < pairs)
            s = sums_add(s, _mm256_shuffle_epi8(four, last_two), &weights[i + 1]);
    }
    return sums_round(s);
}

static AVX2_INLINE void filter_with(const emlio_filter *filter, const emlio_pixel *const in[2],
                                    emlio_pixel *const out[2], size_t pairs)
{
    /* Copies, since the compiler must assume that a store of bytes changes the originals. */
    const emlio_pixel *upper = in[0], *lower = in[1];
    emlio_pixel *upper_out = out[0], *lower_out = out[1];
    const emlio_weight_pair *w = filter->weights;
    const int32_t *at = filter->starts;
    size_t x = 0, width = (size_t)filter->outputs;

    for (; x + 4 <= width; x += 4, at += 4, w += 4 * pairs) {
        __m256i pixels = pack(filter_pixel(upper + at[0], lower + at[0], w, pairs),
                              filter_pixel(upper + at[1], lower + at[1], w + pairs, pairs),
                              filter_pixel(upper + at[2], lower + at[2], w + 2 * pairs, pairs),
                              filter_pixel(upper + at[3], lower + at[3], w + 3 * pairs, pairs));
        _mm256_storeu2_m128i((void *)&lower_out[x], (void *)&upper_out[x], pixels);
    }
    for (; x < width; x++, at++, w += pairs) {
        __m256i pixel = filter_pixel(upper + *at, lower + *at, w, pairs);
        pixel = pack(pixel, pixel, pixel, pixel);
        _mm_storeu_si32(&upper_out[x], _mm256_castsi256_si128(pixel));
        _mm_storeu_si32(&lower_out[x], _mm256_extracti128_si256(pixel, 1));
    }
}

/* The common tap counts get loops of their own, unrolled. */
static AVX2 void filter_rows(const emlio_filter *filter, const emlio_pixel *const in[2],
                             emlio_pixel *const out[2])
{
    if (filter->taps == 2)
        filter_with(filter, in, out, 1);
    else if (filter->taps == 4)
        filter_with(filter, in, out, 2);
    else
        filter_with(filter, in, out, (size_t)filter->taps / 2);
}

static AVX2_INLINE void blend_with(const emlio_weight_pair *restrict weights, size_t pairs,
                                   emlio_pixel *const *restrict in, size_t width,
                                   emlio_pixel *restrict out)
{
    const __m256i zero = _mm256_setzero_si256();
    for (size_t x = 0; x < width; x += VECTOR_PIXELS) {
        sums a = sums_start(), b = a, c = a, d = a;
#pragma GCC unroll 2
        for (size_t i = 0; i < pairs; i++) {
            __m256i upper = load(in[2 * i] + x), lower = load(in[2 * i + 1] + x);
            __m256i left = _mm256_unpacklo_epi8(upper, lower);
            __m256i right = _mm256_unpackhi_epi8(upper, lower);
            a = sums_add(a, _mm256_unpacklo_epi8(left, zero), &weights[i]);
            b = sums_add(b, _mm256_unpackhi_epi8(left, zero), &weights[i]);
            c = sums_add(c, _mm256_unpacklo_epi8(right, zero), &weights[i]);
            d = sums_add(d, _mm256_unpackhi_epi8(right, zero), &weights[i]);
        }
        _mm256_storeu_si256((void *)&out[x],
                            pack(sums_round(a), sums_round(b), sums_round(c), sums_round(d)));
    }
}

static AVX2 void blend_rows(const emlio_weight_pair *weights, int32_t taps, emlio_pixel *const *in,
                            int32_t width, emlio_pixel *out)
{
    if (taps == 2)
        blend_with(weights, 1, in, (size_t)width, out);
    else if (taps == 4)
        blend_with(weights, 2, in, (size_t)width, out);
    else
        blend_with(weights, (size_t)taps / 2, in, (size_t)width, out);
}

/* Eight pixels make one vector of elements for each channel: in CHW a piece of that channel's
 * plane, in HWC a third of 24 adjacent elements. This tells how to make one of these. */
typedef struct lane_map {
    __m256i pixel, shift; /* where each element's level is */
    __m256 scale, bias;
} lane_map;

static AVX2_INLINE __m256 spread(const float values[3], __m256i channel)
{
    __m128 each = _mm_setr_ps(values[0], values[1], values[2], 0);
    return _mm256_permutevar_ps(_mm256_set_m128(each, each), channel);
}

static AVX2_INLINE lane_map lane_map_for(const emlio_output_format *format, int vector)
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

static AVX2_INLINE __m128i round_to_bfloat(__m256 values)
{
    __m256i bits = _mm256_castps_si256(values);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    bits = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
    bits = _mm256_srli_epi32(bits, 16);
    return _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
}

static AVX2_INLINE void write_vector(const lane_map *r, __m256i pixels, emlio_dtype dtype,
                                     void *out)
{
    __m256i levels = _mm256_srlv_epi32(_mm256_permutevar8x32_epi32(pixels, r->pixel), r->shift);
    levels = _mm256_and_si256(levels, _mm256_set1_epi32(UINT8_MAX));
    if (dtype == EMLIO_UINT8) {
        __m128i words =
            _mm_packs_epi32(_mm256_castsi256_si128(levels), _mm256_extracti128_si256(levels, 1));
        _mm_storel_epi64(out, _mm_packus_epi16(words, words));
        return;
    }
    __m256 values = _mm256_add_ps(_mm256_mul_ps(_mm256_cvtepi32_ps(levels), r->scale), r->bias);
    if (dtype == EMLIO_FLOAT16)
        _mm_storeu_si128(out, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
    else if (dtype == EMLIO_BFLOAT16)
        _mm_storeu_si128(out, round_to_bfloat(values));
    else
        _mm256_storeu_ps(out, values);
}

/* Writes whole vectors, and returns how many pixels they held. */
static AVX2_INLINE int32_t write_as(const emlio_output_format *format, const emlio_pixel *in,
                                    int32_t width, uint8_t *out, size_t plane_size,
                                    emlio_dtype dtype)
{
    size_t whole = (size_t)(width - width % VECTOR_PIXELS);
    size_t pixel_step = emlio_output_pixel_step(format);
    size_t vector_step = format->planar ? plane_size : VECTOR_PIXELS * format->element_size;
    for (int vector = 0; vector < format->channels; vector++) {
        lane_map r = lane_map_for(format, vector);
        uint8_t *elements = out + (size_t)vector * vector_step;
        for (size_t x = 0; x < whole; x += VECTOR_PIXELS)
            write_vector(&r, load(in + x), dtype, elements + x * pixel_step);
    }
    return (int32_t)whole;
}

static AVX2 void write_row(const emlio_output_format *format, const emlio_pixel *in, int32_t width,
                           uint8_t *out, size_t plane_size)
{
    int32_t done = 0;
    if (format->dtype == EMLIO_UINT8)
        done = write_as(format, in, width, out, plane_size, EMLIO_UINT8);
    else if (format->dtype == EMLIO_FLOAT16)
        done = write_as(format, in, width, out, plane_size, EMLIO_FLOAT16);
    else if (format->dtype == EMLIO_BFLOAT16)
        done = write_as(format, in, width, out, plane_size, EMLIO_BFLOAT16);
    else if (format->dtype == EMLIO_FLOAT32)
        done = write_as(format, in, width, out, plane_size, EMLIO_FLOAT32);
    if (done < width)
        emlio_kernels_plain.write_row(format, in + done, width - done,
                                      out + (size_t)done * emlio_output_pixel_step(format),
                                      plane_size);
}

void emlio_kernels_use_avx2(emlio_kernels *kernels)
{
    kernels->filter_rows = filter_rows;
    kernels->blend_rows = blend_rows;
    kernels->write_row = write_row;
}

#endif
