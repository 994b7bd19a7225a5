#include "report/periods.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"

/* Ranks that nothing holds in step may pass through a short epoch one after the other. */
#define RANK_SLACK (10 * EMLIO_SECOND)

typedef struct stints {
    emlio_logged_interval *items;
    size_t count;
} stints;

static const emlio_tick_series *clock_of(const emlio_monitor_info *logger, uint32_t steps)
{
    for (size_t i = logger->track_count; i-- > 0;)
        if (logger->tracks[i].steps == steps)
            return &logger->tracks[i];
    return NULL;
}

static uint64_t count_samples(const emlio_event_series *lane, emlio_timespan wall)
{
    uint64_t samples = 0;
    for (int kind = 0; kind < EMLIO_BATCH_KINDS; kind++) {
        const emlio_batch_record *batches = lane->batches[kind].items;
        for (size_t i = 0; i < lane->batches[kind].count; i++)
            if (batches[i].stamp.time >= wall.start && batches[i].stamp.time <= wall.end)
                samples += batches[i].stamp.detail;
    }
    return samples;
}

static bool add_stint(stints *found, const emlio_log *log, const emlio_event_series *lane,
                      const emlio_event_record *note, emlio_timespan wall)
{
    if (wall.end <= log->range.start || wall.start >= log->range.end || wall.end < wall.start)
        return true;
    emlio_logged_interval stint = {
        lane,
        clock_of(lane->logger, note->stamp.steps),
        {EMLIO_MAX(wall.start, log->range.start), EMLIO_MIN(wall.end, log->range.end)},
        .began = wall.start,
        .epoch = note->epoch,
        .whole = note->stamp.detail != EMLIO_EPOCH_START && wall.start >= log->range.start &&
                 wall.end <= log->range.end};
    stint.samples =
        stint.whole ? (uint64_t)EMLIO_MAX(note->samples, 0) : count_samples(lane, stint.wall);
    return EMLIO_APPEND(found->items, found->count, stint);
}

/* Its length is by the monotonic clock, so this holds even if the wall clock stepped within it. */
static emlio_timespan before(const emlio_event_record *end)
{
    return (emlio_timespan){end->stamp.time - llround(end->seconds * 1e9), end->stamp.time};
}

/* An epoch with no end lasted until the next began, or for as long as its monitor did. */
static bool add_unended(stints *found, const emlio_log *log, const emlio_event_series *lane,
                        size_t place)
{
    const emlio_event_record *notes = lane->notes.items, *start = &notes[place];
    const emlio_monitor_info *logger = lane->logger;
    emlio_timespan wall = {start->stamp.time, 0};
    if (logger->track_count > 0) {
        const emlio_tick_series *last = &logger->tracks[logger->track_count - 1];
        const emlio_tick_series *clock = clock_of(logger, start->stamp.steps);
        wall.end = last->uptime.end + (clock ? clock : last)->offset;
    }
    while (++place < lane->notes.count && notes[place].stamp.detail != EMLIO_EPOCH_START)
        continue;
    if (place < lane->notes.count)
        wall.end = notes[place].stamp.time;
    return add_stint(found, log, lane, start, wall);
}

/* Two loaders of one source share a lane, so several epochs may be open at once. */
static bool add_epochs(stints *found, const emlio_log *log, const emlio_event_series *lane)
{
    const emlio_event_record *notes = lane->notes.items;
    size_t *open = calloc(lane->notes.count + 1, sizeof *open), open_count = 0;
    bool ok = open != NULL;
    for (size_t i = 0; ok && i < lane->notes.count; i++) {
        if (notes[i].stamp.detail == EMLIO_EPOCH_START)
            open[open_count++] = i;
        if (notes[i].stamp.detail != EMLIO_EPOCH_END)
            continue;
        ok = add_stint(found, log, lane, &notes[i], before(&notes[i]));
        size_t past = open_count;
        while (past > 0 && notes[open[past - 1]].epoch != notes[i].epoch)
            past--;
        if (past > 0)
            memmove(&open[past - 1], &open[past], (open_count-- - past) * sizeof *open);
    }
    for (size_t i = 0; ok && i < open_count; i++)
        ok = add_unended(found, log, lane, open[i]);
    free(open);
    return ok;
}

/* In push mode the label is an endpoint, and every rank has its own. */
static int compare_subjects(const emlio_logged_interval *a, const emlio_logged_interval *b)
{
    const char *role = a->lane->role;
    int order = strcmp(role, b->lane->role);
    if (order == 0 && strcmp(role, "push") != 0 && strcmp(role, "receiver") != 0)
        order = strcmp(a->lane->label, b->lane->label);
    return order ? order : EMLIO_COMPARE(a->epoch, b->epoch);
}

static int compare_stints(const void *left, const void *right)
{
    const emlio_logged_interval *a = left, *b = right;
    int order = compare_subjects(a, b);
    order = order ? order : EMLIO_COMPARE(a->began, b->began);
    return order ? order : EMLIO_COMPARE(a->lane, b->lane);
}

static int compare_periods(const void *left, const void *right)
{
    const emlio_period *a = left, *b = right;
    int order = EMLIO_COMPARE(a->stints->began, b->stints->began);
    return order ? order : compare_stints(a->stints, b->stints);
}

/* A job has each rank once, but several senders may feed one. */
static bool has_rank_of(const emlio_period *period, const emlio_event_series *lane)
{
    bool sends = strcmp(lane->role, "push") == 0;
    for (size_t i = 0; i < period->count; i++) {
        const emlio_event_series *other = period->stints[i].lane;
        if (other->rank == lane->rank && (!sends || other->logger == lane->logger))
            return true;
    }
    return false;
}

/* Of the periods from `first` on, the one that the stint belongs to, or `count`. */
static size_t epoch_for(const emlio_periods *epochs, size_t first,
                        const emlio_logged_interval *stint)
{
    size_t near = epochs->count;
    for (size_t i = first; i < epochs->count; i++) {
        int64_t gap = stint->wall.start - epochs->items[i].wall.end;
        if (gap > RANK_SLACK || has_rank_of(&epochs->items[i], stint->lane))
            continue;
        if (gap < 0)
            return i;
        near = EMLIO_MIN(near, i);
    }
    return near;
}

static bool join(emlio_periods *periods, size_t place, emlio_logged_interval stint)
{
    emlio_period fresh = {.wall = stint.wall};
    if (place == periods->count && !EMLIO_APPEND(periods->items, periods->count, fresh))
        return false;
    emlio_period *period = &periods->items[place];
    period->wall.end = EMLIO_MAX(period->wall.end, stint.wall.end);
    return EMLIO_APPEND(period->stints, period->count, stint);
}

/* Frees `found`. */
static bool unite(stints *found, bool ok, bool by_rank, emlio_periods *periods)
{
    emlio_sort(found->items, found->count, sizeof *found->items, compare_stints);
    for (size_t i = 0, first = 0; ok && i < found->count; i++) {
        const emlio_logged_interval *stint = &found->items[i];
        if (i > 0 && compare_subjects(stint - 1, stint) != 0)
            first = periods->count;
        while (by_rank && first < periods->count &&
               stint->wall.start - periods->items[first].wall.end > RANK_SLACK)
            first++;
        ok = join(periods, by_rank ? epoch_for(periods, first, stint) : first, *stint);
    }
    free(found->items);
    if (!ok)
        return false;
    emlio_sort(periods->items, periods->count, sizeof *periods->items, compare_periods);
    for (size_t i = 0; i < periods->count; i++) {
        emlio_period *period = &periods->items[i];
        period->leader = period->stints;
        for (size_t j = 1; j < period->count; j++)
            if (period->stints[j].lane->rank < period->leader->lane->rank)
                period->leader = &period->stints[j];
    }
    return true;
}

bool emlio_find_epochs(const emlio_log *log, emlio_periods *epochs)
{
    stints found = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < log->lane_count; i++)
        ok = add_epochs(&found, log, &log->lanes[i]);
    return unite(&found, ok, true, epochs);
}

bool emlio_find_windows(const emlio_log *log, emlio_periods *windows)
{
    stints found = {0};
    bool ok = true;
    for (size_t i = 0; i < log->lane_count; i++) {
        const emlio_event_series *lane = &log->lanes[i];
        const emlio_event_record *notes = lane->notes.items;
        for (size_t j = 0; ok && j < lane->notes.count; j++)
            if (notes[j].stamp.detail == EMLIO_WINDOW_END)
                ok = add_stint(&found, log, lane, &notes[j], before(&notes[j]));
    }
    return unite(&found, ok, false, windows);
}

void emlio_periods_free(emlio_periods *periods)
{
    for (size_t i = 0; i < periods->count; i++)
        free(periods->items[i].stints);
    free(periods->items);
}

double emlio_period_seconds(const emlio_period *period)
{
    int64_t length = 0, reached = 0;
    for (size_t i = 0; i < period->count; i++) {
        emlio_timespan wall = period->stints[i].wall;
        length += EMLIO_MAX(wall.end - EMLIO_MAX(wall.start, reached), 0);
        reached = EMLIO_MAX(reached, wall.end);
    }
    return emlio_seconds(length);
}
