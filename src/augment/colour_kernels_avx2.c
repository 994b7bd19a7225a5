#include "augment/colour_kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#define VECTOR_BYTES 32
#define VECTOR_TARGET EMLIO_AVX2
#define VECTOR_KERNELS emlio_colour_kernels_avx2
#include "augment/colour_vector.h"

static VECTOR_INLINE vint min_bytes(vint a, vint b)
{
    return (vint)_mm256_min_epu8((__m256i)a, (__m256i)b);
}

static VECTOR_INLINE vint max_bytes(vint a, vint b)
{
    return (vint)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

static VECTOR_INLINE vint min_ints(vint a, vint b)
{
    return (vint)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

static VECTOR_INLINE vint max_ints(vint a, vint b)
{
    return (vint)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

static VECTOR_INLINE vint abs_ints(vint a)
{
    return (vint)_mm256_abs_epi32((__m256i)a);
}

static VECTOR_INLINE vshort multiply_high(vshort a, vshort b)
{
    return (vshort)_mm256_mulhi_epu16((__m256i)a, (__m256i)b);
}

static VECTOR_INLINE vint dot_pairs(vshort a, vshort b)
{
    return (vint)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

static VECTOR_INLINE vint word_at(const uint32_t words[8], vint index)
{
    return (vint)_mm256_permutevar8x32_epi32((__m256i)load(words), (__m256i)index);
}

static VECTOR_INLINE vint pack_pixels(vint red, vint green, vint blue)
{
    const __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    __m256i levels = _mm256_packus_epi16(_mm256_packs_epi32((__m256i)red, (__m256i)green),
                                         _mm256_packs_epi32((__m256i)blue, (__m256i)blue));
    return (vint)_mm256_shuffle_epi8(levels, _mm256_broadcastsi128_si256(order));
}

#endif
