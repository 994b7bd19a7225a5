#include "plan/ownership.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/util.h"

enum {
    DOMAIN_OWNER = 0x686f6d65
};

const char *const emlio_partition_names[] = {"even", "locality", NULL};

bool emlio_plan_is_invertible(const emlio_plan *plan)
{
    const emlio_sampler *sampler = plan->sampler;
    return !plan->weights && plan->repeats <= 1 &&
           (!sampler ||
            (sampler->count == 1 && sampler->samples == plan->samples && !sampler->unsorted));
}

emlio_inverse_partition emlio_inverse_partition_of(const emlio_plan *plan, uint64_t epoch)
{
    return (emlio_inverse_partition){
        plan, emlio_order_make(plan->shuffle, plan->seed, epoch, plan->samples)};
}

/* At least `plan->samples` if the plan does not have the sample. */
static uint64_t member_of(const emlio_plan *plan, uint64_t sample)
{
    const emlio_id_list *list = plan->sampler ? plan->sampler->lists : NULL;
    if (!list || !list->numbers)
        return sample - (list ? list->first : 0);
    uint64_t low = 0;
    for (uint64_t size = list->count; size > 1; size -= size / 2)
        if (list->numbers[low + size / 2] <= sample)
            low += size / 2;
    return list->numbers[low] == sample ? low : plan->samples;
}

uint32_t emlio_rank_of_sample(const emlio_inverse_partition *inverse, uint64_t sample)
{
    const emlio_plan *plan = inverse->plan;
    uint64_t member = emlio_plan_is_invertible(plan) ? member_of(plan, sample) : plan->samples;
    if (member >= plan->samples)
        return (uint32_t)(emlio_hash_number(DOMAIN_OWNER, sample) % plan->world_size);
    uint64_t position = emlio_order_position(&inverse->order, member);
    uint64_t within = position % emlio_plan_global_batch(plan);
    uint64_t left = emlio_div_up(plan->samples - (position - within), plan->world_size);
    return (uint32_t)(within / EMLIO_MIN(left, plan->batch_size));
}

typedef struct rank_surplus {
    int64_t surplus;
    uint32_t rank;
} rank_surplus;

static int largest_surplus_first(const void *left, const void *right)
{
    const rank_surplus *a = left, *b = right;
    if (a->surplus != b->surplus)
        return a->surplus > b->surplus ? -1 : 1;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

/* The surpluses, largest first, are laid end to end against the deficits, largest first. So fewer
 * pairs of ranks trade than there are ranks. A rank gives up the last of its members. */
bool emlio_ownership_balance(uint32_t *ranks, uint32_t size, uint32_t world_size)
{
    size_t total = (size_t)size * world_size, moves = 0;
    rank_surplus *shares = calloc(world_size, sizeof *shares);
    struct {
        uint32_t kept;
        size_t next_move;
    } *givers = calloc(world_size, sizeof *givers);
    uint32_t *takers = calloc(total, sizeof *takers);
    bool ok = shares && givers && takers;
    if (ok) {
        for (uint32_t rank = 0; rank < world_size; rank++)
            shares[rank] = (rank_surplus){-(int64_t)size, rank};
        for (size_t i = 0; i < total; i++)
            shares[ranks[i]].surplus++;
        qsort(shares, world_size, sizeof *shares, largest_surplus_first);
        for (size_t i = 0, given = 0; i < world_size; i++) {
            givers[shares[i].rank].next_move = given;
            given += (size_t)EMLIO_MAX(shares[i].surplus, 0);
            const rank_surplus *taker = &shares[world_size - 1 - i];
            for (int64_t lack = taker->surplus; lack < 0; lack++)
                takers[moves++] = taker->rank;
        }
        for (size_t i = 0; i < total; i++)
            if (givers[ranks[i]].kept++ >= size)
                ranks[i] = takers[givers[ranks[i]].next_move++];
    }
    free(shares);
    free(givers);
    free(takers);
    return ok;
}

bool emlio_plan_batch(const emlio_plan *plan, emlio_cursor at, emlio_pick *picks)
{
    uint32_t size = emlio_plan_batch_size(plan, at.position);
    if (plan->partition == EMLIO_PARTITION_EVEN || size == 0) {
        emlio_plan_picks(plan, at, picks);
        return true;
    }
    size_t total = (size_t)size * plan->world_size;
    emlio_pick *all = calloc(total, sizeof *all);
    uint32_t *ranks = calloc(total, sizeof *ranks);
    bool ok = all && ranks;
    emlio_inverse_partition owners = emlio_ownership_of(plan);
    emlio_plan other = *plan;
    for (other.rank = 0; ok && other.rank < plan->world_size; other.rank++)
        emlio_plan_picks(&other, at, all + (size_t)other.rank * size);
    for (size_t i = 0; ok && i < total; i++)
        ranks[i] = emlio_rank_of_sample(&owners, all[i].sample);
    ok = ok && emlio_ownership_balance(ranks, size, plan->world_size);
    for (size_t i = 0; ok && i < total; i++)
        if (ranks[i] == plan->rank)
            *picks++ = all[i];
    free(all);
    free(ranks);
    return ok;
}
