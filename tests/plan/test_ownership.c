#include <math.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/util.h"
#include "plan/cache_admission.h"
#include "support/test.h"

enum {
    MOST_SAMPLES = 300,
    DATASET = 3 * MOST_SAMPLES,
    MOST_BATCH = 12,
    MOST_RANKS = 9,
    MOST_MEMBERS = MOST_BATCH * MOST_RANKS
};

static uint64_t draw(uint64_t trial, uint64_t which, uint64_t below)
{
    return emlio_hash_number(trial, which) % below;
}

/* No sampler, a range that starts anywhere, or a sorted subset. */
static emlio_sampler *draw_choice(uint64_t trial, uint64_t samples)
{
    uint64_t kind = draw(trial, 10, 3), members[MOST_SAMPLES];
    if (kind < 2)
        return kind ? emlio_sampler_range(draw(trial, 11, MOST_SAMPLES), samples) : NULL;
    for (uint64_t i = 0; i < samples; i++)
        members[i] = 3 * i + draw(trial, 100 + i, 3);
    emlio_sampler *all = emlio_sampler_range(0, DATASET), *subset;
    assert_int_equal(emlio_sampler_subset(all, members, samples, &subset, NULL), EMLIO_OK);
    emlio_sampler_free(all);
    return subset;
}

static void for_many_plans(uint64_t trials, void (*check)(emlio_plan))
{
    for (uint64_t trial = 0; trial < trials; trial++) {
        emlio_plan plan = {.samples = 1 + draw(trial, 0, trial % 4 ? MOST_SAMPLES : 10),
                           .seed = trial,
                           .shuffle = (emlio_shuffle)(trial % 3),
                           .batch_size = 1 + (uint32_t)draw(trial, 1, MOST_BATCH),
                           .world_size = 1 + (uint32_t)draw(trial, 2, MOST_RANKS),
                           .drop_last = trial % 5 == 0};
        emlio_sampler *sampler = draw_choice(trial, plan.samples);
        plan.sampler = sampler;
        if (emlio_plan_check(&plan, NULL) == EMLIO_OK)
            check(plan);
        emlio_sampler_free(sampler);
    }
}

static void check_readers(emlio_plan plan)
{
    emlio_pick picks[MOST_BATCH];
    assert_true(emlio_plan_is_invertible(&plan));
    for (emlio_cursor at = {0}; at.epoch < 3; at = emlio_plan_advance(&plan, at)) {
        emlio_inverse_partition readers = emlio_inverse_partition_of(&plan, at.epoch);
        for (plan.rank = 0; plan.rank < plan.world_size; plan.rank++) {
            emlio_plan_picks(&plan, at, picks);
            for (uint32_t i = 0; i < emlio_plan_batch_size(&plan, at.position); i++)
                if (picks[i].repeat == 0)
                    assert_int_equal(emlio_rank_of_sample(&readers, picks[i].sample), plan.rank);
        }
    }
    emlio_inverse_partition homes = emlio_ownership_of(&plan);
    for (uint64_t sample = 0; sample <= DATASET; sample++)
        assert_true(emlio_rank_of_sample(&homes, sample) < plan.world_size);
}

static void the_reader_is_the_rank_that_picks_the_sample(void **state)
{
    (void)state;
    for_many_plans(1000, check_readers);
}

static void deal(emlio_plan plan, emlio_partition partition, emlio_cursor at, emlio_pick *all)
{
    uint32_t size = emlio_plan_batch_size(&plan, at.position);
    plan.partition = partition;
    for (plan.rank = 0; plan.rank < plan.world_size; plan.rank++) {
        emlio_pick picks[MOST_MEMBERS + 1];
        for (uint32_t i = 0; i <= size; i++)
            picks[i].sample = UINT64_MAX;
        assert_true(emlio_plan_batch(&plan, at, picks));
        assert_true(picks[size - 1].sample != UINT64_MAX && picks[size].sample == UINT64_MAX);
        for (uint32_t i = 0; i < size; i++)
            *all++ = picks[i];
    }
}

static int by_sample(const void *left, const void *right)
{
    const emlio_pick *a = left, *b = right;
    if (a->sample != b->sample)
        return a->sample < b->sample ? -1 : 1;
    return (a->repeat > b->repeat) - (a->repeat < b->repeat);
}

/* No rank can keep more than `size` of its members, so the rest have to move. */
static void check_moves(const emlio_plan *plan, const emlio_pick *dealt, uint32_t size)
{
    emlio_inverse_partition homes = emlio_ownership_of(plan);
    uint32_t members[MOST_RANKS] = {0}, moved = 0, fewest = 0;
    for (uint32_t i = 0; i < size * plan->world_size; i++) {
        uint32_t home = emlio_rank_of_sample(&homes, dealt[i].sample);
        moved += home != i / size;
        fewest += ++members[home] > size;
    }
    assert_int_equal(moved, fewest);
}

static void check_locality(emlio_plan plan)
{
    emlio_pick even[MOST_MEMBERS] = {0}, local[MOST_MEMBERS] = {0};
    for (emlio_cursor at = {0}; at.epoch < 3; at = emlio_plan_advance(&plan, at)) {
        uint32_t size = emlio_plan_batch_size(&plan, at.position), total = size * plan.world_size;
        deal(plan, EMLIO_PARTITION_EVEN, at, even);
        deal(plan, EMLIO_PARTITION_LOCALITY, at, local);
        check_moves(&plan, local, size);
        /* Padding is away from home, and may fill any rank's gap. */
        for (uint32_t i = 0; at.epoch == 0 && i < total; i++)
            assert_true(even[i].repeat ? local[i].repeat > 0 : by_sample(even + i, local + i) == 0);
        qsort(even, total, sizeof *even, by_sample);
        qsort(local, total, sizeof *local, by_sample);
        for (uint32_t i = 0; i < total; i++)
            assert_int_equal(by_sample(even + i, local + i), 0);
    }
}

static void locality_deals_out_the_same_batch_evenly_with_the_fewest_moves(void **state)
{
    (void)state;
    for_many_plans(400, check_locality);
}

/* With drop_last, a sample counts for the rank that would have read it. */
static void count_by_reading(emlio_plan plan, uint64_t first, uint64_t epochs, unsigned *counts)
{
    emlio_pick picks[MOST_BATCH];
    plan.drop_last = false;
    for (emlio_cursor at = {first, 0}; at.epoch < first + epochs;
         at = emlio_plan_advance(&plan, at)) {
        emlio_plan_picks(&plan, at, picks);
        for (uint32_t i = 0; i < emlio_plan_batch_size(&plan, at.position); i++)
            counts[picks[i].member] += picks[i].repeat == 0;
    }
}

static void check_counts(emlio_plan plan)
{
    const uint64_t jobs[] = {0, 1, 2, 7, 20, 200};
    uint64_t epochs = jobs[draw(plan.seed, 20, EMLIO_COUNT(jobs))], epoch = draw(plan.seed, 21, 4);
    uint64_t left = epochs > epoch ? epochs - epoch - 1 : 0;
    uint64_t horizon = epochs ? EMLIO_MIN(left, EMLIO_MAX_HORIZON) : EMLIO_ROLLING_HORIZON;
    unsigned counts[MOST_SAMPLES] = {0};
    emlio_cache_admission outlook;
    plan.rank = (uint32_t)draw(plan.seed, 22, plan.world_size);
    emlio_cache_admission_init(&outlook, &plan, epoch, (emlio_cache_capacity){.epochs = epochs});
    count_by_reading(plan, epoch + 1, plan.world_size > 1 ? horizon : 0, counts);
    for (uint64_t i = 0; i < plan.samples; i++) {
        uint64_t sample = plan.sampler ? emlio_id_list_at(plan.sampler->lists, i) : i;
        assert_int_equal(emlio_cache_admission_count(&outlook, sample), counts[i]);
    }
}

static void the_outlook_counts_what_the_rank_will_read(void **state)
{
    (void)state;
    for_many_plans(300, check_counts);
}

typedef struct tally {
    double samples[EMLIO_TIERS];
    unsigned fewest[EMLIO_TIERS], most[EMLIO_TIERS]; /* reads to come */
} tally;

static tally place(const emlio_plan *plan, emlio_cache_capacity means, bool at_home)
{
    emlio_cache_admission outlook;
    emlio_cache_admission_init(&outlook, plan, 0, means);
    emlio_inverse_partition homes = emlio_ownership_of(plan);
    tally t = {.fewest = {~0U, ~0U, ~0U, ~0U}};
    for (uint64_t sample = 0; sample < plan->samples; sample++) {
        if ((emlio_rank_of_sample(&homes, sample) == plan->rank) != at_home)
            continue;
        emlio_tier tier = emlio_cache_admission_tier(&outlook, sample, at_home);
        unsigned count = emlio_cache_admission_count(&outlook, sample);
        t.samples[tier]++;
        t.fewest[tier] = EMLIO_MIN(t.fewest[tier], count);
        t.most[tier] = EMLIO_MAX(t.most[tier], count);
    }
    assert_true(t.fewest[EMLIO_TIER_RAM] >= t.most[EMLIO_TIER_DISK]);
    assert_true(t.fewest[EMLIO_TIER_RAM] >= t.most[EMLIO_TIER_ORIGIN]);
    assert_true(t.fewest[EMLIO_TIER_DISK] >= t.most[EMLIO_TIER_ORIGIN]);
    return t;
}

/* The outlook leaves a little for homes that are larger than the mean. */
static void assert_fills(double admitted, double room)
{
    assert_true(admitted <= room + 4 * sqrt(room));
    assert_true(admitted >= room - 4 * sqrt(room) - 200);
}

static void thresholds_admit_about_the_room_given_and_the_most_read_first(void **state)
{
    (void)state;
    for (uint64_t trial = 0; trial < 24; trial++) {
        emlio_plan plan = {.samples = 8000,
                           .seed = trial,
                           .shuffle = EMLIO_SHUFFLE_GLOBAL,
                           .batch_size = 10,
                           .rank = trial % 2,
                           .world_size = trial % 3 ? 4 : 8};
        double homes = (double)plan.samples / plan.world_size;
        emlio_cache_capacity means = {.ram = (double)draw(trial, 0, 3000),
                                      .disk = (double)draw(trial, 1, 3000),
                                      .epochs = trial % 4 ? 14 : 0};
        tally own = place(&plan, means, true), others = place(&plan, means, false);
        assert_true(own.samples[EMLIO_TIER_RAM] + own.samples[EMLIO_TIER_DISK] == homes);
        if (means.ram + means.disk <= homes) {
            double arriving = own.samples[EMLIO_TIER_RAM] / homes * (means.ram + means.disk);
            assert_fills(arriving, means.ram);
            assert_true(others.samples[EMLIO_TIER_RAM] + others.samples[EMLIO_TIER_DISK] == 0);
            continue;
        }
        bool inclusive = means.disk >= emlio_owned_samples(&plan, false);
        assert_fills(own.samples[EMLIO_TIER_RAM] + others.samples[EMLIO_TIER_RAM], means.ram);
        assert_fills((inclusive ? homes : own.samples[EMLIO_TIER_DISK]) +
                         others.samples[EMLIO_TIER_DISK],
                     means.disk);
    }
}

static void no_duplicate_is_kept_that_would_not_be_read_again(void **state)
{
    (void)state;
    emlio_plan plan = {
        .samples = 1000, .shuffle = EMLIO_SHUFFLE_GLOBAL, .batch_size = 10, .world_size = 4};
    tally ample = place(&plan, (emlio_cache_capacity){.ram = 1e6, .epochs = 3}, false);
    assert_int_equal(ample.fewest[EMLIO_TIER_RAM], 1);
    assert_int_equal(ample.most[EMLIO_TIER_ORIGIN], 0);
    tally last = place(&plan, (emlio_cache_capacity){.ram = 1e6, .epochs = 1}, false);
    assert_true(last.samples[EMLIO_TIER_ORIGIN] == 750);
    plan.partition = EMLIO_PARTITION_LOCALITY;
    tally local = place(&plan, (emlio_cache_capacity){.ram = 1e6, .epochs = 3}, false);
    assert_true(local.samples[EMLIO_TIER_ORIGIN] == 750);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_reader_is_the_rank_that_picks_the_sample),
        cmocka_unit_test(locality_deals_out_the_same_batch_evenly_with_the_fewest_moves),
        cmocka_unit_test(the_outlook_counts_what_the_rank_will_read),
        cmocka_unit_test(thresholds_admit_about_the_room_given_and_the_most_read_first),
        cmocka_unit_test(no_duplicate_is_kept_that_would_not_be_read_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
