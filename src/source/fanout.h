/* A request, cut into pieces whose items have the same holders and owner. A piece may make a trip
 * to each of them. A trip that loses the race outlives the request, so it borrows nothing from it.
 * No I/O. */
#ifndef EMLIO_SOURCE_FANOUT_H
#define EMLIO_SOURCE_FANOUT_H

#include "source/shard_map.h"
#include "source/source.h"
#include "wire/replica_balancer.h"

typedef struct emlio_split emlio_split;

typedef struct emlio_piece {
    emlio_errand errand;
    emlio_split *split;
    const uint64_t *places; /* in the low half of each: an item's place in the request */
    uint32_t count;
    bool *refused;     /* by each member, at some time */
    uint32_t refusers; /* how many those are */
    bool answered, settled;
    int64_t settle_at; /* if not 0, when to stop waiting for a second opinion */
} emlio_piece;

struct emlio_split {
    emlio_link link;
    emlio_request *whole; /* NULL once it has completed */
    emlio_selection selection;
    emlio_strings names;
    emlio_bytes crops;
    uint64_t *places;
    emlio_link trips;
    emlio_piece *pieces;
    uint32_t count, unsettled;
};

typedef struct emlio_trip {
    emlio_request request;
    emlio_piece *piece;
    uint32_t member;
    emlio_link link; /* among its split's */

    /* The router's own. */
    void *router;
    emlio_link landed;
    emlio_error failure;

    emlio_item items[];
} emlio_trip;

/* These two return NULL if memory runs out. */
emlio_split *emlio_split_new(emlio_request *whole, const emlio_routes *routes);
emlio_trip *emlio_trip_new(emlio_piece *piece, const emlio_routes *routes, uint32_t member);

/* Moves what the request lacks, or has only damaged, out of a trip that succeeded. Returns whether
 * all the piece's items are now sound. */
bool emlio_trip_unload(emlio_trip *trip);

void emlio_trip_free(emlio_trip *trip);
/* It has no trips. Accepts NULL. */
void emlio_split_free(emlio_split *split);

#endif
