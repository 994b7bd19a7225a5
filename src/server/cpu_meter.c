#include "server/cpu_meter.h"

#include "base/clock.h"

/* Adding up the threads' clocks takes a system call for each. */
#define PERIOD (5 * EMLIO_MS)

/* Under the lock. */
static emlio_cpu_power bring_up_to_date(emlio_cpu_meter *cpu_meter)
{
    emlio_cpu_power price = emlio_power_estimator_read(cpu_meter->gauge);
    double used = emlio_seconds(emlio_cpu_account_time(&cpu_meter->account));
    emlio_cpu_energy_charge(&cpu_meter->bill, fmax(used - cpu_meter->bill.seconds, 0), price);
    return price;
}

void emlio_cpu_meter_charge(emlio_cpu_meter *cpu_meter, emlio_data_head *head)
{
    int64_t now = emlio_now();
    if (!cpu_meter->gauge || now < atomic_load(&cpu_meter->due_at) ||
        pthread_mutex_trylock(&cpu_meter->lock) != 0)
        return;
    atomic_store(&cpu_meter->due_at, now + PERIOD);
    emlio_cpu_power price = bring_up_to_date(cpu_meter);
    int64_t used = (int64_t)(cpu_meter->bill.seconds * 1e6), fresh = used - cpu_meter->charged_us;
    cpu_meter->charged_us = used;
    pthread_mutex_unlock(&cpu_meter->lock);
    head->cpu_us = (uint32_t)EMLIO_MIN(fresh, UINT32_MAX);
    head->milliwatts = (uint32_t)fmin(price.watts * 1e3 + 0.5, UINT32_MAX);
    head->measured = price.measured;
}

emlio_cpu_energy emlio_cpu_meter_usage(emlio_cpu_meter *cpu_meter)
{
    pthread_mutex_lock(&cpu_meter->lock);
    bring_up_to_date(cpu_meter);
    emlio_cpu_energy bill = cpu_meter->bill;
    pthread_mutex_unlock(&cpu_meter->lock);
    return bill;
}
