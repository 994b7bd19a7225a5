/* Merges samplers' readings into ticks that end on multiples of the interval, by the wall clock.
 * Readings are running totals, so however late or sparse they are, the ticks add up to the last of
 * them. It does no I/O and reads no clock; its times are monotonic. One thread at a time. */
#ifndef EMLIO_ENERGY_ACCUMULATOR_H
#define EMLIO_ENERGY_ACCUMULATOR_H

#include "energy/summary.h"

typedef struct emlio_accumulator emlio_accumulator;

/* Totals since the start. Each quantity comes from one sampler, and is NAN in the others'. */
typedef struct emlio_energy_reading {
    int64_t at;
    double amounts[EMLIO_QUANTITIES];
} emlio_energy_reading;

typedef struct emlio_tick {
    int64_t end, wall_end;
    emlio_energy_totals totals;
    bool interpolated; /* some sampler had no reading close to its end */
} emlio_tick;

/* `wall_offset` turns a monotonic time into the wall clock's. NULL if memory runs out;
 * otherwise free() it. */
emlio_accumulator *emlio_accumulator_new(size_t samplers, int64_t interval, int64_t start,
                                         int64_t wall_offset);

/* The wall clock has stepped. The next tick is short, and ends on the new grid. */
void emlio_accumulator_realign(emlio_accumulator *accumulator, int64_t wall_offset);

/* The end of the tick in which `now` lies. */
int64_t emlio_accumulator_due(const emlio_accumulator *accumulator, int64_t now);

void emlio_accumulator_add(emlio_accumulator *accumulator, size_t sampler,
                           const emlio_energy_reading *reading);

/* The next tick, if it is complete. With `last`, no reading will follow, and a final short tick
 * takes what remains. */
bool emlio_accumulator_next(emlio_accumulator *accumulator, bool last, emlio_tick *tick);

#endif
