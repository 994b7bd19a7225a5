/* Sending events to a caller's emlio_watch, which may be NULL. */
#ifndef EMLIO_BASE_WATCH_H
#define EMLIO_BASE_WATCH_H

#include "base/clock.h"
#include "base/error.h"

/* How often a blocked call tells its watch. */
#define EMLIO_WATCH_PERIOD (100 * EMLIO_MS)

void emlio_watch_log(const emlio_watch *watch, emlio_event_kind kind, const char *format, ...)
    EMLIO_PRINTF(3, 4);

/* With the `fields` of an emlio_event, which must be printable. */
void emlio_watch_record(const emlio_watch *watch, emlio_event_kind kind, const char *const *fields,
                        const char *format, ...) EMLIO_PRINTF(4, 5);

/* These two return EMLIO_ECANCELED if the watch says to stop. */
emlio_status emlio_watch_waiting(const emlio_watch *watch, emlio_error *err);
emlio_status emlio_watch_progress(const emlio_watch *watch, const char *text, uint64_t done,
                                  uint64_t total, emlio_error *err);

#endif
