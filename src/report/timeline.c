/* A timeline runs on one kernel's uptime, which no step of the wall clock disturbs. For each amount
 * it is a list of shifts: stretches in which one track is the best witness. Ticks stay where they
 * are, and a price adds up the parts of them that lie within the shifts. */
#include "report/timeline.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"

/* Monitors of one kernel read its wall clock's offset to within the first. Two boots, or two
 * copies of one virtual machine, differ by more than the second. */
#define SAME_CLOCK (5 * EMLIO_MS)
#define SAME_BOOT EMLIO_SECOND

typedef struct shift {
    emlio_timespan uptime;
    const emlio_tick_series *track;
    bool extra; /* it runs beside another, for GPUs which that one cannot see */
} shift;

typedef struct shifts {
    shift *items;
    size_t count;
} shifts;

struct emlio_timeline {
    size_t kernel;
    shifts clocks; /* one for each setting of the wall clock */
    shifts of[EMLIO_AMOUNTS];
};

static const int node_wide[] = {EMLIO_CPU, EMLIO_DRAM, EMLIO_GPU, EMLIO_NODE_SECONDS,
                                EMLIO_INTERPOLATED};

static bool share_kernel(const emlio_tick_series *a, const emlio_tick_series *b)
{
    const emlio_monitor_info *x = a->logger, *y = b->logger;
    bool near = llabs(a->offset - b->offset) < SAME_BOOT;
    if (x->boot && y->boot)
        return x->boot == y->boot && (x->node == y->node || near);
    return x == y || (x->node == y->node && near);
}

static size_t root_of(emlio_tick_series *tracks, size_t i)
{
    while (tracks[i].kernel != i)
        i = tracks[i].kernel = tracks[tracks[i].kernel].kernel;
    return i;
}

void emlio_find_kernels(emlio_log *log)
{
    emlio_tick_series *tracks = log->tracks;
    for (size_t i = 0; i < log->track_count; i++) {
        tracks[i].kernel = i;
        for (size_t j = 0; j < i; j++) {
            if (share_kernel(&tracks[i], &tracks[j])) {
                size_t a = root_of(tracks, i), b = root_of(tracks, j);
                tracks[EMLIO_MAX(a, b)].kernel = EMLIO_MIN(a, b);
            }
        }
    }
    for (size_t i = 0; i < log->track_count; i++) {
        tracks[i].kernel = root_of(tracks, i);
        const char *first = tracks[tracks[i].kernel].logger->node;
        if (first != tracks[i].logger->node)
            emlio_log_warn(log, "%s and %s are one machine, so sums over nodes count it once",
                           first, tracks[i].logger->node);
    }
}

static const char *gpus_of(const emlio_tick_series *track)
{
    return track->logger->bases[EMLIO_GPU].devices;
}

/* A monitor that does not list its GPUs is taken to see them all. */
static bool share_gpu(const emlio_tick_series *a, const emlio_tick_series *b)
{
    const char *ours = gpus_of(a), *theirs = gpus_of(b);
    bool shared = !*ours || !*theirs;
    for (size_t length; *ours && !shared; ours += length + strspn(ours + length, " ")) {
        length = strcspn(ours, " ");
        shared = length > 0 && memmem(theirs, strlen(theirs), ours, length) != NULL;
    }
    return shared;
}

/* Seeing more GPUs comes first. A measurement beats an estimate; then a baseline helps, and then
 * finer ticks. */
static bool is_better(const emlio_tick_series *a, const emlio_tick_series *b, int q)
{
    if (q == EMLIO_GPU && strlen(gpus_of(a)) != strlen(gpus_of(b)))
        return strlen(gpus_of(a)) > strlen(gpus_of(b));
    if (q < EMLIO_COMPONENTS) {
        if (a->kinds[q] != b->kinds[q])
            return a->kinds[q] > b->kinds[q];
        bool lacks = isnan(a->logger->bases[q].idle_watts);
        if (lacks != (bool)isnan(b->logger->bases[q].idle_watts))
            return !lacks;
    }
    if (a->logger->interval != b->logger->interval)
        return a->logger->interval < b->logger->interval;
    return a < b;
}

static bool extend(shifts *list, shift next)
{
    shift *last = list->count ? &list->items[list->count - 1] : NULL;
    if (!last || last->track != next.track || last->extra != next.extra ||
        last->uptime.end != next.uptime.start)
        return EMLIO_APPEND(list->items, list->count, next);
    last->uptime.end = next.uptime.end;
    return true;
}

static int compare_starts(const void *left, const void *right)
{
    const emlio_timespan *a = left, *b = right;
    return EMLIO_COMPARE(a->start, b->start);
}

/* Moves the offers that are believed to the front, and returns how many they are: the best and,
 * where a scheduler shows each rank only its own GPUs, the best for each of the others. */
static size_t pick(shift *running, size_t count, int q)
{
    size_t picked = 0;
    do {
        shift *best = NULL;
        for (shift *offer = running + picked; offer < running + count; offer++) {
            bool adds = true;
            for (size_t i = 0; i < picked; i++)
                adds = adds && !share_gpu(offer->track, running[i].track);
            if (adds && (!best || is_better(offer->track, best->track, q)))
                best = offer;
        }
        if (!best)
            break;
        shift displaced = running[picked];
        running[picked++] = *best;
        *best = displaced;
    } while (q == EMLIO_GPU);
    return picked;
}

/* Sweeps over the offers. Those that are running are kept at the front of their array. */
static bool choose(shifts *offers, int q, shifts *chosen)
{
    shift *all = offers->items;
    emlio_sort(all, offers->count, sizeof *all, compare_starts);
    int64_t now = 0;
    for (size_t next = 0, running = 0; next < offers->count || running > 0;) {
        if (running == 0)
            now = all[next].uptime.start;
        while (next < offers->count && all[next].uptime.start <= now)
            all[running++] = all[next++];
        size_t picked = pick(all, running, q);
        int64_t end = next < offers->count ? all[next].uptime.start : INT64_MAX;
        for (size_t i = 0; i < picked; i++)
            end = EMLIO_MIN(end, all[i].uptime.end);
        for (size_t i = 0; i < picked; i++)
            if (!extend(chosen, (shift){{now, end}, all[i].track, i > 0}))
                return false;
        now = end;
        for (size_t i = running; i-- > 0;)
            if (all[i].uptime.end <= now)
                all[i] = all[--running];
    }
    return true;
}

static bool plan_shifts(emlio_timeline *line, int q, const emlio_tick_series *tracks, size_t count)
{
    shifts offers = {0};
    bool ok = true;
    for (const emlio_tick_series *track = tracks; track < tracks + count; track++) {
        const emlio_tick_record *slices = track->slices.items;
        for (size_t i = 0; ok && track->kernel == line->kernel && i < track->slices.count; i++)
            if (!isnan(slices[i].amounts[q]))
                ok = extend(&offers, (shift){{slices[i].start, slices[i].end}, track, false});
    }
    ok = ok && choose(&offers, q, &line->of[q]);
    free(offers.items);
    return ok;
}

static bool add_clock(shifts *clocks, const emlio_tick_series *track)
{
    for (size_t i = 0; i < clocks->count; i++) {
        shift *clock = &clocks->items[i];
        if (llabs(clock->track->offset - track->offset) < SAME_CLOCK) {
            clock->uptime.start = EMLIO_MIN(clock->uptime.start, track->uptime.start);
            clock->uptime.end = EMLIO_MAX(clock->uptime.end, track->uptime.end);
            return true;
        }
    }
    shift clock = {track->uptime, track, false};
    return EMLIO_APPEND(clocks->items, clocks->count, clock);
}

static emlio_timeline *timeline_of(const emlio_node_group *site, const emlio_tick_series *track)
{
    for (size_t i = 0; i < site->count; i++)
        if (site->timelines[i].kernel == track->kernel)
            return &site->timelines[i];
    return NULL;
}

bool emlio_node_group_init(emlio_node_group *site, const char *name,
                           const emlio_tick_series *tracks, size_t count)
{
    *site = (emlio_node_group){.name = name};
    for (const emlio_tick_series *track = tracks; track < tracks + count; track++) {
        emlio_timeline *line = timeline_of(site, track), fresh = {.kernel = track->kernel};
        if (!line && EMLIO_APPEND(site->timelines, site->count, fresh))
            line = &site->timelines[site->count - 1];
        if (!line || !add_clock(&line->clocks, track))
            return false;
    }
    for (size_t i = 0; i < site->count; i++)
        for (size_t j = 0; j < EMLIO_COUNT(node_wide); j++)
            if (!plan_shifts(&site->timelines[i], node_wide[j], tracks, count))
                return false;
    return true;
}

void emlio_node_group_free(emlio_node_group *site)
{
    for (size_t i = 0; i < site->count; i++) {
        free(site->timelines[i].clocks.items);
        for (int q = 0; q < EMLIO_AMOUNTS; q++)
            free(site->timelines[i].of[q].items);
    }
    free(site->timelines);
}

static emlio_timespan overlap(emlio_timespan a, emlio_timespan b)
{
    return (emlio_timespan){EMLIO_MAX(a.start, b.start), EMLIO_MIN(a.end, b.end)};
}

static emlio_timespan to_uptime(emlio_timespan wall, const emlio_tick_series *clock)
{
    return (emlio_timespan){wall.start - clock->offset, wall.end - clock->offset};
}

/* Slices and shifts both begin with their start and end. */
static size_t first_ending_after(const void *items, size_t count, size_t size, int64_t time)
{
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        emlio_timespan range;
        memcpy(&range, (const char *)items + middle * size, sizeof range);
        if (range.end > time)
            count = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void add_shift(emlio_quantity_usage *portion, int q, const shift *from,
                      emlio_timespan uptime)
{
    const emlio_tick_series *track = from->track;
    const emlio_tick_record *slices = track->slices.items;
    size_t count = track->slices.count;
    size_t i = first_ending_after(slices, count, sizeof *slices, uptime.start);
    for (; i < count && slices[i].start < uptime.end; i++) {
        emlio_timespan part = overlap((emlio_timespan){slices[i].start, slices[i].end}, uptime);
        portion->amount += slices[i].amounts[q] * ((double)(part.end - part.start) /
                                                   (double)(slices[i].end - slices[i].start));
    }
    double seconds = emlio_seconds(uptime.end - uptime.start);
    portion->seconds += from->extra ? 0 : seconds;
    if (!portion->worst || (q < EMLIO_COMPONENTS && track->kinds[q] < portion->worst->kinds[q]))
        portion->worst = track;
    if (q < EMLIO_COMPONENTS) {
        portion->estimated_seconds +=
            track->kinds[q] == EMLIO_ESTIMATED && !from->extra ? seconds : 0;
        portion->idle_joules += track->logger->bases[q].idle_watts * seconds;
    }
}

static void price(const emlio_timeline *line, emlio_timespan uptime, emlio_usage *usage)
{
    for (int q = 0; q < EMLIO_AMOUNTS && uptime.start < uptime.end; q++) {
        const shift *all = line->of[q].items;
        size_t count = line->of[q].count;
        size_t i = first_ending_after(all, count, sizeof *all, uptime.start);
        for (; i < count && all[i].uptime.start < uptime.end; i++)
            add_shift(&usage->of[q], q, &all[i], overlap(all[i].uptime, uptime));
    }
}

void emlio_node_group_total(const emlio_node_group *site, emlio_usage *usage)
{
    for (size_t i = 0; i < site->count; i++)
        price(&site->timelines[i], (emlio_timespan){INT64_MIN, INT64_MAX}, usage);
}

void emlio_node_group_usage(const emlio_node_group *site, emlio_timespan wall, emlio_usage *usage)
{
    for (size_t i = 0; i < site->count; i++) {
        const emlio_timeline *line = &site->timelines[i];
        for (size_t j = 0; j < line->clocks.count; j++) {
            const shift *clock = &line->clocks.items[j];
            price(line, overlap(to_uptime(wall, clock->track), clock->uptime), usage);
        }
    }
}

void emlio_node_group_series_usage(const emlio_node_group *site, const emlio_tick_series *track,
                                   emlio_usage *usage)
{
    const emlio_timeline *line = timeline_of(site, track);
    if (line)
        price(line, track->uptime, usage);
}

/* On its own kernel a stint's place is exact. Elsewhere it is told by the setting of the wall clock
 * that held for most of it. Empty if the timeline has none of that time. */
static emlio_timespan locate(const emlio_timeline *line, const emlio_logged_interval *stint)
{
    if (stint->clock && stint->clock->kernel == line->kernel)
        return to_uptime(stint->wall, stint->clock);
    emlio_timespan best = {0, 0};
    int64_t longest = 0;
    for (size_t i = 0; i < line->clocks.count; i++) {
        const shift *clock = &line->clocks.items[i];
        emlio_timespan uptime = to_uptime(stint->wall, clock->track);
        emlio_timespan shared = overlap(uptime, clock->uptime);
        if (shared.end - shared.start > longest) {
            longest = shared.end - shared.start;
            best = uptime;
        }
    }
    return best;
}

bool emlio_node_group_period_usage(const emlio_node_group *site, const emlio_period *period,
                                   emlio_usage *usage)
{
    emlio_timespan *places = calloc(period->count, sizeof *places);
    if (!places)
        return false;
    for (size_t i = 0; i < site->count; i++) {
        for (size_t j = 0; j < period->count; j++)
            places[j] = locate(&site->timelines[i], &period->stints[j]);
        emlio_sort(places, period->count, sizeof *places, compare_starts);
        int64_t reached = INT64_MIN;
        for (size_t j = 0; j < period->count; j++) {
            price(&site->timelines[i], overlap(places[j], (emlio_timespan){reached, INT64_MAX}),
                  usage);
            reached = EMLIO_MAX(reached, places[j].end);
        }
    }
    free(places);
    return true;
}

int64_t emlio_node_group_clock_step(const emlio_node_group *site)
{
    int64_t farthest = 0;
    for (size_t i = 0; i < site->count; i++) {
        const shifts *clocks = &site->timelines[i].clocks;
        for (size_t j = 1; j < clocks->count; j++) {
            int64_t step = llabs(clocks->items[j].track->offset - clocks->items[0].track->offset);
            farthest = EMLIO_MAX(farthest, step);
        }
    }
    return farthest;
}
