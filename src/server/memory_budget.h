/* Memory for the answers to fetches. It is reserved before they are read, in the order asked, but
 * first for clients that hold none. No client gets more than half. Any thread. */
#ifndef EMLIO_SERVER_MEMORY_BUDGET_H
#define EMLIO_SERVER_MEMORY_BUDGET_H

#include <pthread.h>
#include <stdint.h>

#include "base/list.h"

#define EMLIO_PANTRY_BYTES (128 * EMLIO_MIB)

typedef struct emlio_pantry {
    pthread_mutex_t lock;
    uint64_t used;
    emlio_link held, waiting;
} emlio_pantry;

/* Set the first three members. */
typedef struct emlio_ration {
    const void *client;
    uint64_t size; /* at most a quarter of a pantry */
    /* Called on any thread, under the pantry's lock. */
    void (*granted)(struct emlio_ration *ration);

    emlio_pantry *pantry; /* NULL once it has been given back */
    emlio_link link;
    bool waiting;
} emlio_ration;

/* For free(), or NULL. */
emlio_pantry *emlio_pantries_new(size_t count);

void emlio_pantry_ask(emlio_pantry *pantry, emlio_ration *ration);

/* These three are for the thread that asked, and do nothing once it has been given back. */

/* Gives it back if it has not been granted yet, and says so. */
bool emlio_ration_withdraw(emlio_ration *ration);
void emlio_ration_give_back(emlio_ration *ration);
/* Whether others are waiting for its pantry. */
bool emlio_ration_is_missed(const emlio_ration *ration);

#endif
