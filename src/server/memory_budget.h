/* The memory that a server holds for its clients. Output of any kind is charged to it until it has
 * been sent. What happens when that is much depends on the request: a READ gets a shorter reply,
 * while a fetch, whose answer cannot be cut, waits for a reservation. Any thread. */
#ifndef EMLIO_SERVER_MEMORY_BUDGET_H
#define EMLIO_SERVER_MEMORY_BUDGET_H

#include "base/list.h"
#include "wire/calls.h"

typedef struct emlio_budget emlio_budget;

/* For free(), or NULL. */
emlio_budget *emlio_budget_new(size_t dataset_count);

/* Changes what one holder is charged, which `*charged` keeps. */
void emlio_budget_charge(emlio_budget *budget, uint64_t *charged, uint64_t bytes);
uint64_t emlio_budget_used(const emlio_budget *budget);

/* Whether a connection may have more than one READ at a time. */
bool emlio_budget_allows_pipelining(const emlio_budget *budget);
/* A reply stops after the sample that brings it to this size. */
uint64_t emlio_budget_reply_size(const emlio_budget *budget);

/* Set the first three members. It is used by one thread. */
typedef struct emlio_reservation {
    const void *client;
    uint64_t size; /* at most 32 MiB */
    /* Called once, on any thread. It must not call the budget. */
    void (*granted)(struct emlio_reservation *reservation);

    struct emlio_fetch_quota *quota; /* NULL unless it is waiting or held */
    emlio_link link;
    bool waiting;
} emlio_reservation;

/* They are granted in the order asked, but first to clients that hold none. */
void emlio_budget_reserve(emlio_budget *budget, size_t dataset, emlio_op fetch,
                          emlio_reservation *reservation);
/* Releases it if it is still waiting, and says so. */
bool emlio_reservation_cancel(emlio_reservation *reservation);
/* Harmless if it has been released. */
void emlio_reservation_release(emlio_reservation *reservation);

/* Whether others suffer from what a stalled client holds. `reservation` is its own, or NULL. */
bool emlio_budget_is_short(const emlio_budget *budget, const emlio_reservation *reservation);

#endif
