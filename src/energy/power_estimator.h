/* What a second of CPU time costs on this node just now. It has no thread: it reads the counters
 * when it is asked, a few times a second at most. Any thread. */
#ifndef EMLIO_ENERGY_POWER_ESTIMATOR_H
#define EMLIO_ENERGY_POWER_ESTIMATOR_H

#include "energy/types.h"

typedef struct emlio_gauge emlio_gauge;

typedef struct emlio_price {
    double watts; /* joules for a CPU second */
    bool measured;
} emlio_price;

/* CPU time and its energy. All zeros is none. */
typedef struct emlio_bill {
    double seconds, joules;
    double measured_seconds; /* those whose price came from counters */
} emlio_bill;

emlio_status emlio_gauge_new(emlio_gauge **gauge, emlio_error *err);
void emlio_gauge_free(emlio_gauge *gauge);

emlio_price emlio_gauge_price(emlio_gauge *gauge);

/* What the prices are made of. */
const emlio_basis *emlio_gauge_basis(const emlio_gauge *gauge);

static inline void emlio_bill_charge(emlio_bill *bill, double seconds, emlio_price price)
{
    bill->seconds += seconds;
    bill->joules += seconds * price.watts;
    bill->measured_seconds += price.measured ? seconds : 0;
}

static inline void emlio_bill_add(emlio_bill *bill, const emlio_bill *other, double times)
{
    bill->seconds += times * other->seconds;
    bill->joules += times * other->joules;
    bill->measured_seconds += times * other->measured_seconds;
}

/* The first moments are priced by the model even where there are counters. */
static inline emlio_energy_kind emlio_bill_kind(const emlio_bill *bill)
{
    return bill->measured_seconds > 0.9 * bill->seconds ? EMLIO_MEASURED : EMLIO_ESTIMATED;
}

#endif
