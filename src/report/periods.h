/* Finds the epochs and the named windows among a log's events. No I/O. */
#ifndef EMLIO_REPORT_PERIODS_H
#define EMLIO_REPORT_PERIODS_H

#include "report/log.h"

/* One rank's epoch, or one use of a window, cut to the log's range. */
typedef struct emlio_logged_interval {
    const emlio_event_series *lane;
    const emlio_tick_series *clock; /* by which its times are told; may be NULL */
    emlio_timespan wall;
    int64_t began; /* before it was cut */
    int64_t epoch;
    uint64_t samples;
    bool whole; /* its end was logged, and the range has all of it */
} emlio_logged_interval;

/* The ranks' stints of one epoch, or all windows of one name. */
typedef struct emlio_period {
    emlio_logged_interval *stints; /* by their starts */
    size_t count;
    emlio_timespan wall;
    const emlio_logged_interval *leader; /* the first of the lowest rank */
} emlio_period;

/* In the order of their starts. All zeros is none. */
typedef struct emlio_periods {
    emlio_period *items;
    size_t count;
} emlio_periods;

/* They borrow from the settled log, and are yours to free on failure too. False if memory runs
 * out. */
bool emlio_find_epochs(const emlio_log *log, emlio_periods *epochs);
bool emlio_find_windows(const emlio_log *log, emlio_periods *windows);
void emlio_periods_free(emlio_periods *periods);

/* The time in which at least one of its stints was running. */
double emlio_period_seconds(const emlio_period *period);

#endif
