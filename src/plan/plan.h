/* Who reads what. A step takes the next batch_size * world_size positions of the epoch's order and
 * gives each rank an equal, contiguous share. So one position is a whole job's progress, whatever
 * its size. */
#ifndef EMLIO_PLAN_PLAN_H
#define EMLIO_PLAN_PLAN_H

#include "base/error.h"
#include "plan/order.h"

enum {
    EMLIO_MAX_BATCH = 1 << 24,
    EMLIO_MAX_WORLD = 1 << 24
};

typedef struct emlio_plan {
    uint64_t samples, seed;
    emlio_shuffle shuffle;
    uint32_t batch_size, rank, world_size;
    bool drop_last;
} emlio_plan;

typedef struct emlio_cursor {
    uint64_t epoch, position;
} emlio_cursor;

typedef struct emlio_pick {
    uint64_t sample;
    uint64_t repeat; /* 0, or for padding how often the epoch has used the sample before */
} emlio_pick;

/* Refuses a plan whose epochs would be empty. The functions below need one that passed. */
emlio_status emlio_plan_check(const emlio_plan *plan, emlio_error *err);

/* The size of every rank's batch in the step that starts at `position`; 0 when the epoch is over.
 */
uint32_t emlio_plan_batch_size(const emlio_plan *plan, uint64_t position);

/* Writes this rank's batch: as many picks as emlio_plan_batch_size gives. */
void emlio_plan_picks(const emlio_plan *plan, emlio_cursor at, emlio_pick *picks);

/* Where the following step starts: after an epoch's last, at the start of the next epoch. */
emlio_cursor emlio_plan_advance(const emlio_plan *plan, emlio_cursor at);

/* One rank's batches, and its samples with padding, in a whole epoch. */
uint64_t emlio_plan_steps(const emlio_plan *plan);
uint64_t emlio_plan_rank_samples(const emlio_plan *plan);

static inline bool emlio_cursor_equal(emlio_cursor a, emlio_cursor b)
{
    return a.epoch == b.epoch && a.position == b.position;
}

#endif
