/* One policy's times and bytes in every epoch of the whole job, by both cost models. */
#ifndef EMLIO_SIM_RESULT_H
#define EMLIO_SIM_RESULT_H

#include "plan/cache_admission.h"
#include "sim/traffic.h"

/* "lower_bound", "naive", "staging", "lru", "clairvoyant" and "locality". */
extern const char *const emlio_sim_policy_names[];

typedef struct emlio_outcome {
    double seconds;            /* in NoPFS's model */
    double coarse_seconds;     /* in Yang and Cong's */
    double bytes[EMLIO_TIERS]; /* of all ranks */
} emlio_outcome;

typedef struct emlio_forecast {
    emlio_outcome *epochs; /* for free() */
    emlio_outcome total;
    emlio_outcome later; /* the mean of the epochs after the first; zeros if there are none */
} emlio_forecast;

/* False if memory runs out, and there is then nothing to free. */
bool emlio_forecast_make(const emlio_workload *workload, emlio_sim_policy policy, emlio_room room,
                         emlio_forecast *forecast);

#endif
