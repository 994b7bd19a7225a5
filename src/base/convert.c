#include "base/convert.h"

#include <math.h>
#include <string.h>

/* Wide enough for every int64 and uint64, on x86-64 and arm64. */
typedef long double number;

static double from_half(uint16_t bits)
{
    int exponent = bits >> 10 & 0x1f, fraction = bits & 0x3ff;
    double size = exponent == 0x1f ? (fraction ? (double)NAN : (double)INFINITY)
                  : exponent == 0  ? ldexp(fraction, -24)
                                   : ldexp(fraction + 0x400, exponent - 25);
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

typedef union element {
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
} element;

static number load(element e, emlio_dtype type)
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
        return (number)e.u64;
    case EMLIO_INT8:
        return e.i8;
    case EMLIO_INT16:
        return e.i16;
    case EMLIO_INT32:
        return e.i32;
    case EMLIO_INT64:
        return (number)e.i64;
    case EMLIO_FLOAT16:
        return from_half(e.u16);
    case EMLIO_FLOAT32:
        return e.f32;
    default:
        return e.f64;
    }
}

/* The result is as wide as the type on a little-endian machine. False if the value does not fit. */
static bool store(number value, emlio_dtype type, element *e)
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

/* Tokens take this way, a few hundred million of them a second. */
#define WIDEN(type)                                                                                \
    for (size_t i = 0; i < count; i++) {                                                           \
        type narrow;                                                                               \
        memcpy(&narrow, from + i * sizeof narrow, sizeof narrow);                                  \
        to[i] = narrow;                                                                            \
    }

static bool widen(const uint8_t *restrict from, emlio_dtype type, int64_t *restrict to,
                  size_t count)
{
    switch (type) {
    case EMLIO_UINT8:
        WIDEN(uint8_t)
        return true;
    case EMLIO_UINT16:
        WIDEN(uint16_t)
        return true;
    case EMLIO_INT32:
        WIDEN(int32_t)
        return true;
    case EMLIO_UINT32:
        WIDEN(uint32_t)
        return true;
    default:
        return false;
    }
}

static emlio_status convert(const void *from, emlio_dtype from_type, void *to, emlio_dtype to_type,
                            size_t count, bool exactly, emlio_error *err)
{
    size_t from_width = emlio_dtype_width(from_type), to_width = emlio_dtype_width(to_type);
    if (count == 0 || (to_type == EMLIO_INT64 && widen(from, from_type, to, count)))
        return EMLIO_OK;
    if (from_type == to_type && to_type != EMLIO_BOOL) {
        memcpy(to, from, count * to_width);
        return EMLIO_OK;
    }
    for (size_t i = 0; i < count; i++) {
        element in = {.u64 = 0}, out = {.u64 = 0};
        memcpy(&in, (const uint8_t *)from + i * from_width, from_width);
        number value = load(in, from_type);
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
