#include "augment/colour_kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#define VECTOR_BYTES 64
#define VECTOR_TARGET EMLIO_AVX512
#define VECTOR_KERNELS emlio_colour_kernels_avx512
#include "augment/colour_vector.h"

static VECTOR_INLINE vint min_bytes(vint a, vint b)
{
    return (vint)_mm512_min_epu8((__m512i)a, (__m512i)b);
}

static VECTOR_INLINE vint max_bytes(vint a, vint b)
{
    return (vint)_mm512_max_epu8((__m512i)a, (__m512i)b);
}

static VECTOR_INLINE vint min_ints(vint a, vint b)
{
    return (vint)_mm512_min_epi32((__m512i)a, (__m512i)b);
}

static VECTOR_INLINE vint max_ints(vint a, vint b)
{
    return (vint)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

static VECTOR_INLINE vint abs_ints(vint a)
{
    return (vint)_mm512_abs_epi32((__m512i)a);
}

static VECTOR_INLINE vshort multiply_high(vshort a, vshort b)
{
    return (vshort)_mm512_mulhi_epu16((__m512i)a, (__m512i)b);
}

static VECTOR_INLINE vint dot_pairs(vshort a, vshort b)
{
    return (vint)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

static VECTOR_INLINE vint word_at(const uint32_t words[8], vint index)
{
    __m512i table = _mm512_zextsi256_si512(_mm256_loadu_si256((const void *)words));
    return (vint)_mm512_permutexvar_epi32((__m512i)index, table);
}

static VECTOR_INLINE vint pack_pixels(vint red, vint green, vint blue)
{
    const __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    __m512i levels = _mm512_packus_epi16(_mm512_packs_epi32((__m512i)red, (__m512i)green),
                                         _mm512_packs_epi32((__m512i)blue, (__m512i)blue));
    return (vint)_mm512_shuffle_epi8(levels, _mm512_broadcast_i32x4(order));
}

#endif
