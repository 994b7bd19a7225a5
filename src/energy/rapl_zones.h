/* The RAPL counters that add up to one component, and the two places where they are found. One
 * thread at a time. */
#ifndef EMLIO_ENERGY_RAPL_ZONES_H
#define EMLIO_ENERGY_RAPL_ZONES_H

#include "energy/counter.h"
#include "energy/types.h"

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
