/* Charges a server's CPU time to its replies, so that each client learns what it has cost. A reply
 * carries all that was used since the last one that carried any, whoever that was for. Over many
 * replies, each client thereby pays for about its share. Any thread. */
#ifndef EMLIO_SERVER_CPU_METER_H
#define EMLIO_SERVER_CPU_METER_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/cpu_account.h"
#include "energy/power_estimator.h"
#include "wire/read_msg.h"

typedef struct emlio_cpu_meter {
    emlio_cpu_account account;        /* of the threads that serve; indexing is not charged */
    emlio_power_estimator *estimator; /* NULL if nothing is charged */
    atomic_int_fast64_t due_at;
    pthread_mutex_t lock; /* yours to set up */
    emlio_cpu_energy usage;
    int64_t charged_us;
} emlio_cpu_meter;

void emlio_cpu_meter_charge(emlio_cpu_meter *meter, emlio_data_head *head);

/* All that has been used so far. It needs an estimator. */
emlio_cpu_energy emlio_cpu_meter_usage(emlio_cpu_meter *meter);

#endif
