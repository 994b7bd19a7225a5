/* The energy counters of CPU packages and DRAM: through powercap, or else perf events. One thread
 * at a time. */
#ifndef EMLIO_ENERGY_RAPL_H
#define EMLIO_ENERGY_RAPL_H

#include "energy/counter.h"
#include "energy/summary.h"

typedef struct emlio_rapl emlio_rapl;

/* Sets provs[EMLIO_CPU] and provs[EMLIO_DRAM] to measured or unavailable. NULL if neither is
 * measured. */
emlio_rapl *emlio_rapl_open(emlio_provenance *provs);

/* The same, with sysfs mounted at `sys`, and whatever $EMLIO_POWERCAP_DIR says. */
emlio_rapl *emlio_rapl_open_at(const char *sys, emlio_provenance *provs);

/* Sets amounts[EMLIO_CPU] and amounts[EMLIO_DRAM] to the joules since the opening. Each is left
 * alone until its counters have moved, so it is never set to 0. False if a counter could not be
 * read this time; a later reading makes up for it. */
bool emlio_rapl_read(emlio_rapl *rapl, double amounts[EMLIO_QUANTITIES]);

/* Accepts NULL. */
void emlio_rapl_close(emlio_rapl *rapl);

/* The rest is for rapl_powercap.c and rapl_perf.c, which find each component's zones. */

enum {
    EMLIO_RAPL_COMPONENTS = EMLIO_DRAM + 1
};

typedef struct emlio_zone {
    char *path; /* of a file that holds the count, or NULL */
    int event;  /* a perf event, if there is no path */
    bool ends_line, failing;
    emlio_counter counter;
} emlio_zone;

/* All zeros is none. */
typedef struct emlio_zones {
    emlio_zone *items;
    size_t count;
} emlio_zones;

/* Owns the zone's path or event either way, and takes its first reading. False, with errno set, if
 * it cannot. */
bool emlio_zones_add(emlio_zones *zones, emlio_zone zone);

/* Closes all but the first `count`. */
void emlio_zones_keep(emlio_zones *zones, size_t count);

/* Each of these fills the empty zones[EMLIO_CPU] and zones[EMLIO_DRAM] and sets their provenance. A
 * component gets all of its zones or none. They return whether the kernel offers RAPL that way at
 * all, even if not to us. `sys` is where sysfs is mounted. */
bool emlio_powercap_find(const char *root, emlio_zones *zones, emlio_provenance *provs);
bool emlio_perf_find(const char *sys, emlio_zones *zones, emlio_provenance *provs);

#endif
