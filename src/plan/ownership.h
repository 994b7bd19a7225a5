/* Which rank caches which sample, and the batches that follow from that. Every rank works out the
 * same answers from the plan alone. */
#ifndef EMLIO_PLAN_OWNERSHIP_H
#define EMLIO_PLAN_OWNERSHIP_H

#include "plan/plan.h"

/* "even", "locality" and NULL. */
extern const char *const emlio_partition_names[];

/* The inverse of one epoch's even partition. A plain value, which borrows the plan. */
typedef struct emlio_inverse_partition {
    const emlio_plan *plan;
    emlio_order order;
} emlio_inverse_partition;

/* Whether each epoch is one pass over samples that are listed in rising order. Only then can the
 * reader of a sample be found without going through the epoch. */
bool emlio_plan_is_invertible(const emlio_plan *plan);

emlio_inverse_partition emlio_inverse_partition_of(const emlio_plan *plan, uint64_t epoch);

/* The rank whose batch holds the sample, or would but for drop_last. Where the plan cannot say,
 * one that is chosen by a hash. */
uint32_t emlio_rank_of_sample(const emlio_inverse_partition *inverse, uint64_t sample);

/* A sample's owner is the rank that reads it in epoch 0, so the first epoch fills the caches. */
static inline emlio_inverse_partition emlio_ownership_of(const emlio_plan *plan)
{
    return emlio_inverse_partition_of(plan, 0);
}

/* Like emlio_plan_picks, but honours the plan's partition. False if memory runs out. */
bool emlio_plan_batch(const emlio_plan *plan, emlio_cursor at, emlio_pick *picks);

/* Given the owner of each member of a global batch, replaces it by the rank that is to take that
 * member, such that each rank has `size`. False if memory runs out. */
bool emlio_ownership_balance(uint32_t *ranks, uint32_t size, uint32_t world_size);

#endif
