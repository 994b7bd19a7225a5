#include "energy/rapl.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"

/* A CPU updates its counters about once a millisecond. */
#define MAX_UPDATE_DELAY (50 * EMLIO_MS)
#define PARTIAL_WRITE_TIMEOUT (200 * EMLIO_MS)

struct emlio_rapl {
    emlio_zones zones[EMLIO_RAPL_COMPONENTS];
};

/* The kernel's files are always whole. Those of a tree that a program keeps up, for a guest or a
 * test, may be replaced or caught half written. So a file is opened anew for each reading. errno is
 * ENODATA if the file seems to be in the middle of being written. */
static bool read_file(emlio_zone *zone, uint64_t *value)
{
    char text[32] = "", *end;
    int fd = open(zone->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, text, sizeof text - 1);
    int failure = errno;
    close(fd);
    errno = size < 0 ? failure : 0;
    *value = strtoull(text, &end, 10);
    if (errno != 0)
        return false;
    bool cut_short = !*end && zone->ends_line && *value < zone->counter.last;
    if (!*text || cut_short)
        errno = ENODATA;
    else if (!isdigit((unsigned char)*text) || (*end && !isspace((unsigned char)*end)))
        errno = EBADMSG;
    else
        zone->ends_line = *end;
    return errno == 0;
}

static bool read_zone(emlio_zone *zone, uint64_t *value)
{
    if (!zone->path) {
        errno = ENODATA;
        return read(zone->event, value, sizeof *value) == sizeof *value;
    }
    /* A file that stays empty is waited for only once. */
    int64_t deadline = zone->failing ? 0 : emlio_now() + PARTIAL_WRITE_TIMEOUT;
    while ((zone->failing = !read_file(zone, value)) && errno == ENODATA && emlio_now() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = EMLIO_MS / 4}, NULL);
    return !zone->failing;
}

static void close_zone(const emlio_zone *zone)
{
    if (zone->path)
        free(zone->path);
    else
        close(zone->event);
}

static bool start_zone(emlio_zone *zone)
{
    uint64_t value;
    zone->counter.last = UINT64_MAX;
    bool whole = read_zone(zone, &value);
    if (!whole && errno == ENODATA) {
        zone->ends_line = false;
        whole = read_zone(zone, &value);
    }
    if (whole)
        emlio_counter_start(&zone->counter, value, emlio_now());
    return whole;
}

bool emlio_zones_add(emlio_zones *zones, emlio_zone zone)
{
    emlio_zone *items =
        start_zone(&zone) ? realloc(zones->items, (zones->count + 1) * sizeof *items) : NULL;
    if (!items) {
        int failure = errno;
        close_zone(&zone);
        errno = failure;
        return false;
    }
    zones->items = items;
    items[zones->count++] = zone;
    return true;
}

void emlio_zones_keep(emlio_zones *zones, size_t count)
{
    while (zones->count > count)
        close_zone(&zones->items[--zones->count]);
    if (count == 0) {
        free(zones->items);
        zones->items = NULL;
    }
}

/* The joules since each was added, or NAN if one could not be read this time. */
static double read_zones(emlio_zones *zones)
{
    double joules = 0;
    for (size_t i = 0; i < zones->count; i++) {
        emlio_zone *zone = &zones->items[i];
        uint64_t value;
        bool whole = read_zone(zone, &value);
        if (whole)
            emlio_counter_advance(&zone->counter, value, emlio_now());
        joules += whole ? zone->counter.joules : NAN;
    }
    return joules;
}

static void close_zones(emlio_rapl *rapl)
{
    for (int c = 0; c < EMLIO_RAPL_COMPONENTS; c++)
        emlio_zones_keep(&rapl->zones[c], 0);
}

/* Some hypervisors answer for the registers with a constant. Knowing that from the start lets the
 * model take over. */
static void drop_if_constant(emlio_rapl *rapl, emlio_provenance *provs)
{
    if (rapl->zones[EMLIO_CPU].count == 0)
        return;
    int64_t deadline = emlio_now() + MAX_UPDATE_DELAY;
    for (bool late = false; !late;) {
        late = emlio_now() > deadline;
        if (read_zones(&rapl->zones[EMLIO_CPU]) > 0)
            return;
        nanosleep(&(struct timespec){.tv_nsec = EMLIO_MS / 4}, NULL);
    }
    for (int c = 0; c < EMLIO_RAPL_COMPONENTS; c++) {
        if (rapl->zones[c].count == 0 || read_zones(&rapl->zones[c]) > 0)
            continue;
        emlio_zones_keep(&rapl->zones[c], 0);
        emlio_unavailable(&provs[c], "measure on a physical machine",
                          "the RAPL counters do not move, as in some virtual machines");
    }
}

/* Takes `found`. The totals begin now, however long the search took. */
static emlio_rapl *finish(emlio_rapl found, emlio_provenance *provs)
{
    bool any = found.zones[EMLIO_CPU].count + found.zones[EMLIO_DRAM].count > 0;
    emlio_rapl *rapl = any ? malloc(sizeof *rapl) : NULL;
    for (int c = 0; c < EMLIO_RAPL_COMPONENTS; c++) {
        read_zones(&found.zones[c]);
        for (size_t i = 0; i < found.zones[c].count; i++)
            found.zones[c].items[i].counter.joules = 0;
        if (any && !rapl)
            emlio_unavailable(&provs[c], "", "memory ran out");
    }
    if (rapl)
        *rapl = found;
    else
        close_zones(&found);
    return rapl;
}

static void try_perf(const char *sys, bool has_powercap, emlio_rapl *found, emlio_provenance *provs)
{
    emlio_rapl events = {0};
    emlio_provenance perf_provs[] = {provs[EMLIO_CPU], provs[EMLIO_DRAM]};
    bool offered = emlio_perf_find(sys, events.zones, perf_provs);
    if (events.zones[EMLIO_CPU].count == 0 && (has_powercap || !offered)) {
        close_zones(&events);
        return;
    }
    close_zones(found);
    *found = events;
    for (int c = 0; c < EMLIO_RAPL_COMPONENTS; c++)
        provs[c] = perf_provs[c];
}

emlio_rapl *emlio_rapl_open_at(const char *sys, emlio_provenance *provs)
{
    emlio_rapl found = {0};
    char root[PATH_MAX];
    snprintf(root, sizeof root, "%s/class/powercap", sys);
    bool has_powercap = emlio_powercap_find(root, found.zones, provs);
    if (found.zones[EMLIO_CPU].count == 0)
        try_perf(sys, has_powercap, &found, provs);
    drop_if_constant(&found, provs);
    return finish(found, provs);
}

emlio_rapl *emlio_rapl_open(emlio_provenance *provs)
{
    const char *root = getenv("EMLIO_POWERCAP_DIR");
    if (!root || !*root)
        return emlio_rapl_open_at("/sys", provs);
    emlio_rapl found = {0};
    struct statfs system;
    emlio_powercap_find(root, found.zones, provs);
    /* Ordinary files move when their writer pleases. */
    if (statfs(root, &system) == 0 && system.f_type == SYSFS_MAGIC)
        drop_if_constant(&found, provs);
    return finish(found, provs);
}

bool emlio_rapl_read(emlio_rapl *rapl, double amounts[EMLIO_QUANTITIES])
{
    bool whole = true;
    for (int c = 0; c < EMLIO_RAPL_COMPONENTS; c++) {
        double joules = read_zones(&rapl->zones[c]);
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
