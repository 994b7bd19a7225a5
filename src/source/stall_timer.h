/* Decides when a caller that waits for a source has waited long enough. */
#ifndef EMLIO_SOURCE_STALL_TIMER_H
#define EMLIO_SOURCE_STALL_TIMER_H

#include "source/source.h"

typedef struct emlio_stall_timer {
    int64_t timeout, since;
    uint64_t progress, failures;
    bool checked, warned;
} emlio_stall_timer;

emlio_stall_timer emlio_stall_timer_start(int64_t timeout);

/* Starts the wait afresh, for progress that the source knows nothing of. */
static inline void emlio_stall_timer_reset(emlio_stall_timer *timer)
{
    timer->checked = false;
}

/* Call it every EMLIO_WATCH_PERIOD while waiting. It tells the watch, and warns once of a stall.
 * EMLIO_ESOURCE after `timeout` without progress. */
emlio_status emlio_stall_timer_check(emlio_stall_timer *timer, emlio_source *source,
                                     const emlio_watch *watch, emlio_error *err);

#endif
