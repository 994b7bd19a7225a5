/* The watts that a busy CPU draws on this node just now. It has no thread: it reads the counters
 * when it is asked, a few times a second at most. Any thread. */
#ifndef EMLIO_ENERGY_POWER_ESTIMATOR_H
#define EMLIO_ENERGY_POWER_ESTIMATOR_H

#include "base/cpu_account.h"
#include "energy/summary.h"

typedef struct emlio_power_estimator emlio_power_estimator;

emlio_status emlio_power_estimator_new(emlio_power_estimator **estimator, emlio_error *err);
void emlio_power_estimator_free(emlio_power_estimator *estimator);

emlio_cpu_power emlio_power_estimator_read(emlio_power_estimator *estimator);

/* Where its figures come from. */
const emlio_provenance *emlio_power_estimator_provenance(const emlio_power_estimator *estimator);

/* The model stands in for the first moments even where there are counters. */
static inline emlio_energy_kind emlio_cpu_energy_kind(const emlio_cpu_energy *energy)
{
    return energy->measured_seconds > 0.9 * energy->seconds ? EMLIO_MEASURED : EMLIO_ESTIMATED;
}

#endif
