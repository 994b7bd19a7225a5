#include "energy/rapl.h"

#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "energy/zones.h"

/* A CPU updates its counters about once a millisecond. */
#define SIGN_OF_LIFE (50 * EMLIO_MS)

struct emlio_rapl {
    emlio_zones zones[EMLIO_RAPL_COMPONENTS];
};

static void close_zones(emlio_rapl *rapl)
{
    for (int c = 0; c < EMLIO_RAPL_COMPONENTS; c++)
        emlio_zones_keep(&rapl->zones[c], 0);
}

/* Some hypervisors answer for the registers with a constant. Knowing that from the start lets the
 * model take over. */
static void drop_if_dead(emlio_rapl *rapl, emlio_provenance *bases)
{
    if (rapl->zones[EMLIO_CPU].count == 0)
        return;
    int64_t deadline = emlio_now() + SIGN_OF_LIFE;
    for (bool late = false; !late;) {
        late = emlio_now() > deadline;
        if (emlio_zones_read(&rapl->zones[EMLIO_CPU]) > 0)
            return;
        nanosleep(&(struct timespec){.tv_nsec = EMLIO_MS / 4}, NULL);
    }
    for (int c = 0; c < EMLIO_RAPL_COMPONENTS; c++) {
        if (rapl->zones[c].count == 0 || emlio_zones_read(&rapl->zones[c]) > 0)
            continue;
        emlio_zones_keep(&rapl->zones[c], 0);
        emlio_provenance_set(&bases[c], EMLIO_UNAVAILABLE, "measure on a physical machine",
                             "the RAPL counters do not move, as in some virtual machines");
    }
}

/* Takes `found`. The totals begin now, however long the search took. */
static emlio_rapl *finish(emlio_rapl found, emlio_provenance *bases)
{
    bool any = found.zones[EMLIO_CPU].count + found.zones[EMLIO_DRAM].count > 0;
    emlio_rapl *rapl = any ? malloc(sizeof *rapl) : NULL;
    for (int c = 0; c < EMLIO_RAPL_COMPONENTS; c++) {
        emlio_zones_read(&found.zones[c]);
        for (size_t i = 0; i < found.zones[c].count; i++)
            found.zones[c].items[i].counter.joules = 0;
        if (any && !rapl)
            emlio_provenance_set(&bases[c], EMLIO_UNAVAILABLE, "", "memory ran out");
    }
    if (rapl)
        *rapl = found;
    else
        close_zones(&found);
    return rapl;
}

static void try_perf(const char *sys, bool has_powercap, emlio_rapl *found, emlio_provenance *bases)
{
    emlio_rapl events = {0};
    emlio_provenance of_events[] = {bases[EMLIO_CPU], bases[EMLIO_DRAM]};
    bool offered = emlio_perf_find(sys, events.zones, of_events);
    if (events.zones[EMLIO_CPU].count == 0 && (has_powercap || !offered)) {
        close_zones(&events);
        return;
    }
    close_zones(found);
    *found = events;
    for (int c = 0; c < EMLIO_RAPL_COMPONENTS; c++)
        bases[c] = of_events[c];
}

emlio_rapl *emlio_rapl_open_at(const char *sys, emlio_provenance bases[EMLIO_COMPONENTS])
{
    emlio_rapl found = {0};
    char root[PATH_MAX];
    snprintf(root, sizeof root, "%s/class/powercap", sys);
    bool has_powercap = emlio_powercap_find(root, found.zones, bases);
    if (found.zones[EMLIO_CPU].count == 0)
        try_perf(sys, has_powercap, &found, bases);
    drop_if_dead(&found, bases);
    return finish(found, bases);
}

emlio_rapl *emlio_rapl_open(emlio_provenance bases[EMLIO_COMPONENTS])
{
    const char *root = getenv("EMLIO_POWERCAP_DIR");
    if (!root || !*root)
        return emlio_rapl_open_at("/sys", bases);
    emlio_rapl found = {0};
    struct statfs system;
    emlio_powercap_find(root, found.zones, bases);
    /* Ordinary files move when their writer pleases. */
    if (statfs(root, &system) == 0 && system.f_type == SYSFS_MAGIC)
        drop_if_dead(&found, bases);
    return finish(found, bases);
}

bool emlio_rapl_read(emlio_rapl *rapl, double amounts[EMLIO_QUANTITIES])
{
    bool whole = true;
    for (int c = 0; c < EMLIO_RAPL_COMPONENTS; c++) {
        double joules = emlio_zones_read(&rapl->zones[c]);
        whole &= !isnan(joules);
        if (joules > 0)
            amounts[c] = joules;
    }
    return whole;
}

void emlio_rapl_close(emlio_rapl *rapl)
{
    if (rapl)
        close_zones(rapl);
    free(rapl);
}
