#include "augment/colour_kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#define VECTOR_BYTES 32
#define VECTOR_TARGET EMLIO_AVX2
#define VECTOR_KERNELS emlio_colour_kernels_avx2
#include "augment/colour_vectors.h"

static VECTOR_INLINE ints min_bytes(ints a, ints b)
{
    return (ints)_mm256_min_epu8((__m256i)a, (__m256i)b);
}

static VECTOR_INLINE ints max_bytes(ints a, ints b)
{
    return (ints)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

static VECTOR_INLINE ints min_ints(ints a, ints b)
{
    return (ints)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

static VECTOR_INLINE ints max_ints(ints a, ints b)
{
    return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

static VECTOR_INLINE ints abs_ints(ints a)
{
    return (ints)_mm256_abs_epi32((__m256i)a);
}

static VECTOR_INLINE shorts multiply_high(shorts a, shorts b)
{
    return (shorts)_mm256_mulhi_epu16((__m256i)a, (__m256i)b);
}

static VECTOR_INLINE ints dot_pairs(shorts a, shorts b)
{
    return (ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

static VECTOR_INLINE ints word_at(const uint32_t words[8], ints index)
{
    return (ints)_mm256_permutevar8x32_epi32((__m256i)load(words), (__m256i)index);
}

static VECTOR_INLINE ints pack_pixels(ints red, ints green, ints blue)
{
    const __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    __m256i levels = _mm256_packus_epi16(_mm256_packs_epi32((__m256i)red, (__m256i)green),
                                         _mm256_packs_epi32((__m256i)blue, (__m256i)blue));
    return (ints)_mm256_shuffle_epi8(levels, _mm256_broadcastsi128_si256(order));
}

#endif
