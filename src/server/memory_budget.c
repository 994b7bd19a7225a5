#include "server/memory_budget.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#define PIPELINING_LIMIT (48 * EMLIO_MIB)
/* With this much unsent, replies are as small as they get, and stalled clients must go. */
#define CEILING (256 * EMLIO_MIB)
#define DEFAULT_REPLY (4 * EMLIO_MIB)
#define MIN_REPLY (32 * EMLIO_KIB)
/* Any connection may hold an answer of this size without waiting. */
#define SMALL_ANSWER (128 * EMLIO_KIB)
#define QUOTA (128 * EMLIO_MIB)
#define CLIENT_QUOTA (QUOTA / 2)
/* The last quarter of that is for answers of this size at most, which a socket soon takes. */
#define MEDIUM_ANSWER EMLIO_MIB
enum {
    REPLY_SHARES = 32, /* a reply takes at most one part in so many of the room below the ceiling */
    FETCH_KINDS = EMLIO_OP_FETCH_HELD - EMLIO_OP_FETCH + 1
};

/* A fetch of one kind may wait for one of the next at another daemon, and those of one dataset for
 * a store that is down. So each kind and dataset has a quota of its own, and what is only reserved
 * does not shorten replies. */
typedef struct emlio_fetch_quota {
    pthread_mutex_t lock;
    uint64_t reserved;
    emlio_link held, waiting;
    bool for_peers;
} fetch_quota;

struct emlio_budget {
    atomic_uint_fast64_t used;
    fetch_quota quotas[];
};

emlio_budget *emlio_budget_new(size_t dataset_count)
{
    size_t count = dataset_count * FETCH_KINDS;
    emlio_budget *budget = calloc(1, sizeof *budget + count * sizeof(fetch_quota));
    for (size_t i = 0; budget && i < count; i++) {
        fetch_quota *quota = &budget->quotas[i];
        *quota = (fetch_quota){.lock = PTHREAD_MUTEX_INITIALIZER, .for_peers = i % FETCH_KINDS > 0};
        emlio_list_init(&quota->held);
        emlio_list_init(&quota->waiting);
    }
    return budget;
}

void emlio_budget_charge(emlio_budget *budget, uint64_t *charged, uint64_t bytes)
{
    if (bytes != *charged)
        atomic_fetch_add(&budget->used, bytes - *charged);
    *charged = bytes;
}

uint64_t emlio_budget_used(const emlio_budget *budget)
{
    return atomic_load(&budget->used);
}

bool emlio_budget_allows_pipelining(const emlio_budget *budget)
{
    return emlio_budget_used(budget) < PIPELINING_LIMIT;
}

uint64_t emlio_budget_reply_size(const emlio_budget *budget)
{
    uint64_t used = emlio_budget_used(budget);
    return EMLIO_CLAMP((CEILING - EMLIO_MIN(used, CEILING)) / REPLY_SHARES, MIN_REPLY,
                       DEFAULT_REPLY);
}

/* These three are called under the lock. */
static uint64_t held_by(const fetch_quota *quota, const void *client)
{
    uint64_t total = 0;
    EMLIO_LIST_EACH (link, &quota->held) {
        const emlio_reservation *held = EMLIO_CONTAINER(link, emlio_reservation, link);
        total += held->client == client ? held->size : 0;
    }
    return total;
}

/* False if one has to wait for the quota as a whole, and so must not be overtaken. */
static bool grant_in_order(fetch_quota *quota, bool newcomers_only)
{
    const void *client = NULL;
    uint64_t held = 0;
    EMLIO_LIST_EACH (link, &quota->waiting) {
        emlio_reservation *next = EMLIO_CONTAINER(link, emlio_reservation, link);
        if (next->client != client)
            held = held_by(quota, next->client);
        client = next->client;
        uint64_t limit = next->size <= MEDIUM_ANSWER ? CLIENT_QUOTA : CLIENT_QUOTA / 4 * 3;
        if ((newcomers_only && held > 0) || held + next->size > limit)
            continue;
        if (quota->reserved + next->size > QUOTA)
            return false;
        quota->reserved += next->size;
        held += next->size;
        emlio_list_remove(link);
        emlio_list_append(&quota->held, link);
        next->waiting = false;
        next->granted(next);
    }
    return true;
}

static void grant(fetch_quota *quota)
{
    if (grant_in_order(quota, true))
        grant_in_order(quota, false);
}

void emlio_budget_reserve(emlio_budget *budget, size_t dataset, emlio_op fetch,
                          emlio_reservation *reservation)
{
    if (reservation->size <= SMALL_ANSWER) {
        reservation->granted(reservation);
        return;
    }
    fetch_quota *quota = &budget->quotas[dataset * FETCH_KINDS + fetch - EMLIO_OP_FETCH];
    pthread_mutex_lock(&quota->lock);
    reservation->quota = quota;
    reservation->waiting = true;
    emlio_list_append(&quota->waiting, &reservation->link);
    grant(quota);
    pthread_mutex_unlock(&quota->lock);
}

static bool release(emlio_reservation *reservation, bool even_if_granted)
{
    fetch_quota *quota = reservation->quota;
    if (!quota)
        return false;
    pthread_mutex_lock(&quota->lock);
    bool released = reservation->waiting || even_if_granted;
    if (released) {
        quota->reserved -= reservation->waiting ? 0 : reservation->size;
        emlio_list_remove(&reservation->link);
        reservation->quota = NULL;
        grant(quota);
    }
    pthread_mutex_unlock(&quota->lock);
    return released;
}

bool emlio_reservation_cancel(emlio_reservation *reservation)
{
    return release(reservation, false);
}

void emlio_reservation_release(emlio_reservation *reservation)
{
    release(reservation, true);
}

bool emlio_budget_is_short(const emlio_budget *budget, const emlio_reservation *reservation)
{
    if (emlio_budget_used(budget) >= CEILING)
        return true;
    /* Another daemon reads its own part from the origin before it reads our answer. */
    fetch_quota *quota = reservation ? reservation->quota : NULL;
    if (!quota || quota->for_peers)
        return false;
    pthread_mutex_lock(&quota->lock);
    bool others_wait = !emlio_list_empty(&quota->waiting);
    pthread_mutex_unlock(&quota->lock);
    return others_wait;
}
