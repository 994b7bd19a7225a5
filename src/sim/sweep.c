#include "sim/sweep.h"

#include <math.h>
#include <stdlib.h>

#include "base/watch.h"
#include "sim/result.h"

enum {
    SIZES = EMLIO_SWEEP_SIZES,
    SIZES_TO_DATASET = 4, /* this size holds it exactly, which is too little for unlucky ranks */
    HALVINGS = 5
};

typedef struct search {
    const emlio_sim_workload *workload;
    emlio_sweep *sweep;
    double bound;
    bool failed; /* for lack of memory */
} search;

static double ratio_at(search *s, emlio_sim_capacity room)
{
    emlio_sim_result forecast;
    s->failed = s->failed || !emlio_sim_run(s->workload, s->sweep->policy, room, &forecast);
    if (s->failed)
        return INFINITY;
    free(forecast.epochs);
    return forecast.later.seconds / s->bound;
}

static bool is_enough(const search *s, double ratio)
{
    return ratio <= 1 + s->workload->scenario->margin;
}

/* Narrows down `*size`, which is a member of `room`, below the first of `sizes` that is enough. */
static uint64_t find_least(search *s, const uint64_t *sizes, const double *ratios,
                           const emlio_sim_capacity *room, uint64_t *size)
{
    size_t first = 0;
    while (first < SIZES && !is_enough(s, ratios[first]))
        first++;
    if (first == 0 || first == SIZES)
        return first ? EMLIO_NEVER_ENOUGH : 0;
    uint64_t too_little = sizes[first - 1], enough = sizes[first];
    for (int i = 0; i < HALVINGS; i++) {
        *size = too_little + (enough - too_little) / 2;
        *(is_enough(s, ratio_at(s, *room)) ? &enough : &too_little) = *size;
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

static void sweep_ram(search *s, size_t row)
{
    emlio_sweep *sweep = s->sweep;
    emlio_sim_capacity room = {.disk = sweep->disk[row]};
    for (size_t i = 0; i < SIZES; i++)
        sweep->ratios[row][i] = ratio_at(s, (emlio_sim_capacity){sweep->ram[i], room.disk});
    sweep->least_ram[row] = find_least(s, sweep->ram, sweep->ratios[row], &room, &room.ram);
}

emlio_status emlio_sweep_run(const emlio_sim_workload *w, double bound, const emlio_watch *watch,
                             emlio_sweep *sweep, emlio_error *err)
{
    search s = {.workload = w, .sweep = sweep, .bound = bound};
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
    emlio_sim_capacity room = {0};
    sweep->least_disk = find_least(&s, sweep->disk, without_ram, &room, &room.disk);
    return s.failed ? emlio_fail_memory(err) : EMLIO_OK;
}
