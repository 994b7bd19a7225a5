/* What each rank reads at each step, as the loader would plan it. It is worked out once, for every
 * policy and cache size. A large job is stood in for by one with fewer samples and epochs, but the
 * same ranks and batches. */
#ifndef EMLIO_SIM_WORKLOAD_H
#define EMLIO_SIM_WORKLOAD_H

#include "plan/plan.h"
#include "sim/scenario.h"

typedef struct emlio_sim_workload {
    const emlio_scenario *scenario;
    emlio_plan whole; /* the scenario's job */
    emlio_plan plan;  /* the one that is simulated. If it is smaller, its batches are all full. */
    size_t epochs, steps; /* that are simulated; the steps are those of one epoch */
    double scale;         /* the share of the samples that is simulated */
    double *sizes;        /* of each sample */
    uint32_t *homes;
    uint32_t *reads[2]; /* by partition, in the order of epoch, step and rank */
    double moved;       /* the share that locality takes from its home, after the first epoch */
} emlio_sim_workload;

typedef struct emlio_sim_batch {
    const uint32_t *samples;
    uint32_t count;
} emlio_sim_batch;

emlio_plan emlio_plan_of_scenario(const emlio_scenario *scenario);

/* Borrows the scenario. Free the workload on failure too. */
emlio_status emlio_workload_init(emlio_sim_workload *workload, const emlio_scenario *scenario,
                                 emlio_error *err);
void emlio_workload_free(emlio_sim_workload *workload);

/* One rank's batch. Steps are counted from the start of the job. */
emlio_sim_batch emlio_workload_batch(const emlio_sim_workload *workload, emlio_partition partition,
                                     size_t step, uint32_t rank);

/* The samples of every rank's batch in that step. */
uint32_t emlio_workload_batch_size(const emlio_sim_workload *workload, size_t step);

#endif
