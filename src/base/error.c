#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/redact.h"
#include "base/text.h"

EMLIO_PRINTF(3, 0)
static void compose(emlio_error *err, const char *cause, const char *format, va_list args)
{
    char raw[sizeof err->message];
    vsnprintf(raw, sizeof raw, format, args);
    size_t used = strlen(raw);
    if (cause)
        snprintf(raw + used, sizeof raw - used, ": %s", cause);
    emlio_text_printable(err->message, sizeof err->message, raw);
    emlio_redact_urls(err->message);
}

void emlio_error_set(emlio_error *err, emlio_status status, const char *format, ...)
{
    if (!err)
        return;
    va_list args;
    va_start(args, format);
    compose(err, NULL, format, args);
    va_end(args);
    err->status = status;
}

void emlio_error_set_errno(emlio_error *err, emlio_status status, int errnum, const char *format,
                           ...)
{
    if (!err)
        return;
    char scratch[128];
    va_list args;
    va_start(args, format);
    compose(err, strerror_r(errnum, scratch, sizeof scratch), format, args);
    va_end(args);
    err->status = status;
}

void emlio_error_prefix(emlio_error *err, const char *format, ...)
{
    if (!err)
        return;
    va_list args;
    va_start(args, format);
    compose(err, err->message, format, args);
    va_end(args);
}

bool emlio_is_shortage(int errnum)
{
    return errnum == ENOMEM || errnum == ENOBUFS || errnum == EMFILE || errnum == ENFILE;
}
