/* A timeline runs on one kernel's uptime, which no step of the wall clock disturbs. For each amount
 * it is a list of stretches, in each of which one tick series has the best figures. Ticks stay
 * where they are, and a usage adds up the parts of them that lie within the stretches. */
#include "report/model.h"

#include "base/clock.h"
#include "base/util.h"

/* Monitors of one kernel read its wall clock's offset to within the first. Two boots, or two
 * copies of one virtual machine, differ by more than the second. */
#define SAME_CLOCK (5 * EMLIO_MS)
#define SAME_BOOT EMLIO_SECOND

typedef struct stretch {
    emlio_timespan uptime;
    const emlio_tick_series *series;
    bool extra; /* it runs beside another, for GPUs which that one cannot see */
} stretch;

typedef EMLIO_VEC(stretch) stretch_list;

struct emlio_timeline {
    size_t kernel;
    stretch_list clocks; /* one for each setting of the wall clock */
    stretch_list of[EMLIO_AMOUNTS];
};

static const int node_wide[] = {EMLIO_CPU, EMLIO_DRAM, EMLIO_GPU, EMLIO_NODE_SECONDS,
                                EMLIO_INTERPOLATED};

static bool share_kernel(const emlio_tick_series *a, const emlio_tick_series *b)
{
    const emlio_monitor_info *x = a->monitor, *y = b->monitor;
    bool near = llabs(a->offset - b->offset) < SAME_BOOT;
    if (x->boot && y->boot)
        return x->boot == y->boot && (x->node == y->node || near);
    return x == y || (x->node == y->node && near);
}

static size_t root_of(emlio_tick_series *all, size_t i)
{
    while (all[i].kernel != i)
        i = all[i].kernel = all[all[i].kernel].kernel;
    return i;
}

void emlio_find_kernels(emlio_log *log)
{
    emlio_tick_series *all = log->ticks.items;
    for (size_t i = 0; i < log->ticks.count; i++) {
        all[i].kernel = i;
        for (size_t j = 0; j < i; j++) {
            if (share_kernel(&all[i], &all[j])) {
                size_t a = root_of(all, i), b = root_of(all, j);
                all[EMLIO_MAX(a, b)].kernel = EMLIO_MIN(a, b);
            }
        }
    }
    for (size_t i = 0; i < log->ticks.count; i++) {
        all[i].kernel = root_of(all, i);
        const char *first = all[all[i].kernel].monitor->node;
        if (first != all[i].monitor->node)
            emlio_log_warn(log, "%s and %s are one machine, so sums over nodes count it once",
                           first, all[i].monitor->node);
    }
}

static const char *gpus_of(const emlio_tick_series *series)
{
    return series->monitor->provs[EMLIO_GPU].devices;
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
        bool lacks = isnan(a->monitor->provs[q].idle_watts);
        if (lacks != (bool)isnan(b->monitor->provs[q].idle_watts))
            return !lacks;
    }
    if (a->monitor->interval != b->monitor->interval)
        return a->monitor->interval < b->monitor->interval;
    return a < b;
}

static bool extend(stretch_list *list, stretch next)
{
    if (list->count == 0)
        return EMLIO_VEC_PUSH(list, next);
    stretch *last = &list->items[list->count - 1];
    if (last->series != next.series || last->extra != next.extra ||
        last->uptime.end != next.uptime.start)
        return EMLIO_VEC_PUSH(list, next);
    last->uptime.end = next.uptime.end;
    return true;
}

static int compare_starts(const void *left, const void *right)
{
    const emlio_timespan *a = left, *b = right;
    return EMLIO_COMPARE(a->start, b->start);
}

/* Moves the candidates that are believed to the front, and returns how many they are: the best and,
 * where a scheduler shows each rank only its own GPUs, the best for each of the others. */
static size_t pick(stretch *running, size_t count, int q)
{
    size_t picked = 0;
    do {
        stretch *best = NULL;
        for (stretch *candidate = running + picked; candidate < running + count; candidate++) {
            bool adds = true;
            for (size_t i = 0; i < picked; i++)
                adds = adds && !share_gpu(candidate->series, running[i].series);
            if (adds && (!best || is_better(candidate->series, best->series, q)))
                best = candidate;
        }
        if (!best)
            break;
        stretch displaced = running[picked];
        running[picked++] = *best;
        *best = displaced;
    } while (q == EMLIO_GPU);
    return picked;
}

/* Sweeps over the candidates. Those that are running are kept at the front of their array. */
static bool choose(stretch_list *candidates, int q, stretch_list *chosen)
{
    stretch *all = candidates->items;
    EMLIO_VEC_SORT(candidates, compare_starts);
    int64_t now = 0;
    for (size_t next = 0, running = 0; next < candidates->count || running > 0;) {
        if (running == 0)
            now = all[next].uptime.start;
        while (next < candidates->count && all[next].uptime.start <= now)
            all[running++] = all[next++];
        size_t picked = pick(all, running, q);
        int64_t end = next < candidates->count ? all[next].uptime.start : INT64_MAX;
        for (size_t i = 0; i < picked; i++)
            end = EMLIO_MIN(end, all[i].uptime.end);
        for (size_t i = 0; i < picked; i++)
            if (!extend(chosen, (stretch){{now, end}, all[i].series, i > 0}))
                return false;
        now = end;
        for (size_t i = running; i-- > 0;)
            if (all[i].uptime.end <= now)
                all[i] = all[--running];
    }
    return true;
}

static bool choose_stretches(emlio_timeline *line, int q, const emlio_tick_series *all,
                             size_t count)
{
    stretch_list candidates = {0};
    bool ok = true;
    for (const emlio_tick_series *series = all; series < all + count; series++) {
        const emlio_tick_record *ticks = series->ticks.items;
        for (size_t i = 0; ok && series->kernel == line->kernel && i < series->ticks.count; i++)
            if (!isnan(ticks[i].amounts[q]))
                ok = extend(&candidates, (stretch){{ticks[i].start, ticks[i].end}, series, false});
    }
    ok = ok && choose(&candidates, q, &line->of[q]);
    free(candidates.items);
    return ok;
}

static bool add_clock(stretch_list *clocks, const emlio_tick_series *series)
{
    EMLIO_VEC_EACH (clock, clocks) {
        if (llabs(clock->series->offset - series->offset) < SAME_CLOCK) {
            clock->uptime.start = EMLIO_MIN(clock->uptime.start, series->uptime.start);
            clock->uptime.end = EMLIO_MAX(clock->uptime.end, series->uptime.end);
            return true;
        }
    }
    return EMLIO_VEC_PUSH(clocks, (stretch){series->uptime, series, false});
}

static emlio_timeline *timeline_of(const emlio_node_group *group, const emlio_tick_series *series)
{
    EMLIO_VEC_EACH (line, &group->timelines)
        if (line->kernel == series->kernel)
            return line;
    return NULL;
}

bool emlio_node_group_init(emlio_node_group *group, const char *name, const emlio_tick_series *all,
                           size_t count)
{
    *group = (emlio_node_group){.name = name};
    for (const emlio_tick_series *series = all; series < all + count; series++) {
        emlio_timeline *line = timeline_of(group, series), fresh = {.kernel = series->kernel};
        if (!line && EMLIO_VEC_PUSH(&group->timelines, fresh))
            line = &group->timelines.items[group->timelines.count - 1];
        if (!line || !add_clock(&line->clocks, series))
            return false;
    }
    EMLIO_VEC_EACH (line, &group->timelines)
        for (size_t j = 0; j < EMLIO_COUNT(node_wide); j++)
            if (!choose_stretches(line, node_wide[j], all, count))
                return false;
    return true;
}

void emlio_node_group_free(emlio_node_group *group)
{
    EMLIO_VEC_EACH (line, &group->timelines) {
        free(line->clocks.items);
        for (int q = 0; q < EMLIO_AMOUNTS; q++)
            free(line->of[q].items);
    }
    free(group->timelines.items);
}

static emlio_timespan overlap(emlio_timespan a, emlio_timespan b)
{
    return (emlio_timespan){EMLIO_MAX(a.start, b.start), EMLIO_MIN(a.end, b.end)};
}

static emlio_timespan to_uptime(emlio_timespan wall, const emlio_tick_series *clock)
{
    return (emlio_timespan){wall.start - clock->offset, wall.end - clock->offset};
}

/* Ticks and stretches both begin with their start and end. */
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

static void add_stretch(emlio_quantity_usage *used, int q, const stretch *from,
                        emlio_timespan uptime)
{
    const emlio_tick_series *series = from->series;
    const emlio_tick_record *ticks = series->ticks.items;
    size_t count = series->ticks.count;
    size_t i = first_ending_after(ticks, count, sizeof *ticks, uptime.start);
    for (; i < count && ticks[i].start < uptime.end; i++) {
        emlio_timespan part = overlap((emlio_timespan){ticks[i].start, ticks[i].end}, uptime);
        used->amount += ticks[i].amounts[q] *
                        ((double)(part.end - part.start) / (double)(ticks[i].end - ticks[i].start));
    }
    double seconds = emlio_seconds(uptime.end - uptime.start);
    used->seconds += from->extra ? 0 : seconds;
    if (!used->worst || (q < EMLIO_COMPONENTS && series->kinds[q] < used->worst->kinds[q]))
        used->worst = series;
    if (q < EMLIO_COMPONENTS) {
        used->estimated_seconds +=
            series->kinds[q] == EMLIO_ESTIMATED && !from->extra ? seconds : 0;
        used->idle_joules += series->monitor->provs[q].idle_watts * seconds;
    }
}

static void add_usage(const emlio_timeline *line, emlio_timespan uptime, emlio_usage *usage)
{
    for (int q = 0; q < EMLIO_AMOUNTS && uptime.start < uptime.end; q++) {
        const stretch *all = line->of[q].items;
        size_t count = line->of[q].count;
        size_t i = first_ending_after(all, count, sizeof *all, uptime.start);
        for (; i < count && all[i].uptime.start < uptime.end; i++)
            add_stretch(&usage->of[q], q, &all[i], overlap(all[i].uptime, uptime));
    }
}

void emlio_usage_in_all(const emlio_node_group *group, emlio_usage *usage)
{
    EMLIO_VEC_EACH (line, &group->timelines)
        add_usage(line, (emlio_timespan){INT64_MIN, INT64_MAX}, usage);
}

void emlio_usage_between(const emlio_node_group *group, emlio_timespan wall, emlio_usage *usage)
{
    EMLIO_VEC_EACH (line, &group->timelines)
        EMLIO_VEC_EACH (clock, &line->clocks)
            add_usage(line, overlap(to_uptime(wall, clock->series), clock->uptime), usage);
}

void emlio_usage_of_series(const emlio_node_group *group, const emlio_tick_series *series,
                           emlio_usage *usage)
{
    const emlio_timeline *line = timeline_of(group, series);
    if (line)
        add_usage(line, series->uptime, usage);
}

/* On its own kernel an interval's place is exact. Elsewhere it is told by the setting of the wall
 * clock that held for most of it. Empty if the timeline has none of that time. */
static emlio_timespan locate(const emlio_timeline *line, const emlio_interval_record *interval)
{
    if (interval->clock && interval->clock->kernel == line->kernel)
        return to_uptime(interval->wall, interval->clock);
    emlio_timespan best = {0, 0};
    int64_t longest = 0;
    EMLIO_VEC_EACH (clock, &line->clocks) {
        emlio_timespan uptime = to_uptime(interval->wall, clock->series);
        emlio_timespan shared = overlap(uptime, clock->uptime);
        if (shared.end - shared.start > longest) {
            longest = shared.end - shared.start;
            best = uptime;
        }
    }
    return best;
}

bool emlio_usage_of_period(const emlio_node_group *group, const emlio_period *period,
                           emlio_usage *usage)
{
    emlio_timespan *places = calloc(period->intervals.count, sizeof *places);
    if (!places)
        return false;
    EMLIO_VEC_EACH (line, &group->timelines) {
        for (size_t j = 0; j < period->intervals.count; j++)
            places[j] = locate(line, &period->intervals.items[j]);
        emlio_sort(places, period->intervals.count, sizeof *places, compare_starts);
        int64_t reached = INT64_MIN;
        for (size_t j = 0; j < period->intervals.count; j++) {
            add_usage(line, overlap(places[j], (emlio_timespan){reached, INT64_MAX}), usage);
            reached = EMLIO_MAX(reached, places[j].end);
        }
    }
    free(places);
    return true;
}

int64_t emlio_node_group_clock_step(const emlio_node_group *group)
{
    int64_t farthest = 0;
    EMLIO_VEC_EACH (line, &group->timelines) {
        EMLIO_VEC_EACH (clock, &line->clocks) {
            int64_t step = llabs(clock->series->offset - line->clocks.items->series->offset);
            farthest = EMLIO_MAX(farthest, step);
        }
    }
    return farthest;
}
