/* The limits on data that users set in the environment (docs/reference/limits.md). They hold for
 * the whole process. Any thread. */
#ifndef EMLIO_BASE_LIMITS_H
#define EMLIO_BASE_LIMITS_H

#include "base/error.h"
#include "base/util.h"

typedef enum emlio_limit_kind {
    EMLIO_LIMIT_RECORD,
    EMLIO_LIMIT_PIXELS,
    EMLIO_LIMIT_INFLATED,
    EMLIO_LIMIT_INFLATION_RATIO,
    EMLIO_LIMIT_JSON_DEPTH,
    EMLIO_LIMITS
} emlio_limit_kind;

/* How far two of them can be raised. A reply holds 2 GiB, and smaller samples may share it. */
#define EMLIO_MAX_RECORD_LIMIT (1920 * EMLIO_MIB)
#define EMLIO_MAX_JSON_DEPTH_LIMIT 2000

/* Reads the environment again. EMLIO_EINVAL, naming the variable, if a value is wrong. */
emlio_status emlio_limits_load(emlio_error *err);

/* As last loaded. Before that, the default. */
uint64_t emlio_limit(emlio_limit_kind kind);

/* Completes a phrase such as "the image is" with " over the limit of", its value, and how to raise
 * it. The macro is worth EMLIO_EDATA. */
void emlio_error_set_limit(emlio_error *err, emlio_status status, emlio_limit_kind kind,
                           const char *format, ...) EMLIO_PRINTF(4, 5);
#define emlio_fail_limit(err, kind, ...)                                                           \
    (emlio_error_set_limit(err, EMLIO_EDATA, kind, __VA_ARGS__), EMLIO_EDATA)

#endif
