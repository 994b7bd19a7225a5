#include "energy/accumulator.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"

/* Ticks wait this long for a sampler that has stalled, and then go out without it. */
#define MAX_WAIT (60 * EMLIO_SECOND)
enum {
    READINGS = 640
};

typedef struct reading_series {
    emlio_energy_reading before; /* the latest reading that the ticks have passed */
    double emitted[EMLIO_QUANTITIES];
    bool missing[EMLIO_QUANTITIES]; /* it was known, and is missing from the latest tick */
    size_t first, count;
    emlio_energy_reading ring[READINGS];
} reading_series;

struct emlio_accumulator {
    int64_t interval, wall_offset;
    int64_t reached, latest; /* by the ticks, and by any reading */
    size_t count;
    reading_series series[];
};

emlio_accumulator *emlio_accumulator_new(size_t samplers, int64_t interval, int64_t start,
                                         int64_t wall_offset)
{
    emlio_accumulator *a = calloc(1, sizeof *a + samplers * sizeof(reading_series));
    if (!a)
        return NULL;
    *a = (emlio_accumulator){.interval = interval,
                             .wall_offset = wall_offset,
                             .reached = start,
                             .latest = start,
                             .count = samplers};
    for (size_t i = 0; i < samplers; i++)
        a->series[i].before.at = start;
    return a;
}

void emlio_accumulator_realign(emlio_accumulator *a, int64_t wall_offset)
{
    a->wall_offset = wall_offset;
}

int64_t emlio_accumulator_due(const emlio_accumulator *a, int64_t now)
{
    int64_t into = (now + a->wall_offset) % a->interval;
    return now + (into < 0 ? -into : a->interval - into);
}

static emlio_energy_reading *reading_at(reading_series *t, size_t place)
{
    return &t->ring[(t->first + place) % READINGS];
}

/* When the ring is full the newest reading is replaced. That costs detail, but no energy. */
void emlio_accumulator_add(emlio_accumulator *a, size_t sampler,
                           const emlio_energy_reading *reading)
{
    reading_series *t = &a->series[sampler];
    t->count += t->count < READINGS;
    *reading_at(t, t->count - 1) = *reading;
    a->latest = EMLIO_MAX(a->latest, reading->at);
}

static bool has_reached(reading_series *t, int64_t time)
{
    return t->count > 0 && reading_at(t, t->count - 1)->at >= time;
}

/* Moves the series on to `end`. Returns the first reading from there on, or NULL. */
static const emlio_energy_reading *pass(reading_series *t, int64_t end)
{
    for (; t->count > 0 && reading_at(t, 0)->at < end; t->count--, t->first++)
        t->before = *reading_at(t, 0);
    return t->count > 0 ? reading_at(t, 0) : NULL;
}

static void emit(reading_series *t, int quantity, double total, emlio_tick *tick)
{
    bool missing = isnan(total) && t->emitted[quantity] > 0;
    tick->interpolated |= missing || t->missing[quantity];
    t->missing[quantity] = missing;
    if (isnan(total))
        return;
    tick->totals.amounts[quantity] = fmax(total - t->emitted[quantity], 0);
    t->emitted[quantity] = fmax(total, t->emitted[quantity]);
}

static void fill(const emlio_accumulator *a, reading_series *t, int64_t start, emlio_tick *tick)
{
    const emlio_energy_reading *after = pass(t, tick->end), *before = &t->before;
    if (after) {
        /* From where the ticks left off, in case some went out without this sampler. */
        bool behind = before->at < start;
        int64_t from = behind ? start : before->at;
        double part = (double)(tick->end - from) / (double)(after->at - from);
        for (int q = 0; q < EMLIO_QUANTITIES; q++) {
            double base = behind || isnan(before->amounts[q]) ? t->emitted[q] : before->amounts[q];
            emit(t, q, base + (after->amounts[q] - base) * part, tick);
        }
    } else if (before->at > start) {
        for (int q = 0; q < EMLIO_QUANTITIES; q++)
            emit(t, q, before->amounts[q], tick);
    }
    int64_t distance = after ? after->at - tick->end : tick->end - before->at;
    tick->interpolated |= distance > a->interval / 2;
}

bool emlio_accumulator_next(emlio_accumulator *a, bool last, emlio_tick *tick)
{
    int64_t start = a->reached, end = emlio_accumulator_due(a, start);
    if (last)
        end = EMLIO_MIN(end, a->latest);
    for (size_t i = 0; i < a->count && !last; i++)
        if (!has_reached(&a->series[i], end) && a->latest - end < MAX_WAIT)
            return false;
    if (end <= start)
        return false;

    *tick = (emlio_tick){.end = end,
                         .wall_end = end + a->wall_offset,
                         .totals = emlio_totals_unknown(emlio_seconds(end - start))};
    for (size_t i = 0; i < a->count; i++)
        fill(a, &a->series[i], start, tick);
    a->reached = end;
    return true;
}
