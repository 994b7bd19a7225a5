#include "server/pantry.h"

#include <stdlib.h>

#define ONE_CLIENT (EMLIO_PANTRY_BYTES / 2)

emlio_pantry *emlio_pantries_new(size_t count)
{
    emlio_pantry *pantries = calloc(count, sizeof *pantries);
    for (size_t i = 0; pantries && i < count; i++) {
        pantries[i] = (emlio_pantry){.lock = PTHREAD_MUTEX_INITIALIZER};
        emlio_list_init(&pantries[i].held);
        emlio_list_init(&pantries[i].waiting);
    }
    return pantries;
}

static bool is_greedy(const emlio_pantry *pantry, const emlio_ration *ration)
{
    if (pantry->used + ration->size <= ONE_CLIENT)
        return false;
    uint64_t total = ration->size;
    EMLIO_LIST_EACH (link, &pantry->held) {
        const emlio_ration *held = EMLIO_CONTAINER(link, emlio_ration, link);
        total += held->client == ration->client ? held->size : 0;
    }
    return total > ONE_CLIENT;
}

/* Under the lock. */
static void grant(emlio_pantry *pantry)
{
    const void *passed_over = NULL;
    EMLIO_LIST_EACH (link, &pantry->waiting) {
        emlio_ration *ration = EMLIO_CONTAINER(link, emlio_ration, link);
        if (ration->client == passed_over || is_greedy(pantry, ration)) {
            passed_over = ration->client;
            continue;
        }
        if (pantry->used + ration->size > EMLIO_PANTRY_BYTES)
            return;
        pantry->used += ration->size;
        emlio_list_remove(link);
        emlio_list_append(&pantry->held, link);
        ration->waiting = false;
        ration->granted(ration);
    }
}

void emlio_pantry_ask(emlio_pantry *pantry, emlio_ration *ration)
{
    pthread_mutex_lock(&pantry->lock);
    ration->pantry = pantry;
    ration->waiting = true;
    emlio_list_append(&pantry->waiting, &ration->link);
    grant(pantry);
    pthread_mutex_unlock(&pantry->lock);
}

static bool release(emlio_ration *ration, bool even_if_granted)
{
    emlio_pantry *pantry = ration->pantry;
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

bool emlio_ration_withdraw(emlio_ration *ration)
{
    return release(ration, false);
}

void emlio_ration_give_back(emlio_ration *ration)
{
    release(ration, true);
}

bool emlio_ration_is_missed(const emlio_ration *ration)
{
    emlio_pantry *pantry = ration->pantry;
    if (!pantry)
        return false;
    pthread_mutex_lock(&pantry->lock);
    bool missed = !emlio_list_empty(&pantry->waiting);
    pthread_mutex_unlock(&pantry->lock);
    return missed;
}
