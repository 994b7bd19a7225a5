/* The simulator's three stages: what is read, where it comes from, and how long that takes. */
#ifndef EMLIO_SIM_MODEL_H
#define EMLIO_SIM_MODEL_H

#include "plan/plan.h"
#include "sim/simulation.h"

/* What each rank reads at each step, as the loader would plan it. It is worked out once, for every
 * policy and cache size. A large job is stood in for by one with fewer samples and epochs, but the
 * same ranks and batches. */
typedef struct emlio_workload {
    const emlio_scenario *scenario;
    emlio_plan whole; /* the scenario's job */
    emlio_plan plan;  /* the one that is simulated. If it is smaller, its batches are all full. */
    size_t epochs, steps; /* that are simulated; the steps are those of one epoch */
    double scale;         /* the fraction of the samples that is simulated */
    double *sizes;        /* of each sample */
    uint32_t *owners;
    uint32_t *reads[2]; /* by partition, in the order of epoch, step and rank */
    double moved; /* the fraction that locality takes from its owners, after the first epoch */
} emlio_workload;

typedef struct emlio_sim_batch {
    const uint32_t *samples;
    uint32_t count;
} emlio_sim_batch;

emlio_plan emlio_plan_of_scenario(const emlio_scenario *scenario);

/* Borrows the scenario. Free the workload on failure too. */
emlio_status emlio_workload_init(emlio_workload *workload, const emlio_scenario *scenario,
                                 emlio_error *err);
void emlio_workload_free(emlio_workload *workload);

/* One rank's batch. Steps are counted from the start of the job. */
emlio_sim_batch emlio_workload_batch(const emlio_workload *workload, emlio_partition partition,
                                     size_t step, uint32_t rank);

/* The samples of every rank's batch in that step. */
uint32_t emlio_workload_batch_size(const emlio_workload *workload, size_t step);

/* The bytes of one rank's batch. The pairs are by EMLIO_TIER_RAM and EMLIO_TIER_DISK. */
typedef struct emlio_traffic {
    double own[2], peer[2], origin;
} emlio_traffic;

/* Adds to `traffic`, which has an entry for every step and, within it, every rank. Time plays no
 * part in that. False if memory runs out. */
bool emlio_sim_traffic(const emlio_workload *workload, emlio_sim_policy policy,
                       emlio_sim_capacity capacity, emlio_traffic *traffic);

/* NoPFS's model, played out batch by batch on every rank. Writes the seconds of each simulated
 * epoch, at the whole job's size. False if memory runs out. */
bool emlio_time_epochs(const emlio_workload *workload, emlio_sim_policy policy,
                       const emlio_traffic *traffic, double *seconds);

/* An epoch in Yang and Cong's model. `traffic` is that of all ranks. */
double emlio_cost_coarse_epoch(const emlio_scenario *scenario, emlio_sim_policy policy,
                               const emlio_traffic *traffic);

double emlio_cost_ranks_fed(const emlio_scenario *scenario);

#endif
