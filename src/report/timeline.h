/* Counts each machine once, however many monitors watched it, and prices any time on it. No I/O. */
#ifndef EMLIO_REPORT_TIMELINE_H
#define EMLIO_REPORT_TIMELINE_H

#include "report/periods.h"

typedef struct emlio_timeline emlio_timeline;

/* A node, or all nodes. It has a timeline for each boot of each machine. */
typedef struct emlio_node_group {
    const char *name; /* NULL for all */
    emlio_timeline *timelines;
    size_t count;
} emlio_node_group;

/* How much of one amount was used. */
typedef struct emlio_quantity_usage {
    double amount;
    double seconds, estimated_seconds; /* for which it is known, and only estimated */
    double idle_joules;                /* NAN without a baseline */
    const emlio_tick_series *worst;    /* of those that gave it; NULL if none did */
} emlio_quantity_usage;

/* All zeros is none. The portion of EMLIO_INTERPOLATED has the seconds that any tick covers; those
 * of processes stay empty. */
typedef struct emlio_usage {
    emlio_quantity_usage of[EMLIO_AMOUNTS];
} emlio_usage;

static inline double emlio_usage_covered(const emlio_usage *usage)
{
    return usage->of[EMLIO_INTERPOLATED].seconds;
}

/* Sets the `kernel` of each track of a settled log, and warns of nodes that are one machine. */
void emlio_find_kernels(emlio_log *log);

/* It borrows the tracks, and is yours to free on failure too. False if memory runs out. */
bool emlio_node_group_init(emlio_node_group *site, const char *name,
                           const emlio_tick_series *tracks, size_t count);
void emlio_node_group_free(emlio_node_group *site);

/* These add to `usage`: what was used while the wall clock showed these times; during the life of
 * a track of this site; during a period. The last is false if memory runs out. */
void emlio_node_group_usage(const emlio_node_group *site, emlio_timespan wall, emlio_usage *usage);
void emlio_node_group_series_usage(const emlio_node_group *site, const emlio_tick_series *track,
                                   emlio_usage *usage);
bool emlio_node_group_period_usage(const emlio_node_group *site, const emlio_period *period,
                                   emlio_usage *usage);

/* All that it has. */
void emlio_node_group_total(const emlio_node_group *site, emlio_usage *usage);

/* The farthest that a wall clock of the site has stepped, in nanoseconds. */
int64_t emlio_node_group_clock_step(const emlio_node_group *site);

#endif
