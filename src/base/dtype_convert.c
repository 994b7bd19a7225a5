#include "base/dtype_convert.h"

#include <math.h>
#include <string.h>
#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "base/cpu.h"

/* Wide enough for every int64 and uint64, on x86-64 and arm64. */
typedef long double wide_number;

double emlio_from_half(uint16_t bits)
{
    int exponent = bits >> 10 & 0x1f, fraction = bits & 0x3ff;
    double size = exponent == 0 ? ldexp(fraction, -24) : ldexp(fraction + 0x400, exponent - 25);
    if (exponent == 0x1f)
        size = fraction ? NAN : INFINITY;
    return bits & 0x8000 ? -size : size;
}

uint16_t emlio_to_half(double value)
{
    unsigned sign = signbit(value) ? 0x8000 : 0;
    value = fabs(value);
    if (!(value < 65520))
        return (uint16_t)(sign | (isnan(value) ? 0x7e00 : 0x7c00));
    int exponent = value < 0x1p-14 ? -14 : ilogb(value);
    /* The leading bit, and any carry from rounding, add to the exponent's bits. */
    return (uint16_t)(sign | (((unsigned)(exponent + 14) << 10) +
                              (unsigned)nearbyint(ldexp(value, 10 - exponent))));
}

typedef union any_element {
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    int8_t i8;
    int16_t i16;
    int32_t i32;
    int64_t i64;
    float f32;
    double f64;
} any_element;

static wide_number load(any_element e, emlio_dtype type)
{
    switch (type) {
    case EMLIO_BOOL:
        return e.u8 != 0;
    case EMLIO_UINT8:
        return e.u8;
    case EMLIO_UINT16:
        return e.u16;
    case EMLIO_UINT32:
        return e.u32;
    case EMLIO_UINT64:
        return (wide_number)e.u64;
    case EMLIO_INT8:
        return e.i8;
    case EMLIO_INT16:
        return e.i16;
    case EMLIO_INT32:
        return e.i32;
    case EMLIO_INT64:
        return (wide_number)e.i64;
    case EMLIO_FLOAT16:
        return emlio_from_half(e.u16);
    case EMLIO_FLOAT32:
        return e.f32;
    default:
        return e.f64;
    }
}

/* The result is as wide as the type on a little-endian machine. False if the value does not fit. */
static bool store(wide_number value, emlio_dtype type, any_element *e)
{
    if (type == EMLIO_FLOAT16)
        e->u16 = emlio_to_half((double)value);
    else if (type == EMLIO_FLOAT32)
        e->f32 = (float)value;
    else if (type == EMLIO_FLOAT64)
        e->f64 = (double)value;
    else if (value >= 0 && value < 0x1p64L)
        e->u64 = (uint64_t)value;
    else if (value < 0 && value >= -0x1p63L)
        e->i64 = (int64_t)value;
    return emlio_dtype_is_float(type) || load(*e, type) == value;
}

/* To int64 from uint8, uint16, int32 or uint32. Tokens take this way, a few hundred million of them
 * a second. */
typedef void widen_kernel(const uint8_t *from, emlio_dtype type, int64_t *to, size_t count);

#define WIDEN(type)                                                                                \
    for (size_t i = 0; i < count; i++) {                                                           \
        type narrow;                                                                               \
        memcpy(&narrow, from + i * sizeof narrow, sizeof narrow);                                  \
        to[i] = narrow;                                                                            \
    }

static void widen_plain(const uint8_t *restrict from, emlio_dtype type, int64_t *restrict to,
                        size_t count)
{
    if (type == EMLIO_UINT8) {
        WIDEN(uint8_t)
    } else if (type == EMLIO_UINT16) {
        WIDEN(uint16_t)
    } else if (type == EMLIO_INT32) {
        WIDEN(int32_t)
    } else {
        WIDEN(uint32_t)
    }
}

#if defined(__x86_64__)
static EMLIO_AVX2 void widen_avx2(const uint8_t *from, emlio_dtype type, int64_t *to, size_t count)
{
    size_t width = emlio_dtype_width(type);
    for (; count * width >= sizeof(__m128i); count -= 4, from += 4 * width, to += 4) {
        __m128i narrow = _mm_loadu_si128((const void *)from);
        if (type == EMLIO_UINT8)
            narrow = _mm_cvtepu8_epi32(narrow);
        else if (type == EMLIO_UINT16)
            narrow = _mm_cvtepu16_epi32(narrow);
        _mm256_storeu_si256((void *)to, type == EMLIO_INT32 ? _mm256_cvtepi32_epi64(narrow)
                                                            : _mm256_cvtepu32_epi64(narrow));
    }
    widen_plain(from, type, to, count);
}

static EMLIO_AVX512 void widen_avx512(const uint8_t *from, emlio_dtype type, int64_t *to,
                                      size_t count)
{
    size_t width = emlio_dtype_width(type);
    for (; count >= 8; count -= 8, from += 8 * width, to += 8) {
        const void *narrow = from;
        __m512i wide = type == EMLIO_UINT8    ? _mm512_cvtepu8_epi64(_mm_loadu_si64(narrow))
                       : type == EMLIO_UINT16 ? _mm512_cvtepu16_epi64(_mm_loadu_si128(narrow))
                       : type == EMLIO_INT32  ? _mm512_cvtepi32_epi64(_mm256_loadu_si256(narrow))
                                              : _mm512_cvtepu32_epi64(_mm256_loadu_si256(narrow));
        _mm512_storeu_si512(to, wide);
    }
    widen_plain(from, type, to, count);
}
#elif defined(__aarch64__)
static inline void store_widened(uint32x4_t narrow, bool is_signed, int64_t *to)
{
    /* The upper halves: the sign, or zero. */
    uint32x4_t upper = vcltzq_s32(vreinterpretq_s32_u32(narrow)) & vdupq_n_u32(is_signed ? ~0U : 0);
    vst1q_s64(to, vreinterpretq_s64_u32(vzip1q_u32(narrow, upper)));
    vst1q_s64(to + 2, vreinterpretq_s64_u32(vzip2q_u32(narrow, upper)));
}

static void widen_neon(const uint8_t *from, emlio_dtype type, int64_t *to, size_t count)
{
    size_t width = emlio_dtype_width(type);
    for (; count >= 8; count -= 8, from += 8 * width, to += 8) {
        if (width == 4) {
            store_widened(vreinterpretq_u32_u8(vld1q_u8(from)), type == EMLIO_INT32, to);
            store_widened(vreinterpretq_u32_u8(vld1q_u8(from + 16)), type == EMLIO_INT32, to + 4);
            continue;
        }
        uint16x8_t words =
            width == 1 ? vmovl_u8(vld1_u8(from)) : vreinterpretq_u16_u8(vld1q_u8(from));
        store_widened(vmovl_u16(vget_low_u16(words)), false, to);
        store_widened(vmovl_high_u16(words), false, to + 4);
    }
    widen_plain(from, type, to, count);
}
#endif

static widen_kernel *choose_widen(void)
{
    widen_kernel *widen = widen_plain;
#if defined(__x86_64__)
    if (emlio_cpu_flags() & EMLIO_CPU_AVX2)
        widen = widen_avx2;
    if (emlio_cpu_flags() & EMLIO_CPU_AVX512)
        widen = widen_avx512;
#elif defined(__aarch64__)
    if (emlio_cpu_flags() & EMLIO_CPU_NEON)
        widen = widen_neon;
#endif
    return widen;
}

static emlio_status convert(const void *from, emlio_dtype from_type, void *to, emlio_dtype to_type,
                            size_t count, bool exactly, emlio_error *err)
{
    size_t from_width = emlio_dtype_width(from_type), to_width = emlio_dtype_width(to_type);
    if (count == 0)
        return EMLIO_OK;
    if (to_type == EMLIO_INT64 && (from_type == EMLIO_UINT8 || from_type == EMLIO_UINT16 ||
                                   from_type == EMLIO_INT32 || from_type == EMLIO_UINT32)) {
        choose_widen()(from, from_type, to, count);
        return EMLIO_OK;
    }
    if (from_type == to_type && to_type != EMLIO_BOOL) {
        memcpy(to, from, count * to_width);
        return EMLIO_OK;
    }
    for (size_t i = 0; i < count; i++) {
        any_element in = {.u64 = 0}, out = {.u64 = 0};
        memcpy(&in, (const uint8_t *)from + i * from_width, from_width);
        wide_number value = load(in, from_type);
        bool fits = store(value, to_type, &out);
        if (fits && emlio_dtype_is_float(to_type) && !emlio_dtype_is_float(from_type))
            fits = exactly ? load(out, to_type) == value : isfinite(load(out, to_type));
        if (!fits)
            return emlio_fail(err, EMLIO_EDATA, "the value %.20Lg does not fit %s", value,
                              emlio_dtype_names[to_type]);
        memcpy((uint8_t *)to + i * to_width, &out, to_width);
    }
    return EMLIO_OK;
}

emlio_status emlio_convert(const void *from, emlio_dtype from_type, void *to, emlio_dtype to_type,
                           size_t count, emlio_error *err)
{
    return convert(from, from_type, to, to_type, count, false, err);
}

emlio_status emlio_convert_exactly(const void *from, emlio_dtype from_type, void *to,
                                   emlio_dtype to_type, size_t count, emlio_error *err)
{
    return convert(from, from_type, to, to_type, count, true, err);
}
