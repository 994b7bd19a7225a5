/* What a loader has cost, at its own end and at the daemons'. The loader's lock guards it. */
#ifndef EMLIO_LOADER_ENERGY_STATS_H
#define EMLIO_LOADER_ENERGY_STATS_H

#include <jansson.h>

#include "loader/dataset.h"

/* Running totals: CPU time and delivered samples, of the loader and of all its dataset's loaders.
 */
typedef struct emlio_expense_totals {
    int64_t own_time, dataset_time;
    uint64_t own_samples, dataset_samples;
} emlio_expense_totals;

typedef struct emlio_expenses {
    emlio_account account; /* of the workers, and of the caller while it is inside */
    emlio_dataset *dataset;
    emlio_gauge *gauge;
    emlio_bill trainer, storage_before;
    uint64_t samples_before;
    emlio_expense_totals billed; /* what is in `trainer` */
    int64_t bill_at;             /* when to add more */
} emlio_expenses;

/* Free it on failure too. */
emlio_status emlio_expenses_init(emlio_expenses *expenses, emlio_dataset *dataset,
                                 const emlio_source_health *health, emlio_error *err);
void emlio_expenses_free(emlio_expenses *expenses);

/* For each batch that is delivered. */
void emlio_expenses_count(emlio_expenses *expenses, uint64_t samples);

/* Call it often: now and then, it prices the latest CPU time before the price can move. */
void emlio_expenses_update(emlio_expenses *expenses, int64_t now);

typedef struct emlio_workload {
    uint64_t delivered, fetched, epoch; /* in samples */
} emlio_workload;

/* NULL if memory runs out. */
json_t *emlio_expenses_json(emlio_expenses *expenses, const emlio_source_health *health,
                            emlio_workload work);

#endif
