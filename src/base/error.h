/* Filling in an emlio_error. `err` may be NULL everywhere. */
#ifndef EMLIO_BASE_ERROR_H
#define EMLIO_BASE_ERROR_H

#include "emlio.h"

#define EMLIO_PRINTF(fmt, args) __attribute__((format(printf, fmt, args)))

void emlio_error_set(emlio_error *err, emlio_status status, const char *format, ...)
    EMLIO_PRINTF(3, 4);

/* Appends ": " and the text of `errnum`. */
void emlio_error_set_errno(emlio_error *err, emlio_status status, int errnum, const char *format,
                           ...) EMLIO_PRINTF(4, 5);

/* Puts where it happened, and ": ", before the message. */
void emlio_error_prefix(emlio_error *err, const char *format, ...) EMLIO_PRINTF(2, 3);

/* Whether `errnum` means that memory or descriptors have run out, which is transient. */
bool emlio_is_shortage(int errnum);

/* Expressions worth `status`, which they evaluate twice. They are macros so that compilers and
 * analysers see that a failure is never EMLIO_OK. */
#define emlio_fail(err, status, ...) (emlio_error_set(err, status, __VA_ARGS__), status)
#define emlio_fail_errno(err, status, errnum, ...)                                                 \
    (emlio_error_set_errno(err, status, errnum, __VA_ARGS__), status)
#define emlio_fail_memory(err) emlio_fail(err, EMLIO_ENOMEM, "out of memory")

/* Passes on a failure that was recorded elsewhere. */
static inline emlio_status emlio_fail_as(emlio_error *err, const emlio_error *failure)
{
    if (err)
        *err = *failure;
    return failure->status;
}

#endif
