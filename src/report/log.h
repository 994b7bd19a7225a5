/* What the logs say about a range of time, held compactly. Lines may come in any order, and more
 * than once. No I/O; one thread at a time. */
#ifndef EMLIO_REPORT_LOG_H
#define EMLIO_REPORT_LOG_H

#include <jansson.h>

#include "base/bytes.h"
#include "base/strvec.h"
#include "report/point.h"
#include "report/record_set.h"
#include "report/timestamp.h"

/* Beside its quantities, a slice has the seconds that were interpolated. Those are always known. */
enum {
    EMLIO_INTERPOLATED = EMLIO_QUANTITIES,
    EMLIO_AMOUNTS
};

/* A tick, or the part of it that is in the range. */
typedef struct emlio_tick_record {
    int64_t start, end; /* uptime */
    float amounts[EMLIO_AMOUNTS];
} emlio_tick_record;

/* A monitor. All names in a log are printable, and equal ones have the same address. */
typedef struct emlio_monitor_info {
    const char *node, *id;
    const char *boot, *program; /* NULL if unknown */
    int64_t pid;
    double interval;                          /* infinite if unknown */
    bool described;                           /* its emlio_monitor line was found */
    emlio_provenance bases[EMLIO_COMPONENTS]; /* but the kinds are its tracks' */
    struct emlio_tick_series *tracks;
    size_t track_count;
} emlio_monitor_info;

/* A monitor's ticks, for as long as its wall clock does not step and its kinds stay the same. */
typedef struct emlio_tick_series {
    emlio_monitor_info *logger;
    uint32_t steps;
    int64_t offset; /* the wall clock less the uptime */
    emlio_energy_kind kinds[EMLIO_COMPONENTS];
    emlio_record_set slices;
    emlio_timespan uptime;
    size_t kernel; /* equal for the tracks of one boot of one machine */
} emlio_tick_series;

typedef struct emlio_event_stamp {
    int64_t time;
    uint32_t steps;
    uint32_t detail; /* a batch's samples, or a note's kind */
} emlio_event_stamp;

typedef struct emlio_batch_record {
    emlio_event_stamp stamp;
    int64_t bytes; /* or -1 */
} emlio_batch_record;

/* The kinds of event. */
enum {
    EMLIO_BATCH_SENT,
    EMLIO_BATCH_RECEIVED,
    EMLIO_EPOCH_START,
    EMLIO_EPOCH_END,
    EMLIO_WINDOW_END,
    EMLIO_CLOCK_OFFSET,
    EMLIO_BATCH_KINDS = EMLIO_BATCH_RECEIVED + 1
};
extern const char *const emlio_log_event_kinds[];

/* Any event but a batch. These are kept whatever their time, since they describe intervals. */
typedef struct emlio_event_record {
    emlio_event_stamp stamp;
    int64_t epoch, samples;
    double seconds;
} emlio_event_record;

/* A monitor's events that share role, label and rank, in the order in which they happened. */
typedef struct emlio_event_series {
    const emlio_monitor_info *logger;
    const char *role, *label;
    int64_t rank;
    emlio_record_set batches[EMLIO_BATCH_KINDS], notes;
} emlio_event_series;

/* Set `range` and zero the rest to begin. */
typedef struct emlio_log {
    emlio_timespan range;
    emlio_timespan seen; /* from the first tick to the last, in the range or not */
    emlio_monitor_info **loggers;
    emlio_tick_series *tracks;
    emlio_event_series *lanes;
    size_t logger_count, track_count, lane_count;
    uint64_t lines, damaged; /* sound lines of ours, and lines that were left out */
    emlio_strvec warnings;
    bool failed; /* memory ran out */

    json_t *places; /* from a key to a name, or to a place in one of the arrays */
    emlio_bytes key;
} emlio_log;

/* EMLIO_EDATA: the point is damaged and was left out. EMLIO_ESTATE: it is of a later version. The
 * error does not say where the point is. Other programs' points are ignored. */
emlio_status emlio_log_add(emlio_log *log, const emlio_point *point, emlio_error *err);

void emlio_log_warn(emlio_log *log, const char *format, ...) EMLIO_PRINTF(2, 3);

/* After the last point. Sorts tracks and lanes by node and monitor, and everything in them. */
void emlio_log_finish(emlio_log *log);

void emlio_log_free(emlio_log *log);

#endif
