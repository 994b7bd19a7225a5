/* Reads from the caches of a job's other ranks. A job may have thousands, so one thread keeps one
 * connection to each, made on first use. Nothing is retried, since the origin can always answer: a
 * peer that fails or is late is marked down until a handshake with it succeeds. Any thread. */
#ifndef EMLIO_SOURCE_RANK_PEERS_H
#define EMLIO_SOURCE_RANK_PEERS_H

#include "rpc/credentials.h"
#include "source/source.h"

typedef struct emlio_rank_peers emlio_rank_peers;

typedef struct emlio_rank_peers_setup {
    uint32_t count;
    const char *dataset;
    emlio_credentials *credentials;
    uint64_t snapshot;
    emlio_watch log;
    /* How much longer than usual an answer may take, because the origin would be slow too. */
    int64_t (*allowance)(void *context);
    void *context;
} emlio_rank_peers_setup;

emlio_status emlio_rank_peers_new(const emlio_rank_peers_setup *setup, emlio_rank_peers **self,
                                  emlio_error *err);
/* Every request must have completed. */
void emlio_rank_peers_free(emlio_rank_peers *self);

/* Requests for a rank that has no address yet wait for it, a few seconds at most. */
void emlio_rank_peers_locate(emlio_rank_peers *self, uint32_t rank, const emlio_address *address);

bool emlio_rank_peers_usable(emlio_rank_peers *self, uint32_t rank);

/* One request to a peer. */
typedef struct emlio_peer_query {
    /* Set its selection, items, count and complete, which is never given a failure. The first
     * `answered` samples are then in memory and checked; those that the peer lacks are `damaged`.
     */
    emlio_request request;
    uint32_t rank;
    int64_t excused; /* the result: how long it waited for the peer to start, or for its origin */

    int64_t asked_at; /* the rest is the module's own */
    struct emlio_sent_query *sent;
} emlio_peer_query;

void emlio_rank_peers_ask(emlio_rank_peers *self, emlio_peer_query *query);

/* Some queries' `canceled` has been set. */
void emlio_rank_peers_notice_cancels(emlio_rank_peers *self);

#endif
