#include "plan/plan.h"

#include <inttypes.h>

#include "base/hash.h"
#include "base/util.h"
#include "plan/random_draws.h"

__extension__ typedef unsigned __int128 uint128;

enum {
    WEIGHTED_TRIES = 16
};

emlio_status emlio_plan_check(const emlio_plan *plan, emlio_error *err)
{
    if (plan->batch_size < 1 || plan->batch_size > EMLIO_MAX_BATCH)
        return emlio_fail(err, EMLIO_EINVAL, "batch_size must be from 1 to %d", EMLIO_MAX_BATCH);
    if (plan->world_size < 1 || plan->world_size > EMLIO_MAX_WORLD)
        return emlio_fail(err, EMLIO_EINVAL, "world_size must be from 1 to %d", EMLIO_MAX_WORLD);
    if (plan->rank >= plan->world_size)
        return emlio_fail(err, EMLIO_EINVAL, "rank %" PRIu32 " is not below world_size %" PRIu32,
                          plan->rank, plan->world_size);
    if (plan->samples == 0 || (plan->sampler && plan->sampler->samples == 0))
        return emlio_fail(err, EMLIO_EINVAL, "the dataset has no samples");
    if (emlio_plan_steps(plan) == 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "drop_last leaves no batch: an epoch has %" PRIu64
                          " samples, fewer than batch_size %" PRIu32 " times world_size %" PRIu32,
                          plan->samples, plan->batch_size, plan->world_size);
    return EMLIO_OK;
}

uint32_t emlio_plan_batch_size(const emlio_plan *plan, uint64_t position)
{
    uint64_t left = plan->samples - EMLIO_MIN(position, plan->samples);
    if (left >= emlio_plan_global_batch(plan))
        return plan->batch_size;
    return plan->drop_last ? 0 : (uint32_t)emlio_div_up(left, plan->world_size);
}

/* Finds whose turn it is, and leaves in `*turn` how many that list has had before. The lists
 * are halved again and again, and each half gets its share of the first n turns, rounded. */
static size_t take_turn(const emlio_sampler *sampler, uint128 *turn)
{
    size_t low = 0;
    for (size_t high = sampler->count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        uint64_t base = low > 0 ? sampler->lists[low - 1].until : 0;
        uint64_t share = sampler->lists[middle - 1].until - base,
                 all = sampler->lists[high - 1].until - base;
        uint128 scaled = *turn * share + all / 2, before = scaled / all;
        if (scaled % all + share >= all) {
            *turn = before;
            high = middle;
        } else {
            *turn -= before;
            low = middle;
        }
    }
    return low;
}

/* The order that was used last, since the next position nearly always needs it too. */
typedef struct cached_order {
    size_t list;
    uint64_t number;
    emlio_order order;
} cached_order;

/* Epochs of `length` samples are together one stream, in which a list begins a new lap when it is
 * used up. */
static emlio_pick pick_at(const emlio_plan *plan, uint64_t length, uint64_t epoch,
                          uint64_t position, cached_order *last)
{
    const emlio_sampler *sampler = plan->sampler;
    emlio_pick pick = {0};
    uint128 turn = (uint128)epoch * length + position;
    pick.list = sampler ? take_turn(sampler, &turn) : 0;
    const emlio_id_list *list =
        sampler ? &sampler->lists[pick.list] : &(emlio_id_list){.count = plan->samples};
    if (plan->weights) {
        pick.member =
            emlio_weights_draw(plan->weights, emlio_draw_weighted(plan->seed, epoch, position));
    } else {
        bool mixed = sampler && sampler->count > 1, aligned = !mixed && list->count == length;
        uint64_t number = aligned ? epoch : (uint64_t)(turn / list->count);
        uint64_t seed = mixed ? emlio_hash_number(plan->seed, pick.list) : plan->seed;
        if (last->list != pick.list || last->number != number)
            *last = (cached_order){pick.list, number,
                                   emlio_order_make(plan->shuffle, seed, number, list->count)};
        pick.member =
            emlio_order_sample(&last->order, aligned ? position : (uint64_t)(turn % list->count));
    }
    pick.sample = emlio_id_list_at(list, pick.member);
    if (plan->weights ||
        (sampler && (sampler->recurs || sampler->count > 1 || sampler->samples != length)))
        pick.repeat = EMLIO_RECURRING | position;
    return pick;
}

/* With repeats, the samples are those of a plan whose epochs are that many times shorter. So each
 * epoch goes on where the last one stopped, and none is left out even without shuffling. */
static emlio_pick copy_at(const emlio_plan *plan, uint64_t epoch, uint64_t position,
                          cached_order *last)
{
    emlio_pick pick = pick_at(plan, emlio_div_up(plan->samples, plan->repeats), epoch,
                              position / plan->repeats, last);
    pick.repeat = EMLIO_RECURRING | position / plan->repeats;
    pick.copy = (uint32_t)(position % plan->repeats);
    return pick;
}

void emlio_plan_picks(const emlio_plan *plan, emlio_cursor at, emlio_pick *picks)
{
    uint32_t size = emlio_plan_batch_size(plan, at.position);
    uint64_t position = emlio_plan_share_start(plan, at.position, size);
    cached_order last = {.list = SIZE_MAX};
    for (uint32_t i = 0; i < size; i++, position++) {
        uint64_t within = position % plan->samples;
        picks[i] = plan->repeats > 1 ? copy_at(plan, at.epoch, within, &last)
                                     : pick_at(plan, plan->samples, at.epoch, within, &last);
        if (position >= plan->samples)
            picks[i].repeat = position / plan->samples;
    }
}

uint64_t emlio_plan_substitute(const emlio_plan *plan, uint64_t epoch, const emlio_pick *damaged,
                               uint32_t attempt)
{
    const emlio_id_list *list = plan->sampler ? &plan->sampler->lists[damaged->list]
                                              : &(emlio_id_list){.count = plan->samples};
    if (!plan->weights)
        return emlio_id_list_at(
            list, emlio_draw_substitute(plan->seed, epoch, damaged->member, attempt, list->count));
    uint64_t key = emlio_draw_substitute(plan->seed, epoch, damaged->member, attempt, UINT64_MAX);
    uint64_t member = damaged->member;
    for (uint64_t i = 0; i < WEIGHTED_TRIES && member == damaged->member; i++)
        member = emlio_weights_draw(plan->weights, emlio_hash_number(key, i));
    return emlio_id_list_at(list, member);
}

emlio_cursor emlio_plan_advance(const emlio_plan *plan, emlio_cursor at)
{
    at.position += emlio_plan_global_batch(plan);
    return emlio_plan_batch_size(plan, at.position) ? at : (emlio_cursor){at.epoch + 1, 0};
}

uint64_t emlio_plan_steps(const emlio_plan *plan)
{
    return plan->drop_last ? plan->samples / emlio_plan_global_batch(plan)
                           : emlio_div_up(plan->samples, emlio_plan_global_batch(plan));
}

uint64_t emlio_plan_rank_samples(const emlio_plan *plan)
{
    return plan->drop_last ? emlio_plan_steps(plan) * plan->batch_size
                           : emlio_div_up(plan->samples, plan->world_size);
}
