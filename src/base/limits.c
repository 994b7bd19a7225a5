#include "base/limits.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/options.h"

static const struct {
    const char *variable, *unit;
    uint64_t fallback, max;
} limits[EMLIO_LIMITS] = {
    [EMLIO_LIMIT_RECORD] = {"EMLIO_MAX_RECORD", "bytes", EMLIO_GIB, EMLIO_MAX_RECORD_LIMIT},
    /* Pillow refuses more as a decompression bomb. */
    [EMLIO_LIMIT_PIXELS] = {"EMLIO_MAX_PIXELS", "pixels", 178956970, INT32_MAX},
    [EMLIO_LIMIT_INFLATED] = {"EMLIO_MAX_INFLATED", "bytes", EMLIO_GIB, 1024 * EMLIO_GIB},
    /* Nothing but one repeated byte gives 1,030. */
    [EMLIO_LIMIT_INFLATION_RATIO] = {"EMLIO_MAX_INFLATION_RATIO", "to 1", 500, 1000000},
    [EMLIO_LIMIT_JSON_DEPTH] = {"EMLIO_MAX_JSON_DEPTH", "levels", 200, EMLIO_MAX_JSON_DEPTH_LIMIT},
};

static _Atomic uint64_t chosen[EMLIO_LIMITS]; /* 0 for the default */

emlio_status emlio_limits_load(emlio_error *err)
{
    for (size_t kind = 0; kind < EMLIO_LIMITS; kind++) {
        uint64_t value = 0;
        const char *text = getenv(limits[kind].variable);
        if (text && *text &&
            (emlio_parse_size(limits[kind].variable, text, &value, NULL) != EMLIO_OK ||
             value == 0 || value > limits[kind].max))
            return emlio_fail(err, EMLIO_EINVAL,
                              "$%s must be a number from 1 to %" PRIu64
                              ", which may end in K, M or G, not '%s'",
                              limits[kind].variable, limits[kind].max, text);
        if (atomic_load(&chosen[kind]) != value)
            atomic_store(&chosen[kind], value);
    }
    return EMLIO_OK;
}

uint64_t emlio_limit(emlio_limit_kind kind)
{
    uint64_t value = atomic_load(&chosen[kind]);
    return value ? value : limits[kind].fallback;
}

void emlio_error_set_limit(emlio_error *err, emlio_status status, emlio_limit_kind kind,
                           const char *format, ...)
{
    char subject[256];
    va_list args;
    va_start(args, format);
    vsnprintf(subject, sizeof subject, format, args);
    va_end(args);
    emlio_error_set(err, status,
                    "%s over the limit of %" PRIu64 " %s; $%s raises it, up to %" PRIu64, subject,
                    emlio_limit(kind), limits[kind].unit, limits[kind].variable, limits[kind].max);
}
