#include "base/watch.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/redact.h"
#include "base/text.h"

enum {
    MAX_LINE = 2300
};

static emlio_status notify(const emlio_watch *watch, emlio_event event, emlio_error *err)
{
    if (!watch || !watch->notify)
        return EMLIO_OK;
    char line[MAX_LINE];
    emlio_text_printable(line, sizeof line, event.text);
    emlio_redact_urls(line);
    event.text = line;
    return watch->notify(watch->context, &event) ? EMLIO_OK
                                                 : emlio_fail(err, EMLIO_ECANCELED, "interrupted");
}

EMLIO_PRINTF(3, 0)
static void log_line(const emlio_watch *watch, emlio_event event, const char *format, va_list args)
{
    char text[MAX_LINE];
    vsnprintf(text, sizeof text, format, args);
    event.text = text;
    notify(watch, event, NULL);
}

void emlio_watch_log(const emlio_watch *watch, emlio_event_kind kind, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    log_line(watch, (emlio_event){.kind = kind}, format, args);
    va_end(args);
}

void emlio_watch_record(const emlio_watch *watch, emlio_event_kind kind, const char *const *fields,
                        const char *format, ...)
{
    va_list args;
    va_start(args, format);
    log_line(watch, (emlio_event){.kind = kind, .fields = fields}, format, args);
    va_end(args);
}

emlio_status emlio_watch_waiting(const emlio_watch *watch, emlio_error *err)
{
    return notify(watch, (emlio_event){.kind = EMLIO_EVENT_WAITING, .text = ""}, err);
}

emlio_status emlio_watch_progress(const emlio_watch *watch, const char *text, uint64_t done,
                                  uint64_t total, emlio_error *err)
{
    return notify(watch, (emlio_event){EMLIO_EVENT_PROGRESS, text, done, total, NULL}, err);
}
