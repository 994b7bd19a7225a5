#include "server/memory_budget.h"

#include <stdlib.h>

#define ONE_CLIENT (EMLIO_BUDGET_BYTES / 2)
/* The last quarter of that is for rations of this size at most, which a socket soon takes. */
#define MODEST EMLIO_MIB

emlio_budget *emlio_pantries_new(size_t count)
{
    emlio_budget *pantries = calloc(count, sizeof *pantries);
    for (size_t i = 0; pantries && i < count; i++) {
        pantries[i] = (emlio_budget){.lock = PTHREAD_MUTEX_INITIALIZER};
        emlio_list_init(&pantries[i].held);
        emlio_list_init(&pantries[i].waiting);
    }
    return pantries;
}

/* These three are called under the lock. */
static uint64_t held_by(const emlio_budget *pantry, const void *client)
{
    uint64_t total = 0;
    EMLIO_LIST_EACH (link, &pantry->held) {
        const emlio_reservation *held = EMLIO_CONTAINER(link, emlio_reservation, link);
        total += held->client == client ? held->size : 0;
    }
    return total;
}

/* False if one has to wait for the pantry as a whole, and so must not be overtaken. */
static bool grant_in_order(emlio_budget *pantry, bool newcomers_only)
{
    const void *client = NULL;
    uint64_t held = 0;
    EMLIO_LIST_EACH (link, &pantry->waiting) {
        emlio_reservation *ration = EMLIO_CONTAINER(link, emlio_reservation, link);
        if (ration->client != client)
            held = held_by(pantry, client = ration->client);
        uint64_t most = ration->size <= MODEST ? ONE_CLIENT : ONE_CLIENT / 4 * 3;
        if ((newcomers_only && held > 0) || held + ration->size > most)
            continue;
        if (pantry->used + ration->size > EMLIO_BUDGET_BYTES)
            return false;
        pantry->used += ration->size;
        held += ration->size;
        emlio_list_remove(link);
        emlio_list_append(&pantry->held, link);
        ration->waiting = false;
        ration->granted(ration);
    }
    return true;
}

static void grant(emlio_budget *pantry)
{
    if (grant_in_order(pantry, true))
        grant_in_order(pantry, false);
}

void emlio_budget_ask(emlio_budget *pantry, emlio_reservation *ration)
{
    pthread_mutex_lock(&pantry->lock);
    ration->pantry = pantry;
    ration->waiting = true;
    emlio_list_append(&pantry->waiting, &ration->link);
    grant(pantry);
    pthread_mutex_unlock(&pantry->lock);
}

static bool release(emlio_reservation *ration, bool even_if_granted)
{
    emlio_budget *pantry = ration->pantry;
    if (!pantry)
        return false;
    pthread_mutex_lock(&pantry->lock);
    bool released = ration->waiting || even_if_granted;
    if (released) {
        pantry->used -= ration->waiting ? 0 : ration->size;
        emlio_list_remove(&ration->link);
        ration->pantry = NULL;
        grant(pantry);
    }
    pthread_mutex_unlock(&pantry->lock);
    return released;
}

bool emlio_reservation_withdraw(emlio_reservation *ration)
{
    return release(ration, false);
}

void emlio_reservation_give_back(emlio_reservation *ration)
{
    release(ration, true);
}

bool emlio_reservation_is_missed(const emlio_reservation *ration)
{
    emlio_budget *pantry = ration->pantry;
    if (!pantry)
        return false;
    pthread_mutex_lock(&pantry->lock);
    bool missed = !emlio_list_empty(&pantry->waiting);
    pthread_mutex_unlock(&pantry->lock);
    return missed;
}
