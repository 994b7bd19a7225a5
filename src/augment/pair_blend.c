/* The loops are plain C over blocks of a fixed length, which the compiler vectorises: with SSE2 or
 * NEON as it is, and once more with AVX2. Only float16 needs intrinsics. Memory sets the pace, so
 * wider vectors gain nothing. */
#include "augment/pair_blend.h"

#include <string.h>

#include "base/cpu.h"
#include "base/dtype_convert.h"

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

enum {
    BLOCK = 32
};

typedef struct pair_weights {
    float own, other;
} pair_weights;

static EMLIO_INLINE uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static EMLIO_INLINE float load(emlio_dtype dtype, const void *array, size_t i)
{
    if (dtype == EMLIO_UINT8)
        return ((const uint8_t *)array)[i];
    if (dtype == EMLIO_FLOAT32)
        return ((const float *)array)[i];
    if (dtype == EMLIO_FLOAT16)
        return (float)emlio_from_half(((const uint16_t *)array)[i]);
    uint32_t bits = (uint32_t)((const uint16_t *)array)[i] << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static EMLIO_INLINE void store(emlio_dtype dtype, void *array, size_t i, float value)
{
    uint32_t bits = bits_of(value);
    if (dtype == EMLIO_UINT8) /* the sum's last bit is worth 1 */
        ((uint8_t *)array)[i] = (uint8_t)bits_of(value + 0x1p23f);
    else if (dtype == EMLIO_FLOAT32)
        ((float *)array)[i] = value;
    else if (dtype == EMLIO_FLOAT16)
        ((uint16_t *)array)[i] = emlio_to_half(value);
    else
        ((uint16_t *)array)[i] = (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static EMLIO_INLINE void blend_one(emlio_dtype dtype, void *a, void *b, size_t i, pair_weights w)
{
    float x = load(dtype, a, i), y = load(dtype, b, i);
    store(dtype, a, i, x * w.own + y * w.other);
    store(dtype, b, i, y * w.own + x * w.other);
}

static EMLIO_INLINE void blend_all(emlio_dtype dtype, void *a, void *b, size_t count,
                                   pair_weights w)
{
    size_t done = 0;
    for (; done + BLOCK <= count; done += BLOCK)
        for (size_t i = 0; i < BLOCK; i++)
            blend_one(dtype, a, b, done + i, w);
    for (; done < count; done++)
        blend_one(dtype, a, b, done, w);
}

/* Gives each loop its type as a constant. */
static EMLIO_INLINE void blend_by_type(emlio_dtype dtype, void *a, void *b, size_t count,
                                       pair_weights w)
{
    if (dtype == EMLIO_UINT8)
        blend_all(EMLIO_UINT8, a, b, count, w);
    else if (dtype == EMLIO_FLOAT32)
        blend_all(EMLIO_FLOAT32, a, b, count, w);
    else if (dtype == EMLIO_BFLOAT16)
        blend_all(EMLIO_BFLOAT16, a, b, count, w);
    else
        blend_all(EMLIO_FLOAT16, a, b, count, w);
}

typedef void pair_kernel(emlio_dtype dtype, void *restrict a, void *restrict b, size_t count,
                         pair_weights w);

static void blend_plain(emlio_dtype dtype, void *restrict a, void *restrict b, size_t count,
                        pair_weights w)
{
    blend_by_type(dtype, a, b, count, w);
}

#ifdef __x86_64__
static EMLIO_AVX2_INLINE void store_halves(uint16_t *out, __m256 own, __m256 other, pair_weights w)
{
    __m256 sum = _mm256_add_ps(_mm256_mul_ps(own, _mm256_set1_ps(w.own)),
                               _mm256_mul_ps(other, _mm256_set1_ps(w.other)));
    _mm_storeu_si128((void *)out, _mm256_cvtps_ph(sum, _MM_FROUND_TO_NEAREST_INT));
}

static EMLIO_AVX2 void blend_avx2(emlio_dtype dtype, void *restrict a, void *restrict b,
                                  size_t count, pair_weights w)
{
    uint16_t *first = a, *second = b;
    for (; dtype == EMLIO_FLOAT16 && count >= 8; count -= 8, first += 8, second += 8) {
        __m256 x = _mm256_cvtph_ps(_mm_loadu_si128((void *)first));
        __m256 y = _mm256_cvtph_ps(_mm_loadu_si128((void *)second));
        store_halves(first, x, y, w);
        store_halves(second, y, x, w);
    }
    blend_by_type(dtype, first, second, count, w);
}
#elif defined(__aarch64__)
static EMLIO_INLINE void store_halves(uint16_t *out, float32x4_t own, float32x4_t other,
                                      pair_weights w)
{
    float32x4_t sum = vaddq_f32(vmulq_n_f32(own, w.own), vmulq_n_f32(other, w.other));
    vst1_u16(out, vreinterpret_u16_f16(vcvt_f16_f32(sum)));
}

static void blend_halves_neon(emlio_dtype dtype, void *restrict a, void *restrict b, size_t count,
                              pair_weights w)
{
    uint16_t *first = a, *second = b;
    for (; count >= 4; count -= 4, first += 4, second += 4) {
        float32x4_t x = vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(first)));
        float32x4_t y = vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(second)));
        store_halves(first, x, y, w);
        store_halves(second, y, x, w);
    }
    blend_plain(dtype, first, second, count, w);
}
#endif

static void blend_doubles(double *restrict a, double *restrict b, size_t count, double lambda)
{
    for (size_t i = 0; i < count; i++) {
        double x = a[i], y = b[i];
        a[i] = x * lambda + y * (1 - lambda);
        b[i] = y * lambda + x * (1 - lambda);
    }
}

void emlio_blend_pair(emlio_dtype dtype, void *a, void *b, size_t count, double lambda)
{
    if (dtype == EMLIO_FLOAT64) {
        blend_doubles(a, b, count, lambda);
        return;
    }
    pair_kernel *kernel = blend_plain;
#ifdef __x86_64__
    if (emlio_cpu_flags() & EMLIO_CPU_AVX2)
        kernel = blend_avx2;
#elif defined(__aarch64__)
    if (emlio_cpu_flags() & EMLIO_CPU_NEON && dtype == EMLIO_FLOAT16)
        kernel = blend_halves_neon;
#endif
    kernel(dtype, a, b, count, (pair_weights){(float)lambda, (float)(1 - lambda)});
}
