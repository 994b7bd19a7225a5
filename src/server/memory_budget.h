/* Memory for the answers to fetches. It is reserved before they are read, in the order asked, but
 * first for clients that hold none. No client gets more than half. Any thread. */
#ifndef EMLIO_SERVER_MEMORY_BUDGET_H
#define EMLIO_SERVER_MEMORY_BUDGET_H

#include <pthread.h>
#include <stdint.h>

#include "base/list.h"

#define EMLIO_BUDGET_BYTES (128 * EMLIO_MIB)

typedef struct emlio_budget {
    pthread_mutex_t lock;
    uint64_t used;
    emlio_link held, waiting;
} emlio_budget;

/* Set the first three members. */
typedef struct emlio_reservation {
    const void *client;
    uint64_t size; /* at most a quarter of a pantry */
    /* Called on any thread, under the pantry's lock. */
    void (*granted)(struct emlio_reservation *ration);

    emlio_budget *pantry; /* NULL once it has been given back */
    emlio_link link;
    bool waiting;
} emlio_reservation;

/* For free(), or NULL. */
emlio_budget *emlio_pantries_new(size_t count);

void emlio_budget_ask(emlio_budget *pantry, emlio_reservation *ration);

/* These three are for the thread that asked, and do nothing once it has been given back. */

/* Gives it back if it has not been granted yet, and says so. */
bool emlio_reservation_withdraw(emlio_reservation *ration);
void emlio_reservation_give_back(emlio_reservation *ration);
/* Whether others are waiting for its pantry. */
bool emlio_reservation_is_missed(const emlio_reservation *ration);

#endif
