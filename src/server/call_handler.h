/* The calls of one connection, one at a time. It belongs to the session's thread. */
#ifndef EMLIO_SERVER_CALL_HANDLER_H
#define EMLIO_SERVER_CALL_HANDLER_H

#include "server/read_queue.h"

typedef struct emlio_desk emlio_desk;

/* `patron` is borrowed. NULL if memory runs out. */
emlio_desk *emlio_desk_new(emlio_cached_dataset *share, bool admin, const emlio_patron *patron);
/* Once it is not busy. Accepts NULL. */
void emlio_desk_free(emlio_desk *desk);

/* From a call's arrival until its answer has been handed to the channel. Accepts NULL. */
bool emlio_desk_is_busy(const emlio_desk *desk);

/* Whether it holds memory that other clients' fetches wait for. Never for a peer. Accepts NULL. */
bool emlio_desk_is_in_the_way(const emlio_desk *desk);

emlio_status emlio_desk_take(emlio_desk *desk, emlio_span call, emlio_error *err);

/* Gives the channel the answer, or now and then a sign of life. If the channel has been closed, it
 * cancels the call. */
void emlio_desk_advance(emlio_desk *desk);

/* Call it after the channel has been flushed, to give back the memory of an answer that has gone.
 * Accepts NULL. */
void emlio_desk_clear(emlio_desk *desk);

#endif
