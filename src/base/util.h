/* Arithmetic and array macros. Arguments may be evaluated twice. */
#ifndef EMLIO_BASE_UTIL_H
#define EMLIO_BASE_UTIL_H

#include <stddef.h>
#include <stdint.h>

#define EMLIO_MIN(a, b) ((a) < (b) ? (a) : (b))
#define EMLIO_MAX(a, b) ((a) > (b) ? (a) : (b))
#define EMLIO_CLAMP(x, low, high) EMLIO_MIN(EMLIO_MAX(x, low), high)
#define EMLIO_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define EMLIO_CONTAINER(pointer, type, member)                                                     \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define EMLIO_KIB ((uint64_t)1 << 10)
#define EMLIO_MIB ((uint64_t)1 << 20)
#define EMLIO_GIB ((uint64_t)1 << 30)

static inline uint64_t emlio_div_up(uint64_t a, uint64_t b)
{
    return a / b + (a % b != 0);
}

#endif
