#include "server/cpu_meter.h"

#include "base/clock.h"

/* Adding up the threads' clocks takes a system call for each. */
#define PERIOD (5 * EMLIO_MS)

/* Under the lock. */
static emlio_cpu_power bring_up_to_date(emlio_cpu_meter *meter)
{
    emlio_cpu_power power = emlio_power_estimator_read(meter->estimator);
    double used = emlio_seconds(emlio_cpu_account_time(&meter->account));
    emlio_cpu_energy_charge(&meter->usage, fmax(used - meter->usage.seconds, 0), power);
    return power;
}

void emlio_cpu_meter_charge(emlio_cpu_meter *meter, emlio_data_head *head)
{
    int64_t now = emlio_now();
    if (!meter->estimator || now < atomic_load(&meter->due_at) ||
        pthread_mutex_trylock(&meter->lock) != 0)
        return;
    atomic_store(&meter->due_at, now + PERIOD);
    emlio_cpu_power power = bring_up_to_date(meter);
    int64_t used = (int64_t)(meter->usage.seconds * 1e6), fresh = used - meter->charged_us;
    meter->charged_us = used;
    pthread_mutex_unlock(&meter->lock);
    head->cpu_us = (uint32_t)EMLIO_MIN(fresh, UINT32_MAX);
    head->milliwatts = (uint32_t)fmin(power.watts * 1e3 + 0.5, UINT32_MAX);
    head->measured = power.measured;
}

emlio_cpu_energy emlio_cpu_meter_usage(emlio_cpu_meter *meter)
{
    pthread_mutex_lock(&meter->lock);
    bring_up_to_date(meter);
    emlio_cpu_energy usage = meter->usage;
    pthread_mutex_unlock(&meter->lock);
    return usage;
}
