/* A request, cut into subs whose items have the same holders and owner. A sub may make a attempt
 * to each of them. A attempt that loses the race outlives the request, so it borrows nothing from
 * it. No I/O. */
#ifndef EMLIO_SOURCE_FANOUT_H
#define EMLIO_SOURCE_FANOUT_H

#include "source/shard_map.h"
#include "source/source.h"
#include "wire/replica_balancer.h"

typedef struct emlio_fanout emlio_fanout;

typedef struct emlio_subrequest {
    emlio_balancer_entry entry;
    emlio_fanout *fanout;
    const uint64_t *places; /* in the low half of each: an item's place in the request */
    uint32_t count;
    bool *refused;     /* by each member, at some time */
    uint32_t refusers; /* how many those are */
    bool answered, settled;
    int64_t settle_at; /* if not 0, when to stop waiting for a second opinion */
} emlio_subrequest;

struct emlio_fanout {
    emlio_link link;
    emlio_request *whole; /* NULL once it has completed */
    emlio_selection selection;
    emlio_strvec names;
    emlio_bytes crops;
    uint64_t *places;
    emlio_link attempts;
    emlio_subrequest *subs;
    uint32_t count, unsettled;
};

typedef struct emlio_attempt {
    emlio_request request;
    emlio_subrequest *sub;
    uint32_t member;
    emlio_link link; /* among its fanout's */

    /* The router's own. */
    void *router;
    emlio_link landed;
    emlio_error failure;

    emlio_sample items[];
} emlio_attempt;

/* These two return NULL if memory runs out. */
emlio_fanout *emlio_fanout_new(emlio_request *whole, const emlio_shard_map *map);
emlio_attempt *emlio_attempt_new(emlio_subrequest *sub, const emlio_shard_map *map,
                                 uint32_t member);

/* Moves what the request lacks, or has only damaged, out of a attempt that succeeded. Returns
 * whether all the sub's items are now sound. */
bool emlio_attempt_deliver(emlio_attempt *attempt);

void emlio_attempt_free(emlio_attempt *attempt);
/* It has no attempts. Accepts NULL. */
void emlio_fanout_free(emlio_fanout *fanout);

#endif
