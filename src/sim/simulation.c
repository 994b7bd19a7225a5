#include <math.h>
#include <stdlib.h>

#include "base/util.h"
#include "base/watch.h"
#include "sim/model.h"

enum {
    SIZES = EMLIO_SWEEP_SIZES,
    SIZES_TO_DATASET = 4, /* this size holds it exactly, which is too little for unlucky ranks */
    HALVINGS = 5,
    MAX_COUNTED = 1 << 30
};

const char *const emlio_sim_policy_names[] = {"lower_bound", "naive",       "staging",
                                              "lru",         "clairvoyant", "locality"};

/* At the whole job's size. */
static emlio_traffic traffic_of_epoch(const emlio_workload *w, const emlio_traffic *all,
                                      size_t epoch)
{
    double stretch =
        (double)emlio_plan_rank_samples(&w->whole) / (double)emlio_plan_rank_samples(&w->plan);
    size_t batches = w->steps * w->plan.world_size;
    emlio_traffic sum = {0};
    for (const emlio_traffic *t = all + epoch * batches; t < all + (epoch + 1) * batches; t++) {
        for (int tier = EMLIO_TIER_RAM; tier <= EMLIO_TIER_DISK; tier++) {
            sum.own[tier] += stretch * t->own[tier];
            sum.peer[tier] += stretch * t->peer[tier];
        }
        sum.origin += stretch * t->origin;
    }
    return sum;
}

static emlio_sim_epoch epoch_of(const emlio_scenario *s, emlio_sim_policy policy, emlio_traffic t,
                                double seconds)
{
    double coarse = emlio_cost_coarse_epoch(s, policy, &t);
    if (policy == EMLIO_SIM_BOUND)
        t = (emlio_traffic){0};
    return (emlio_sim_epoch){
        seconds, coarse, {t.own[0], t.own[1], t.peer[0] + t.peer[1], t.origin}};
}

static void add_epoch(emlio_sim_epoch *sum, const emlio_sim_epoch *part, double weight)
{
    sum->seconds += weight * part->seconds;
    sum->coarse_seconds += weight * part->coarse_seconds;
    for (int tier = 0; tier < EMLIO_TIERS; tier++)
        sum->bytes[tier] += weight * part->bytes[tier];
}

static void extend(emlio_sim_result *r, size_t simulated, size_t epochs)
{
    for (size_t i = 0; i < epochs; i++) {
        if (i >= simulated)
            r->epochs[i] = r->epochs[simulated - 1];
        add_epoch(&r->total, &r->epochs[i], 1);
        if (i > 0)
            add_epoch(&r->later, &r->epochs[i], 1 / (double)(epochs - 1));
    }
}

/* False if memory runs out, and there is then nothing to free. */
static bool run_policy(const emlio_workload *w, emlio_sim_policy policy,
                       emlio_sim_capacity capacity, emlio_sim_result *r)
{
    size_t epochs = (size_t)w->scenario->epochs;
    *r = (emlio_sim_result){.epochs = calloc(epochs, sizeof *r->epochs)};
    emlio_traffic *traffic = calloc(w->epochs * w->steps * w->plan.world_size, sizeof *traffic);
    double *seconds = calloc(w->epochs + 1, sizeof *seconds);
    bool ok = r->epochs && traffic && seconds && emlio_sim_traffic(w, policy, capacity, traffic) &&
              emlio_time_epochs(w, policy, traffic, seconds);
    if (ok) {
        for (size_t i = 0; i < w->epochs; i++)
            r->epochs[i] =
                epoch_of(w->scenario, policy, traffic_of_epoch(w, traffic, i), seconds[i]);
        extend(r, w->epochs, epochs);
    } else {
        free(r->epochs);
        r->epochs = NULL;
    }
    free(traffic);
    free(seconds);
    return ok;
}

typedef struct sweep_search {
    const emlio_workload *workload;
    emlio_sweep *sweep;
    double bound;
    bool failed; /* for lack of memory */
} sweep_search;

static double ratio_at(sweep_search *s, emlio_sim_capacity capacity)
{
    emlio_sim_result result;
    s->failed = s->failed || !run_policy(s->workload, s->sweep->policy, capacity, &result);
    if (s->failed)
        return INFINITY;
    free(result.epochs);
    return result.later.seconds / s->bound;
}

static bool is_enough(const sweep_search *s, double ratio)
{
    return ratio <= 1 + s->workload->scenario->margin;
}

/* Narrows down `*size`, a member of `capacity`, below the first of `sizes` that is enough. */
static uint64_t find_least(sweep_search *s, const uint64_t *sizes, const double *ratios,
                           const emlio_sim_capacity *capacity, uint64_t *size)
{
    size_t first = 0;
    while (first < SIZES && !is_enough(s, ratios[first]))
        first++;
    if (first == 0 || first == SIZES)
        return first ? EMLIO_NEVER_ENOUGH : 0;
    uint64_t too_little = sizes[first - 1], enough = sizes[first];
    for (int i = 0; i < HALVINGS; i++) {
        *size = too_little + (enough - too_little) / 2;
        *(is_enough(s, ratio_at(s, *capacity)) ? &enough : &too_little) = *size;
    }
    return enough;
}

static void choose_sizes(const emlio_scenario *s, emlio_sweep *sweep)
{
    double share = (double)s->samples * (double)s->size / (double)s->ranks;
    for (int i = 0; i < SIZES; i++) {
        double ram = ceil(share * i / SIZES_TO_DATASET);
        sweep->ram[i] = (uint64_t)fmin(ram, 0x1p62);
        sweep->disk[i] = (uint64_t)fmin(ram * (double)s->ranks_per_node, 0x1p62);
    }
}

static void sweep_ram(sweep_search *s, size_t row)
{
    emlio_sweep *sweep = s->sweep;
    emlio_sim_capacity capacity = {.disk = sweep->disk[row]};
    for (size_t i = 0; i < SIZES; i++)
        sweep->ratios[row][i] = ratio_at(s, (emlio_sim_capacity){sweep->ram[i], capacity.disk});
    sweep->least_ram[row] = find_least(s, sweep->ram, sweep->ratios[row], &capacity, &capacity.ram);
}

/* The job has two epochs or more. `bound` is the lower bound's seconds for a later one. */
static emlio_status run_sweep(const emlio_workload *w, double bound, const emlio_watch *watch,
                              emlio_sweep *sweep, emlio_error *err)
{
    sweep_search s = {.workload = w, .sweep = sweep, .bound = bound};
    sweep->policy =
        w->scenario->sweep == EMLIO_SWEEP_LOCALITY ? EMLIO_SIM_LOCALITY : EMLIO_SIM_CLAIRVOYANT;
    choose_sizes(w->scenario, sweep);
    double without_ram[SIZES];
    for (size_t row = 0; row < SIZES; row++) {
        emlio_status rc = emlio_watch_progress(watch, "sweeping", row, SIZES, err);
        if (rc != EMLIO_OK)
            return rc;
        sweep_ram(&s, row);
        without_ram[row] = sweep->ratios[row][0];
    }
    emlio_sim_capacity capacity = {0};
    sweep->least_disk = find_least(&s, sweep->disk, without_ram, &capacity, &capacity.disk);
    return s.failed ? emlio_fail_memory(err) : EMLIO_OK;
}

static void count_reads(const emlio_plan *plan, uint64_t epochs, emlio_pick *picks, uint16_t *reads)
{
    for (emlio_cursor at = {0}; at.epoch < epochs; at = emlio_plan_advance(plan, at)) {
        emlio_plan_picks(plan, at, picks);
        for (uint32_t i = emlio_plan_batch_size(plan, at.position); i-- > 0;)
            reads[picks[i].sample] += picks[i].repeat == 0;
    }
}

static emlio_status count_accesses(emlio_simulation *sim, emlio_error *err)
{
    const emlio_scenario *s = &sim->scenario;
    emlio_plan plan = emlio_plan_of_scenario(s);
    uint64_t epochs = (uint64_t)s->epochs;
    if (plan.samples > MAX_COUNTED || emlio_plan_rank_samples(&plan) * epochs > MAX_COUNTED)
        return emlio_fail(err, EMLIO_EINVAL,
                          "reads can be counted for up to %d samples, and as many reads by a rank",
                          MAX_COUNTED);
    uint16_t *reads = calloc(plan.samples, sizeof *reads);
    emlio_pick *picks = calloc(emlio_plan_batch_size(&plan, 0), sizeof *picks);
    sim->access_counts = calloc(epochs + 1, sizeof *sim->access_counts);
    bool ok = reads && picks && sim->access_counts;
    if (ok)
        count_reads(&plan, epochs, picks, reads);
    for (uint64_t i = 0; ok && i < plan.samples; i++) {
        sim->access_counts[reads[i]]++;
        sim->access_count_size = EMLIO_MAX(sim->access_count_size, (size_t)reads[i] + 1);
    }
    free(reads);
    free(picks);
    return ok ? EMLIO_OK : emlio_fail_memory(err);
}

emlio_status emlio_simulation_run(emlio_simulation *sim, bool with_access_counts,
                                  const emlio_watch *watch, emlio_error *err)
{
    const emlio_scenario *s = &sim->scenario;
    emlio_status rc = with_access_counts ? count_accesses(sim, err) : EMLIO_OK;
    if (rc != EMLIO_OK)
        return rc;
    emlio_workload w;
    rc = emlio_workload_init(&w, s, err);
    for (emlio_sim_policy policy = 0; rc == EMLIO_OK && policy < EMLIO_SIM_POLICIES; policy++)
        if (!run_policy(&w, policy, s->capacity, &sim->results[policy]))
            rc = emlio_fail_memory(err);
    sim->samples = w.plan.samples;
    sim->epochs = w.epochs;
    sim->moved = w.moved;
    sim->ranks_fed = emlio_cost_ranks_fed(s);
    sim->swept = s->sweep != EMLIO_SWEEP_NONE && s->epochs > 1;
    if (rc == EMLIO_OK && sim->swept)
        rc = run_sweep(&w, sim->results[EMLIO_SIM_BOUND].later.seconds, watch, &sim->sweep, err);
    emlio_workload_free(&w);
    return rc;
}

void emlio_simulation_free(emlio_simulation *sim)
{
    for (int policy = 0; policy < EMLIO_SIM_POLICIES; policy++)
        free(sim->results[policy].epochs);
    free(sim->access_counts);
}
