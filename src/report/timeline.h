/* Counts each machine once, however many monitors watched it, and prices any time on it. No I/O. */
#ifndef EMLIO_REPORT_TIMELINE_H
#define EMLIO_REPORT_TIMELINE_H

#include "report/periods.h"

typedef struct emlio_timeline emlio_timeline;

/* A node, or all nodes. It has a timeline for each boot of each machine. */
typedef struct emlio_site {
    const char *name; /* NULL for all */
    emlio_timeline *timelines;
    size_t count;
} emlio_site;

/* How much of one amount was used. */
typedef struct emlio_portion {
    double amount;
    double seconds, estimated_seconds; /* for which it is known, and only estimated */
    double idle_joules;                /* NAN without a baseline */
    const emlio_track *worst;          /* of those that gave it; NULL if none did */
} emlio_portion;

/* All zeros is none. The portion of EMLIO_INTERPOLATED has the seconds that any tick covers; those
 * of processes stay empty. */
typedef struct emlio_usage {
    emlio_portion of[EMLIO_AMOUNTS];
} emlio_usage;

static inline double emlio_usage_covered(const emlio_usage *usage)
{
    return usage->of[EMLIO_INTERPOLATED].seconds;
}

/* Sets the `kernel` of each track of a settled log, and warns of nodes that are one machine. */
void emlio_find_kernels(emlio_log *log);

/* It borrows the tracks, and is yours to free on failure too. False if memory runs out. */
bool emlio_site_init(emlio_site *site, const char *name, const emlio_track *tracks, size_t count);
void emlio_site_free(emlio_site *site);

/* These add to `usage`: what was used while the wall clock showed these times; during the life of
 * a track of this site; during a period. The last is false if memory runs out. */
void emlio_site_price(const emlio_site *site, emlio_timespan wall, emlio_usage *usage);
void emlio_site_price_track(const emlio_site *site, const emlio_track *track, emlio_usage *usage);
bool emlio_site_price_period(const emlio_site *site, const emlio_period *period,
                             emlio_usage *usage);

/* All that it has. */
void emlio_site_total(const emlio_site *site, emlio_usage *usage);

/* The farthest that a wall clock of the site has stepped, in nanoseconds. */
int64_t emlio_site_step(const emlio_site *site);

#endif
