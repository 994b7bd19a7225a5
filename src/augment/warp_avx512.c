#include "augment/warp_kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#define LANES 16
#define TARGET EMLIO_AVX512
#include "augment/warp_vector.h"

/* The pixels of the first lane of each 128-bit quarter. */
VECTOR_INLINE __m512i load_quarters(const emlio_pixel *pixels, const uint32_t *offsets)
{
    __m512i v = _mm512_castsi128_si512(_mm_loadu_epi32(pixels + offsets[0]));
    v = _mm512_inserti32x4(v, _mm_loadu_epi32(pixels + offsets[4]), 1);
    v = _mm512_inserti32x4(v, _mm_loadu_epi32(pixels + offsets[8]), 2);
    return _mm512_inserti32x4(v, _mm_loadu_epi32(pixels + offsets[12]), 3);
}

VECTOR_INLINE void gather(const emlio_pixel *pixels, const uint32_t *offsets, tap_pairs pairs[2])
{
    __m512i a = load_quarters(pixels, offsets), b = load_quarters(pixels, offsets + 1);
    __m512i c = load_quarters(pixels, offsets + 2), d = load_quarters(pixels, offsets + 3);
    pairs[0] = (tap_pairs){(words)_mm512_unpacklo_epi64(a, b), (words)_mm512_unpacklo_epi64(c, d)};
    pairs[1] = (tap_pairs){(words)_mm512_unpackhi_epi64(a, b), (words)_mm512_unpackhi_epi64(c, d)};
}

VECTOR_INLINE tap_pairs pair_up(words first, words second)
{
    return (tap_pairs){(words)_mm512_unpacklo_epi32((__m512i)first, (__m512i)second),
                       (words)_mm512_unpackhi_epi32((__m512i)first, (__m512i)second)};
}

VECTOR_INLINE void weigh(tap_pairs pairs, words weights, ints sums[3])
{
    /* Where each lane's first tap begins, among the bytes of both vectors. */
    const words starts = {0, 8, 64, 72, 16, 24, 80, 88, 32, 40, 96, 104, 48, 56, 112, 120};
    const __mmask64 even_bytes = 0x5555555555555555;
    UNROLL for (uint32_t c = 0; c < 3; c++)
    {
        words places = (starts + c) | (starts + c + 4) << 16;
        __m512i levels = _mm512_maskz_permutex2var_epi8(even_bytes, (__m512i)pairs.low,
                                                        (__m512i)places, (__m512i)pairs.high);
        sums[c] += (ints)_mm512_madd_epi16(levels, (__m512i)weights);
    }
}

VECTOR_INLINE words pack(const ints levels[3])
{
    const __m128i by_pixel = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    __m512i planes =
        _mm512_packus_epi16(_mm512_packs_epi32((__m512i)levels[0], (__m512i)levels[1]),
                            _mm512_packs_epi32((__m512i)levels[2], _mm512_setzero_si512()));
    return (words)_mm512_shuffle_epi8(planes, _mm512_broadcast_i32x4(by_pixel));
}

VECTOR_INLINE words least(words a, words b)
{
    return (words)_mm512_min_epu32((__m512i)a, (__m512i)b);
}

const emlio_warp_kernels emlio_warp_kernels_avx512 = {
    .locate = locate, .interpolate = interpolate, .blend = blend};

#endif
