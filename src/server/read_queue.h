/* One connection's requests, from their arrival until their replies have gone, in order. It is both
 * the disk's read-ahead and the bound on what a client that stops reading can cost. It belongs to
 * the session's thread. */
#ifndef EMLIO_SERVER_READ_QUEUE_H
#define EMLIO_SERVER_READ_QUEUE_H

#include "server/server_state.h"

/* With this much unsent in all, replies are as small as they get, and stalled clients must go. */
#define EMLIO_SERVER_STATE_CEILING (256 * EMLIO_MIB)

/* Whose it is. All that it points to is borrowed. */
typedef struct emlio_session_ctx {
    emlio_server_state *service;
    const emlio_session_host *host;
    emlio_channel *channel;
    emlio_client *client;
    const char *peer;
    size_t dataset;
} emlio_session_ctx;

typedef struct emlio_read_queue {
    emlio_session_ctx patron;
    emlio_link jobs;
    size_t count;
    uint64_t bytes;
    int64_t idle_since; /* when the first job began to keep the socket waiting, or 0 */
} emlio_read_queue;

bool emlio_read_queue_has_room(const emlio_read_queue *queue);

/* Hands a READ to the source, which must outlive the queue's jobs. */
emlio_status emlio_read_queue_take(emlio_read_queue *queue, emlio_source *source, emlio_span body,
                                   emlio_error *err);

/* Takes note of what the source has answered. True if the next reply is among that. */
bool emlio_read_queue_review(emlio_read_queue *queue);

/* Whether a reply has begun to go out. No other frame can be sent until it has ended. */
bool emlio_read_queue_is_sending(const emlio_read_queue *queue);

/* Why the next reply, which has been answered, cannot be sent; or NULL. */
const emlio_error *emlio_read_queue_failure(const emlio_read_queue *queue);

/* Sends what the socket takes of the next reply. False if the connection is lost. */
bool emlio_read_queue_send(emlio_read_queue *queue);

void emlio_read_queue_cancel(emlio_read_queue *queue);
/* Drops the jobs that have been answered. */
void emlio_read_queue_sweep(emlio_read_queue *queue);

#endif
