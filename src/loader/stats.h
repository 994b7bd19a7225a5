/* What a loader has delivered, waited for and cost, at its own end and at the daemons'. The
 * loader's lock guards it. */
#ifndef EMLIO_LOADER_STATS_H
#define EMLIO_LOADER_STATS_H

#include "energy/power_estimator.h"
#include "loader/dataset.h"
#include "loader/diagnosis.h"
#include "loader/pipeline.h"

/* Running totals of CPU time and delivered samples: the loader's, and all its dataset's. */
typedef struct emlio_cpu_totals {
    int64_t own_time, dataset_time;
    uint64_t own_samples, dataset_samples;
} emlio_cpu_totals;

typedef struct emlio_stats {
    emlio_dataset *dataset;
    emlio_cpu_account account; /* of the workers, and of the caller while it is inside */
    uint64_t batches, bad_samples;
    emlio_timers timers;
    /* The source's counts when the loader was opened. */
    uint64_t reconnects_before, samples_before;
    emlio_cpu_energy storage_before;

    emlio_power_estimator *estimator;
    emlio_cpu_energy trainer;
    emlio_cpu_totals charged; /* what is in `trainer` */
    int64_t charge_at;        /* when to add more */
} emlio_stats;

/* Free its estimator afterwards. */
emlio_status emlio_stats_init(emlio_stats *stats, emlio_dataset *dataset, emlio_error *err);

/* For each batch that is delivered. */
void emlio_stats_count(emlio_stats *stats, const emlio_batch_result *result, int64_t now);

/* What the rest of the loader knows. */
typedef struct emlio_stats_inputs {
    emlio_source_health health;
    emlio_pipeline_stats pipeline;
    uint64_t budget, epoch_samples;
    unsigned threads;
    const uint64_t *bytes_from; /* by tier, if there is a cache */
} emlio_stats_inputs;

emlio_status emlio_stats_json(const emlio_stats *stats, const emlio_stats_inputs *inputs,
                              char **json, emlio_error *err);

#endif
