/* The kernel's files are always whole. Those of a tree that a program keeps up, for a guest or a
 * test, may be replaced or caught half written. So a file is opened anew for each reading. */
#include "energy/zones.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"

#define WRITER_PATIENCE (200 * EMLIO_MS)

/* errno is ENODATA if the file seems to be in the middle of being written. */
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
    int64_t deadline = zone->failing ? 0 : emlio_now() + WRITER_PATIENCE;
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

static bool start(emlio_zone *zone)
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
        start(&zone) ? realloc(zones->items, (zones->count + 1) * sizeof *items) : NULL;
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

double emlio_zones_read(emlio_zones *zones)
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
