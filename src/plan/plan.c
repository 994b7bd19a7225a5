#include "plan/plan.h"

#include <inttypes.h>

#include "base/util.h"

static uint64_t global_batch(const emlio_plan *plan)
{
    return (uint64_t)plan->batch_size * plan->world_size;
}

emlio_status emlio_plan_check(const emlio_plan *plan, emlio_error *err)
{
    if (plan->batch_size < 1 || plan->batch_size > EMLIO_MAX_BATCH)
        return emlio_fail(err, EMLIO_EINVAL, "batch_size must be from 1 to %d", EMLIO_MAX_BATCH);
    if (plan->world_size < 1 || plan->world_size > EMLIO_MAX_WORLD)
        return emlio_fail(err, EMLIO_EINVAL, "world_size must be from 1 to %d", EMLIO_MAX_WORLD);
    if (plan->rank >= plan->world_size)
        return emlio_fail(err, EMLIO_EINVAL, "rank %" PRIu32 " is not below world_size %" PRIu32,
                          plan->rank, plan->world_size);
    if (plan->samples == 0)
        return emlio_fail(err, EMLIO_EINVAL, "the dataset has no samples");
    if (emlio_plan_steps(plan) == 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "drop_last leaves no batch: the dataset has %" PRIu64
                          " samples, fewer than batch_size %" PRIu32 " times world_size %" PRIu32,
                          plan->samples, plan->batch_size, plan->world_size);
    return EMLIO_OK;
}

uint32_t emlio_plan_batch_size(const emlio_plan *plan, uint64_t position)
{
    uint64_t left = plan->samples - EMLIO_MIN(position, plan->samples);
    if (left >= global_batch(plan))
        return plan->batch_size;
    return plan->drop_last ? 0 : (uint32_t)emlio_div_up(left, plan->world_size);
}

void emlio_plan_picks(const emlio_plan *plan, emlio_cursor at, emlio_pick *picks)
{
    emlio_order order = emlio_order_make(plan->shuffle, plan->seed, at.epoch, plan->samples);
    uint32_t size = emlio_plan_batch_size(plan, at.position);
    uint64_t position = at.position + (uint64_t)plan->rank * size;
    for (uint32_t i = 0; i < size; i++, position++)
        picks[i] = (emlio_pick){emlio_order_sample(&order, position % plan->samples),
                                position / plan->samples};
}

emlio_cursor emlio_plan_advance(const emlio_plan *plan, emlio_cursor at)
{
    at.position += global_batch(plan);
    return emlio_plan_batch_size(plan, at.position) ? at : (emlio_cursor){at.epoch + 1, 0};
}

uint64_t emlio_plan_steps(const emlio_plan *plan)
{
    return plan->drop_last ? plan->samples / global_batch(plan)
                           : emlio_div_up(plan->samples, global_batch(plan));
}

uint64_t emlio_plan_rank_samples(const emlio_plan *plan)
{
    return plan->drop_last ? emlio_plan_steps(plan) * plan->batch_size
                           : emlio_div_up(plan->samples, plan->world_size);
}
