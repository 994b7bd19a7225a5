#include "sim/model.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/util.h"
#include "plan/ownership.h"

enum {
    DEFAULT_SAMPLES = 1 << 18,
    DEFAULT_READS = 1 << 20,
    MAX_READS = 1 << 26,
    /* With n steps in an epoch, locality moves only sqrt(1 - 1/n) of what it would with many. */
    MIN_STEPS = 8,
    MIN_EPOCHS = 3,
    MAX_DEFAULT_EPOCHS = 12,
    DOMAIN_SIZE = 0x73697a65
};

static size_t reads_per_epoch(const emlio_workload *w)
{
    return emlio_plan_rank_samples(&w->plan) * w->plan.world_size;
}

emlio_plan emlio_plan_of_scenario(const emlio_scenario *s)
{
    return (emlio_plan){.samples = (uint64_t)s->samples,
                        .seed = s->seed,
                        .shuffle = EMLIO_SHUFFLE_GLOBAL,
                        .batch_size = (uint32_t)s->batch_size,
                        .world_size = (uint32_t)s->ranks};
}

static void choose_scale(emlio_workload *w)
{
    const emlio_scenario *s = w->scenario;
    uint64_t global = emlio_plan_global_batch(&w->whole);
    uint64_t samples = s->simulated_samples ? (uint64_t)s->simulated_samples
                                            : EMLIO_MAX(DEFAULT_SAMPLES, MIN_STEPS * global);
    w->plan = w->whole;
    if (samples < w->whole.samples && global < w->whole.samples)
        w->plan.samples = EMLIO_MAX(samples / global, 1) * global;
    w->scale = (double)w->plan.samples / (double)w->whole.samples;
    w->steps = emlio_plan_steps(&w->plan);
    /* The first epoch is like no other, so it cannot be the one that is repeated. */
    uint64_t epochs = s->simulated_epochs ? (uint64_t)EMLIO_MAX(s->simulated_epochs, 2)
                                          : EMLIO_CLAMP(DEFAULT_READS / reads_per_epoch(w),
                                                        MIN_EPOCHS, MAX_DEFAULT_EPOCHS);
    w->epochs = EMLIO_MIN(epochs, (uint64_t)s->epochs);
}

/* Above 0, and at most 1. */
static double uniform(uint64_t key, uint64_t number)
{
    return (double)((emlio_hash_number(key, number) >> 11) + 1) * 0x1p-53;
}

/* Cutting the bell off at one byte raises the mean, and so may chance. The last pass undoes both.
 */
static void draw_sizes(emlio_workload *w)
{
    double mean = (double)w->scenario->size, sum = 0;
    uint64_t key = emlio_hash_number(DOMAIN_SIZE, w->plan.seed);
    for (uint64_t i = 0; i < w->plan.samples; i++) {
        double normal =
            sqrt(-2 * log(uniform(key, 2 * i))) * cos(2 * M_PI * uniform(key, 2 * i + 1));
        w->sizes[i] = fmax(mean + (double)w->scenario->size_sd * normal, 1);
        sum += w->sizes[i];
    }
    for (uint64_t i = 0; i < w->plan.samples; i++)
        w->sizes[i] *= mean * (double)w->plan.samples / sum;
}

static size_t start_of(const emlio_workload *w, size_t step)
{
    return step / w->steps * reads_per_epoch(w) +
           step % w->steps * emlio_plan_global_batch(&w->plan);
}

uint32_t emlio_workload_batch_size(const emlio_workload *w, size_t step)
{
    return emlio_plan_batch_size(&w->plan, step % w->steps * emlio_plan_global_batch(&w->plan));
}

emlio_sim_batch emlio_workload_batch(const emlio_workload *w, emlio_partition partition,
                                     size_t step, uint32_t rank)
{
    uint32_t size = emlio_workload_batch_size(w, step);
    return (emlio_sim_batch){w->reads[partition] + start_of(w, step) + (size_t)rank * size, size};
}

static bool deal_evenly(emlio_workload *w)
{
    emlio_plan plan = w->plan;
    emlio_pick *picks = calloc(emlio_workload_batch_size(w, 0), sizeof *picks);
    if (!picks)
        return false;
    uint32_t *next = w->reads[EMLIO_PARTITION_EVEN];
    for (emlio_cursor at = {0}; at.epoch < w->epochs; at = emlio_plan_advance(&plan, at)) {
        uint32_t size = emlio_plan_batch_size(&plan, at.position);
        for (plan.rank = 0; plan.rank < plan.world_size; plan.rank++) {
            emlio_plan_picks(&plan, at, picks);
            for (uint32_t i = 0; i < size; i++)
                *next++ = (uint32_t)picks[i].sample;
        }
    }
    free(picks);
    return true;
}

/* What emlio_plan_batch does, but once for all ranks. */
static bool deal_step_by_locality(emlio_workload *w, size_t step, uint32_t *readers,
                                  uint32_t *taken)
{
    uint32_t size = emlio_workload_batch_size(w, step), ranks = w->plan.world_size;
    size_t total = (size_t)size * ranks;
    const uint32_t *members = w->reads[EMLIO_PARTITION_EVEN] + start_of(w, step);
    uint32_t *dealt = w->reads[EMLIO_PARTITION_LOCALITY] + start_of(w, step);
    for (size_t i = 0; i < total; i++)
        readers[i] = w->owners[members[i]];
    if (!emlio_ownership_balance(readers, size, ranks))
        return false;
    memset(taken, 0, ranks * sizeof *taken);
    for (size_t i = 0; i < total; i++) {
        dealt[(size_t)readers[i] * size + taken[readers[i]]++] = members[i];
        w->moved += step >= w->steps && readers[i] != w->owners[members[i]];
    }
    return true;
}

static bool deal_by_locality(emlio_workload *w)
{
    uint32_t ranks = w->plan.world_size;
    uint32_t *readers = calloc((size_t)emlio_workload_batch_size(w, 0) * ranks, sizeof *readers);
    uint32_t *taken = calloc(ranks, sizeof *taken);
    bool ok = readers && taken;
    for (size_t step = 0; ok && step < w->epochs * w->steps; step++)
        ok = deal_step_by_locality(w, step, readers, taken);
    w->moved /= fmax((double)((w->epochs - 1) * reads_per_epoch(w)), 1);
    free(readers);
    free(taken);
    return ok;
}

emlio_status emlio_workload_init(emlio_workload *w, const emlio_scenario *s, emlio_error *err)
{
    *w = (emlio_workload){.scenario = s, .whole = emlio_plan_of_scenario(s)};
    choose_scale(w);
    size_t reads = w->epochs * reads_per_epoch(w);
    if (reads > MAX_READS)
        return emlio_fail(err, EMLIO_EINVAL,
                          "%zu epochs of %" PRIu64 " samples are over the %d reads that can be "
                          "simulated; lower simulated_samples, simulated_epochs or batch_size",
                          w->epochs, w->plan.samples, MAX_READS);
    w->sizes = calloc(w->plan.samples, sizeof *w->sizes);
    w->owners = calloc(w->plan.samples, sizeof *w->owners);
    w->reads[0] = calloc(reads, sizeof *w->reads[0]);
    w->reads[1] = calloc(reads, sizeof *w->reads[1]);
    if (!w->sizes || !w->owners || !w->reads[0] || !w->reads[1])
        return emlio_fail_memory(err);
    draw_sizes(w);
    emlio_inverse_partition owners = emlio_ownership_of(&w->plan);
    for (uint64_t i = 0; i < w->plan.samples; i++)
        w->owners[i] = emlio_rank_of_sample(&owners, i);
    return deal_evenly(w) && deal_by_locality(w) ? EMLIO_OK : emlio_fail_memory(err);
}

void emlio_workload_free(emlio_workload *w)
{
    free(w->sizes);
    free(w->owners);
    free(w->reads[0]);
    free(w->reads[1]);
}
