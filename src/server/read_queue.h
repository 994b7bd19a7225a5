/* One connection's requests, from their arrival until their replies have gone, in order. It is both
 * the disk's read-ahead and the bound on what a client that stops reading can cost. It belongs to
 * the session's thread. */
#ifndef EMLIO_SERVER_READ_QUEUE_H
#define EMLIO_SERVER_READ_QUEUE_H

#include "server/session.h"

/* Set `ctx`, and initialise `reads`. */
typedef struct emlio_read_queue {
    const emlio_session_ctx *ctx;
    emlio_link reads;
    size_t count;
    uint64_t bytes;
    int64_t idle_since; /* when the first read began to keep the socket waiting, or 0 */
} emlio_read_queue;

bool emlio_read_queue_has_room(const emlio_read_queue *self);

/* Hands a READ to the source, which must outlive the queue. */
emlio_status emlio_read_queue_take(emlio_read_queue *self, emlio_source *source, emlio_span body,
                                   emlio_error *err);

/* Takes note of what the source has answered. True if the next reply is among that. */
bool emlio_read_queue_poll(emlio_read_queue *self);

/* Whether a reply has begun to go out. No other frame can be sent until it has ended. */
bool emlio_read_queue_is_sending(const emlio_read_queue *self);

/* Why the next reply, which has been answered, cannot be sent; or NULL. */
const emlio_error *emlio_read_queue_failure(const emlio_read_queue *self);

/* Sends what the socket takes of the next reply. False if the connection is lost. */
bool emlio_read_queue_send(emlio_read_queue *self);

void emlio_read_queue_cancel(emlio_read_queue *self);
/* Drops the reads that have been answered. */
void emlio_read_queue_sweep(emlio_read_queue *self);

#endif
