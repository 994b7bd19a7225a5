/* A report's findings, and the JSON that every format is made from. No I/O. */
#ifndef EMLIO_REPORT_MODEL_H
#define EMLIO_REPORT_MODEL_H

#include "report/log.h"
#include "report/report.h"

/* periods.c finds the epochs and the named windows among a log's events. */

/* One rank's epoch, or one use of a window, cut to the log's range. */
typedef struct emlio_interval_record {
    const emlio_event_series *events;
    const emlio_tick_series *clock; /* by which its times are told; may be NULL */
    emlio_timespan wall;
    int64_t began; /* before it was cut */
    int64_t epoch;
    uint64_t samples;
    bool whole; /* its end was logged, and the range has all of it */
} emlio_interval_record;

typedef EMLIO_VEC(emlio_interval_record) emlio_intervals;

/* The ranks' intervals of one epoch, or all windows of one name. */
typedef struct emlio_period {
    emlio_intervals intervals; /* by their starts */
    emlio_timespan wall;
    const emlio_interval_record *leader; /* the first of the lowest rank */
} emlio_period;

/* In the order of their starts. */
typedef EMLIO_VEC(emlio_period) emlio_periods;

/* They borrow from the finished log, and are yours to free on failure too. False if memory runs
 * out. */
bool emlio_find_epochs(const emlio_log *log, emlio_periods *epochs);
bool emlio_find_windows(const emlio_log *log, emlio_periods *windows);
void emlio_periods_free(emlio_periods *periods);

/* The time in which at least one of its intervals was running. */
double emlio_period_seconds(const emlio_period *period);

/* timeline.c counts each machine once, however many monitors watched it, and adds up what it used
 * in any time. */

typedef struct emlio_timeline emlio_timeline;

/* A node, or all nodes. It has a timeline for each boot of each machine. */
typedef struct emlio_node_group {
    const char *name; /* NULL for all */
    EMLIO_VEC(emlio_timeline) timelines;
} emlio_node_group;

/* How much of one amount was used. */
typedef struct emlio_quantity_usage {
    double amount;
    double seconds, estimated_seconds; /* for which it is known, and only estimated */
    double idle_joules;                /* NAN without a baseline */
    const emlio_tick_series *worst;    /* of those that gave it; NULL if none did */
} emlio_quantity_usage;

/* All zeros is none. The usage of EMLIO_INTERPOLATED has the seconds that any tick covers; those
 * of processes stay empty. */
typedef struct emlio_usage {
    emlio_quantity_usage of[EMLIO_AMOUNTS];
} emlio_usage;

static inline double emlio_usage_covered(const emlio_usage *usage)
{
    return usage->of[EMLIO_INTERPOLATED].seconds;
}

/* Sets the `kernel` of a finished log's tick series, and warns of nodes that are one machine. */
void emlio_find_kernels(emlio_log *log);

/* It borrows the series, and is yours to free on failure too. False if memory runs out. */
bool emlio_node_group_init(emlio_node_group *group, const char *name, const emlio_tick_series *all,
                           size_t count);
void emlio_node_group_free(emlio_node_group *group);

/* These add to `usage`: what was used while the wall clock showed these times; during the life of
 * a tick series of this group; during a period. The last is false if memory runs out. */
void emlio_usage_between(const emlio_node_group *group, emlio_timespan wall, emlio_usage *usage);
void emlio_usage_of_series(const emlio_node_group *group, const emlio_tick_series *series,
                           emlio_usage *usage);
bool emlio_usage_of_period(const emlio_node_group *group, const emlio_period *period,
                           emlio_usage *usage);

/* All that it has. */
void emlio_usage_in_all(const emlio_node_group *group, emlio_usage *usage);

/* The farthest that a wall clock of the group has stepped, in nanoseconds. */
int64_t emlio_node_group_clock_step(const emlio_node_group *group);

struct emlio_report {
    emlio_log log;
    double intensity;    /* NAN if none was given */
    emlio_timespan span; /* from the first tick in the range to the last */
    emlio_node_group all;
    EMLIO_VEC(emlio_node_group) nodes;
    emlio_periods epochs, windows;
    json_t *document; /* its nodes, epochs and windows are in the order of those above */
};

/* Adds to the log's warnings. NULL if memory runs out. */
json_t *emlio_report_document(emlio_report *report);

#endif
