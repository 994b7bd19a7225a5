/* What the logs say about a range of time, held compactly. Lines may come in any order, and more
 * than once. One thread at a time. */
#ifndef EMLIO_REPORT_LOG_H
#define EMLIO_REPORT_LOG_H

#include <jansson.h>

#include "base/bytes.h"
#include "base/strvec.h"
#include "base/vec.h"
#include "report/point.h"
#include "report/timestamp.h"

/* Beside its quantities, a tick has the seconds that were interpolated. Those are always known. */
enum {
    EMLIO_INTERPOLATED = EMLIO_QUANTITIES,
    EMLIO_AMOUNTS
};

/* Records that arrive in any order, and perhaps more than once. They have no padding, since their
 * bytes are compared. */
typedef struct emlio_record_set {
    void *items; /* for free() */
    size_t count, capacity;
    size_t sorted;      /* how many at the front are in order */
    uint64_t conflicts; /* records that had the key of another, but not its content */
} emlio_record_set;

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
    emlio_provenance provs[EMLIO_COMPONENTS]; /* but the kinds are those of its series */
    struct emlio_tick_series *series;
    size_t series_count;
} emlio_monitor_info;

/* A monitor's ticks, for as long as its wall clock does not step and its kinds stay the same. */
typedef struct emlio_tick_series {
    emlio_monitor_info *monitor;
    uint32_t steps;
    int64_t offset; /* the wall clock less the uptime */
    emlio_energy_kind kinds[EMLIO_COMPONENTS];
    emlio_record_set ticks;
    emlio_timespan uptime;
    size_t kernel; /* equal for the series of one boot of one machine */
} emlio_tick_series;

typedef struct emlio_event_stamp {
    int64_t time;
    uint32_t steps;
    uint32_t detail; /* a batch's samples, or another event's kind */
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
    const emlio_monitor_info *monitor;
    const char *role, *label;
    int64_t rank;
    emlio_record_set batches[EMLIO_BATCH_KINDS], records;
} emlio_event_series;

/* Set `range` and zero the rest to begin. */
typedef struct emlio_log {
    emlio_timespan range;
    emlio_timespan seen; /* from the first tick to the last, in the range or not */
    EMLIO_VEC(emlio_monitor_info *) monitors;
    EMLIO_VEC(emlio_tick_series) ticks;
    EMLIO_VEC(emlio_event_series) events;
    uint64_t lines, damaged; /* valid lines of ours, and lines that were left out */
    emlio_strvec warnings;
    bool failed; /* memory ran out */

    json_t *places; /* from a key to a name, or to a place in one of the arrays */
    emlio_bytes key;
} emlio_log;

/* EMLIO_EDATA: the point is damaged and was left out. EMLIO_ESTATE: it is of a later version. The
 * error does not say where the point is. Other programs' points are ignored. */
emlio_status emlio_log_add(emlio_log *log, const emlio_point *point, emlio_error *err);

/* These add a whole sink. Damaged lines are left out, with a warning. "-" is standard input. */
emlio_status emlio_log_read_file(emlio_log *log, const char *path, const emlio_watch *watch,
                                 emlio_error *err);
emlio_status emlio_log_read_database(emlio_log *log, const char *url, const emlio_watch *watch,
                                     emlio_error *err);

void emlio_log_warn(emlio_log *log, const char *format, ...) EMLIO_PRINTF(2, 3);

/* After the last point. Sorts all the series by node and monitor, and everything in them. */
void emlio_log_finish(emlio_log *log);

void emlio_log_free(emlio_log *log);

#endif
