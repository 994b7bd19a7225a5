/* Who reads what. A step takes the next batch_size * world_size positions of the epoch's order and
 * gives each rank an equal, contiguous share. So one position is a whole job's progress, whatever
 * its size. */
#ifndef EMLIO_PLAN_PLAN_H
#define EMLIO_PLAN_PLAN_H

#include "plan/order.h"
#include "plan/sampler.h"

enum {
    EMLIO_MAX_BATCH = 1 << 24,
    EMLIO_MAX_WORLD = 1 << 24,
    EMLIO_MAX_REPEATS = 256
};

typedef enum emlio_partition {
    EMLIO_PARTITION_EVEN,
    EMLIO_PARTITION_LOCALITY, /* the same global batch, dealt out as in plan/ownership.h */
} emlio_partition;

typedef struct emlio_plan {
    uint64_t samples; /* in an epoch */
    uint64_t seed;
    emlio_shuffle shuffle;
    uint32_t batch_size, rank, world_size;
    bool drop_last;
    const emlio_sampler *sampler; /* NULL for the first `samples` samples */
    const emlio_weights *weights; /* NULL, or one for each sample of the sampler */
    emlio_partition partition;
    uint32_t repeats; /* if over 1, each sample takes so many consecutive positions */
} emlio_plan;

typedef struct emlio_cursor {
    uint64_t epoch, position;
} emlio_cursor;

typedef struct emlio_pick {
    uint64_t sample;
    /* Tells apart the uses of one sample in an epoch. It is 0 where each is used once, and for
     * padding how often the epoch has gone round. Otherwise it is the position, divided by the
     * plan's `repeats`, with EMLIO_RECURRING. */
    uint64_t repeat;
    uint64_t member; /* the sample's place in its list */
    size_t list;
    uint32_t copy; /* which of the plan's `repeats` it is; copies differ in nothing else */
} emlio_pick;

#define EMLIO_RECURRING (UINT64_C(1) << 62)

/* False for padding and substitutes. */
static inline bool emlio_repeat_is_valid(uint64_t repeat)
{
    return repeat == 0 || repeat >> 62 == 1;
}

/* Refuses a plan whose epochs would be empty. The functions below need one that passed. */
emlio_status emlio_plan_check(const emlio_plan *plan, emlio_error *err);

/* The size of each rank's batch in the step that starts at `position`; 0 past the epoch's end. */
uint32_t emlio_plan_batch_size(const emlio_plan *plan, uint64_t position);

/* Writes this rank's even share: as many picks as emlio_plan_batch_size gives. */
void emlio_plan_picks(const emlio_plan *plan, emlio_cursor at, emlio_pick *picks);

/* The sample that stands in for a damaged pick at the given attempt, from 0. It comes from the same
 * part of the same sampler. */
uint64_t emlio_plan_substitute(const emlio_plan *plan, uint64_t epoch, const emlio_pick *damaged,
                               uint32_t attempt);

/* Where the following step starts: after an epoch's last, at the start of the next epoch. */
emlio_cursor emlio_plan_advance(const emlio_plan *plan, emlio_cursor at);

/* One rank's batches, and its samples with padding, in a whole epoch. */
uint64_t emlio_plan_steps(const emlio_plan *plan);
uint64_t emlio_plan_rank_samples(const emlio_plan *plan);

static inline bool emlio_cursor_equal(emlio_cursor a, emlio_cursor b)
{
    return a.epoch == b.epoch && a.position == b.position;
}

/* The position of this rank's even share in the step that starts at `position`. */
static inline uint64_t emlio_plan_share_start(const emlio_plan *plan, uint64_t position,
                                              uint32_t batch_size)
{
    return position + (uint64_t)plan->rank * batch_size;
}

/* The samples of a full step, of all ranks together. */
static inline uint64_t emlio_plan_global_batch(const emlio_plan *plan)
{
    return (uint64_t)plan->batch_size * plan->world_size;
}

#endif
