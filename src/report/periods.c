/* Finds the epochs and the named windows among a log's events. */
#include "report/model.h"

#include "base/clock.h"
#include "base/util.h"

/* Ranks that nothing holds in step may pass through a short epoch one after the other. */
#define RANK_SLACK (10 * EMLIO_SECOND)

static const emlio_tick_series *clock_of(const emlio_monitor_info *monitor, uint32_t steps)
{
    for (size_t i = monitor->series_count; i-- > 0;)
        if (monitor->series[i].steps == steps)
            return &monitor->series[i];
    return NULL;
}

static uint64_t count_samples(const emlio_event_series *events, emlio_timespan wall)
{
    uint64_t samples = 0;
    for (int kind = 0; kind < EMLIO_BATCH_KINDS; kind++) {
        const emlio_batch_record *batches = events->batches[kind].items;
        for (size_t i = 0; i < events->batches[kind].count; i++)
            if (batches[i].stamp.time >= wall.start && batches[i].stamp.time <= wall.end)
                samples += batches[i].stamp.detail;
    }
    return samples;
}

static void add_interval(emlio_intervals *found, const emlio_log *log,
                         const emlio_event_series *events, const emlio_event_record *record,
                         emlio_timespan wall)
{
    if (wall.end <= log->range.start || wall.start >= log->range.end || wall.end < wall.start)
        return;
    emlio_interval_record interval = {
        .events = events,
        .clock = clock_of(events->monitor, record->stamp.steps),
        .wall = {EMLIO_MAX(wall.start, log->range.start), EMLIO_MIN(wall.end, log->range.end)},
        .began = wall.start,
        .epoch = record->epoch,
        .whole = record->stamp.detail != EMLIO_EPOCH_START && wall.start >= log->range.start &&
                 wall.end <= log->range.end};
    interval.samples = interval.whole ? (uint64_t)EMLIO_MAX(record->samples, 0)
                                      : count_samples(events, interval.wall);
    EMLIO_VEC_PUSH(found, interval);
}

/* Its length is by the monotonic clock, so this holds even if the wall clock stepped within it. */
static emlio_timespan before(const emlio_event_record *end)
{
    return (emlio_timespan){end->stamp.time - llround(end->seconds * 1e9), end->stamp.time};
}

/* An epoch with no end lasted until the next began, or for as long as its monitor did. */
static void add_unended(emlio_intervals *found, const emlio_log *log,
                        const emlio_event_series *events, size_t place)
{
    const emlio_event_record *records = events->records.items, *start = &records[place];
    const emlio_monitor_info *monitor = events->monitor;
    emlio_timespan wall = {start->stamp.time, 0};
    if (monitor->series_count > 0) {
        const emlio_tick_series *last = &monitor->series[monitor->series_count - 1];
        const emlio_tick_series *clock = clock_of(monitor, start->stamp.steps);
        wall.end = last->uptime.end + (clock ? clock : last)->offset;
    }
    while (++place < events->records.count && records[place].stamp.detail != EMLIO_EPOCH_START)
        continue;
    if (place < events->records.count)
        wall.end = records[place].stamp.time;
    add_interval(found, log, events, start, wall);
}

/* Two loaders of one source share an event series, so several epochs may be open at once. */
static void add_epochs(emlio_intervals *found, const emlio_log *log,
                       const emlio_event_series *events)
{
    const emlio_event_record *records = events->records.items;
    size_t *open = calloc(events->records.count + 1, sizeof *open), open_count = 0;
    found->failed |= !open;
    for (size_t i = 0; open && i < events->records.count; i++) {
        if (records[i].stamp.detail == EMLIO_EPOCH_START)
            open[open_count++] = i;
        if (records[i].stamp.detail != EMLIO_EPOCH_END)
            continue;
        add_interval(found, log, events, &records[i], before(&records[i]));
        size_t past = open_count;
        while (past > 0 && records[open[past - 1]].epoch != records[i].epoch)
            past--;
        if (past > 0)
            memmove(&open[past - 1], &open[past], (open_count-- - past) * sizeof *open);
    }
    for (size_t i = 0; i < open_count; i++)
        add_unended(found, log, events, open[i]);
    free(open);
}

/* In push mode the label is an endpoint, and every rank has its own. */
static int compare_subjects(const emlio_interval_record *a, const emlio_interval_record *b)
{
    const char *role = a->events->role;
    int order = strcmp(role, b->events->role);
    if (order == 0 && strcmp(role, "push") != 0 && strcmp(role, "receiver") != 0)
        order = strcmp(a->events->label, b->events->label);
    return order ? order : EMLIO_COMPARE(a->epoch, b->epoch);
}

static int compare_intervals(const void *left, const void *right)
{
    const emlio_interval_record *a = left, *b = right;
    int order = compare_subjects(a, b);
    order = order ? order : EMLIO_COMPARE(a->began, b->began);
    return order ? order : EMLIO_COMPARE(a->events, b->events);
}

static int compare_periods(const void *left, const void *right)
{
    const emlio_period *a = left, *b = right;
    int order = EMLIO_COMPARE(a->intervals.items->began, b->intervals.items->began);
    return order ? order : compare_intervals(a->intervals.items, b->intervals.items);
}

/* A job has each rank once, but several senders may feed one. */
static bool has_rank_of(const emlio_period *period, const emlio_event_series *events)
{
    bool sends = strcmp(events->role, "push") == 0;
    EMLIO_VEC_EACH (interval, &period->intervals) {
        const emlio_event_series *other = interval->events;
        if (other->rank == events->rank && (!sends || other->monitor == events->monitor))
            return true;
    }
    return false;
}

/* Of the periods from `first` on, the one that the interval belongs to, or `count`. */
static size_t epoch_for(const emlio_periods *epochs, size_t first,
                        const emlio_interval_record *interval)
{
    size_t near = epochs->count;
    for (size_t i = first; i < epochs->count; i++) {
        int64_t gap = interval->wall.start - epochs->items[i].wall.end;
        if (gap > RANK_SLACK || has_rank_of(&epochs->items[i], interval->events))
            continue;
        if (gap < 0)
            return i;
        near = EMLIO_MIN(near, i);
    }
    return near;
}

static bool join(emlio_periods *periods, size_t place, emlio_interval_record interval)
{
    emlio_period fresh = {.wall = interval.wall};
    if (place == periods->count && !EMLIO_VEC_PUSH(periods, fresh))
        return false;
    emlio_period *period = &periods->items[place];
    period->wall.end = EMLIO_MAX(period->wall.end, interval.wall.end);
    return EMLIO_VEC_PUSH(&period->intervals, interval);
}

/* Frees `found`. */
static bool group_into_periods(emlio_intervals *found, bool by_rank, emlio_periods *periods)
{
    bool ok = !found->failed;
    EMLIO_VEC_SORT(found, compare_intervals);
    for (size_t i = 0, first = 0; ok && i < found->count; i++) {
        const emlio_interval_record *interval = &found->items[i];
        if (i > 0 && compare_subjects(interval - 1, interval) != 0)
            first = periods->count;
        while (by_rank && first < periods->count &&
               interval->wall.start - periods->items[first].wall.end > RANK_SLACK)
            first++;
        ok = join(periods, by_rank ? epoch_for(periods, first, interval) : first, *interval);
    }
    free(found->items);
    if (!ok)
        return false;
    EMLIO_VEC_SORT(periods, compare_periods);
    EMLIO_VEC_EACH (period, periods) {
        period->leader = period->intervals.items;
        EMLIO_VEC_EACH (interval, &period->intervals)
            if (interval->events->rank < period->leader->events->rank)
                period->leader = interval;
    }
    return true;
}

bool emlio_find_epochs(const emlio_log *log, emlio_periods *epochs)
{
    emlio_intervals found = {0};
    EMLIO_VEC_EACH (events, &log->events)
        add_epochs(&found, log, events);
    return group_into_periods(&found, true, epochs);
}

bool emlio_find_windows(const emlio_log *log, emlio_periods *windows)
{
    emlio_intervals found = {0};
    EMLIO_VEC_EACH (events, &log->events) {
        const emlio_event_record *records = events->records.items;
        for (size_t j = 0; j < events->records.count; j++)
            if (records[j].stamp.detail == EMLIO_WINDOW_END)
                add_interval(&found, log, events, &records[j], before(&records[j]));
    }
    return group_into_periods(&found, false, windows);
}

void emlio_periods_free(emlio_periods *periods)
{
    EMLIO_VEC_EACH (period, periods)
        free(period->intervals.items);
    free(periods->items);
}

double emlio_period_seconds(const emlio_period *period)
{
    int64_t length = 0, reached = 0;
    EMLIO_VEC_EACH (interval, &period->intervals) {
        emlio_timespan wall = interval->wall;
        length += EMLIO_MAX(wall.end - EMLIO_MAX(wall.start, reached), 0);
        reached = EMLIO_MAX(reached, wall.end);
    }
    return emlio_seconds(length);
}
