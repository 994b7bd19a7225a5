/* What a loader has cost, at its own end and at the daemons'. The loader's lock guards it. */
#ifndef EMLIO_LOADER_ENERGY_STATS_H
#define EMLIO_LOADER_ENERGY_STATS_H

#include <jansson.h>

#include "energy/power_estimator.h"
#include "loader/dataset.h"

/* Running totals: CPU time and delivered samples, of the loader and of all its dataset's loaders.
 */
typedef struct emlio_expense_totals {
    int64_t own_time, dataset_time;
    uint64_t own_samples, dataset_samples;
} emlio_expense_totals;

typedef struct emlio_energy_stats {
    emlio_cpu_account account; /* of the workers, and of the caller while it is inside */
    emlio_dataset *dataset;
    emlio_power_estimator *gauge;
    emlio_cpu_energy trainer, storage_before;
    uint64_t samples_before;
    emlio_expense_totals billed; /* what is in `trainer` */
    int64_t bill_at;             /* when to add more */
} emlio_energy_stats;

/* Free it on failure too. */
emlio_status emlio_energy_stats_init(emlio_energy_stats *expenses, emlio_dataset *dataset,
                                     const emlio_source_health *health, emlio_error *err);
void emlio_energy_stats_free(emlio_energy_stats *expenses);

/* For each batch that is delivered. */
void emlio_energy_stats_count(emlio_energy_stats *expenses, uint64_t samples);

/* Call it often: now and then, it prices the latest CPU time before the price can move. */
void emlio_energy_stats_update(emlio_energy_stats *expenses, int64_t now);

typedef struct emlio_sample_counts {
    uint64_t delivered, fetched, epoch; /* in samples */
} emlio_sample_counts;

/* NULL if memory runs out. */
json_t *emlio_energy_stats_json(emlio_energy_stats *expenses, const emlio_source_health *health,
                                emlio_sample_counts work);

#endif
