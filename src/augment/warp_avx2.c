#include "augment/warp_kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#define LANES 8
#define TARGET EMLIO_AVX2
#include "augment/warp_vector.h"

/* The pixels of the first lane of each 128-bit half. */
VECTOR_INLINE __m256i load_halves(const emlio_pixel *pixels, const uint32_t *offsets)
{
    return _mm256_loadu2_m128i((const void *)(pixels + offsets[4]),
                               (const void *)(pixels + offsets[0]));
}

VECTOR_INLINE void gather(const emlio_pixel *pixels, const uint32_t *offsets, tap_pairs pairs[2])
{
    __m256i a = load_halves(pixels, offsets), b = load_halves(pixels, offsets + 1);
    __m256i c = load_halves(pixels, offsets + 2), d = load_halves(pixels, offsets + 3);
    pairs[0] = (tap_pairs){(words)_mm256_unpacklo_epi64(a, b), (words)_mm256_unpacklo_epi64(c, d)};
    pairs[1] = (tap_pairs){(words)_mm256_unpackhi_epi64(a, b), (words)_mm256_unpackhi_epi64(c, d)};
}

VECTOR_INLINE tap_pairs pair_up(words first, words second)
{
    return (tap_pairs){(words)_mm256_unpacklo_epi32((__m256i)first, (__m256i)second),
                       (words)_mm256_unpackhi_epi32((__m256i)first, (__m256i)second)};
}

VECTOR_INLINE __m256i shuffle_bytes(__m256i v, __m128i order)
{
    return _mm256_shuffle_epi8(v, _mm256_broadcastsi128_si256(order));
}

VECTOR_INLINE void weigh(tap_pairs pairs, words weights, ints sums[3])
{
    /* Two lanes' red, green and blue, in that order, each as two bytes a lane. */
    const __m128i by_channel = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    __m256i low = shuffle_bytes((__m256i)pairs.low, by_channel);
    __m256i high = shuffle_bytes((__m256i)pairs.high, by_channel);
    __m256i red_green = _mm256_unpacklo_epi32(low, high), blue = _mm256_unpackhi_epi32(low, high);
    __m256i zero = _mm256_setzero_si256();
    sums[0] += (ints)_mm256_madd_epi16(_mm256_unpacklo_epi8(red_green, zero), (__m256i)weights);
    sums[1] += (ints)_mm256_madd_epi16(_mm256_unpackhi_epi8(red_green, zero), (__m256i)weights);
    sums[2] += (ints)_mm256_madd_epi16(_mm256_unpacklo_epi8(blue, zero), (__m256i)weights);
}

VECTOR_INLINE words pack(const ints levels[3])
{
    __m256i planes =
        _mm256_packus_epi16(_mm256_packs_epi32((__m256i)levels[0], (__m256i)levels[1]),
                            _mm256_packs_epi32((__m256i)levels[2], _mm256_setzero_si256()));
    return (words)shuffle_bytes(
        planes, _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
}

VECTOR_INLINE words least(words a, words b)
{
    return (words)_mm256_min_epu32((__m256i)a, (__m256i)b);
}

const emlio_warp_kernels emlio_warp_kernels_avx2 = {
    .locate = locate, .interpolate = interpolate, .blend = blend};

#endif
