#include "sim/access_counts.h"

#include <stdlib.h>

#include "base/util.h"
#include "sim/workload.h"

enum {
    MOST_COUNTED = 1 << 30
};

static void count_reads(const emlio_plan *plan, uint64_t epochs, emlio_pick *picks, uint16_t *reads)
{
    for (emlio_cursor at = {0}; at.epoch < epochs; at = emlio_plan_advance(plan, at)) {
        emlio_plan_picks(plan, at, picks);
        for (uint32_t i = emlio_plan_batch_size(plan, at.position); i-- > 0;)
            reads[picks[i].sample] += picks[i].repeat == 0;
    }
}

emlio_status emlio_sim_count_accesses(const emlio_scenario *s, emlio_acl_counts *census,
                                      emlio_error *err)
{
    emlio_plan plan = emlio_plan_of_scenario(s);
    uint64_t epochs = (uint64_t)s->epochs;
    if (plan.samples > MOST_COUNTED || emlio_plan_rank_samples(&plan) * epochs > MOST_COUNTED)
        return emlio_fail(err, EMLIO_EINVAL,
                          "reads can be counted for up to %d samples, and as many reads by a rank",
                          MOST_COUNTED);
    uint16_t *reads = calloc(plan.samples, sizeof *reads);
    emlio_pick *picks = calloc(emlio_plan_batch_size(&plan, 0), sizeof *picks);
    *census = (emlio_acl_counts){.samples = calloc(epochs + 1, sizeof *census->samples)};
    bool sound = reads && picks && census->samples;
    if (sound)
        count_reads(&plan, epochs, picks, reads);
    for (uint64_t i = 0; sound && i < plan.samples; i++) {
        census->samples[reads[i]]++;
        census->count = EMLIO_MAX(census->count, (size_t)reads[i] + 1);
    }
    free(reads);
    free(picks);
    return sound ? EMLIO_OK : emlio_fail_memory(err);
}
