/* One policy's times and bytes in every epoch of the whole job, by both cost models. */
#ifndef EMLIO_SIM_RESULT_H
#define EMLIO_SIM_RESULT_H

#include "plan/cache_admission.h"
#include "sim/traffic.h"

/* "lower_bound", "naive", "staging", "lru", "clairvoyant" and "locality". */
extern const char *const emlio_sim_policy_names[];

typedef struct emlio_sim_epoch {
    double seconds;            /* in NoPFS's model */
    double coarse_seconds;     /* in Yang and Cong's */
    double bytes[EMLIO_TIERS]; /* of all ranks */
} emlio_sim_epoch;

typedef struct emlio_sim_result {
    emlio_sim_epoch *epochs; /* for free() */
    emlio_sim_epoch total;
    emlio_sim_epoch later; /* the mean of the epochs after the first; zeros if there are none */
} emlio_sim_result;

/* False if memory runs out, and there is then nothing to free. */
bool emlio_sim_run(const emlio_sim_workload *workload, emlio_sim_policy policy,
                   emlio_sim_capacity room, emlio_sim_result *forecast);

#endif
