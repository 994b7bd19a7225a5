#include "server/cpu_meter.h"

#include "base/clock.h"

/* Adding up the threads' clocks takes a system call for each. */
#define PERIOD (5 * EMLIO_MS)

/* Under the lock. */
static emlio_cpu_power bring_up_to_date(emlio_toll *toll)
{
    emlio_cpu_power price = emlio_power_estimator_read(toll->gauge);
    double used = emlio_seconds(emlio_account_time(&toll->account));
    emlio_cpu_energy_charge(&toll->bill, fmax(used - toll->bill.seconds, 0), price);
    return price;
}

void emlio_toll_charge(emlio_toll *toll, emlio_data_head *head)
{
    int64_t now = emlio_now();
    if (!toll->gauge || now < atomic_load(&toll->due_at) || pthread_mutex_trylock(&toll->lock) != 0)
        return;
    atomic_store(&toll->due_at, now + PERIOD);
    emlio_cpu_power price = bring_up_to_date(toll);
    int64_t used = (int64_t)(toll->bill.seconds * 1e6), fresh = used - toll->charged_us;
    toll->charged_us = used;
    pthread_mutex_unlock(&toll->lock);
    head->cpu_us = (uint32_t)EMLIO_MIN(fresh, UINT32_MAX);
    head->milliwatts = (uint32_t)fmin(price.watts * 1e3 + 0.5, UINT32_MAX);
    head->measured = price.measured;
}

emlio_cpu_energy emlio_toll_bill(emlio_toll *toll)
{
    pthread_mutex_lock(&toll->lock);
    bring_up_to_date(toll);
    emlio_cpu_energy bill = toll->bill;
    pthread_mutex_unlock(&toll->lock);
    return bill;
}
