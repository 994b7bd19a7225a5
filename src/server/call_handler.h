/* The calls of one connection, one at a time. It belongs to the session's thread. */
#ifndef EMLIO_SERVER_CALL_HANDLER_H
#define EMLIO_SERVER_CALL_HANDLER_H

#include "server/read_queue.h"

typedef struct emlio_call_handler emlio_call_handler;

/* `patron` is borrowed. NULL if memory runs out. */
emlio_call_handler *emlio_call_handler_new(emlio_cached_dataset *share, bool admin,
                                           const emlio_session_ctx *patron);
/* Once it is not busy. Accepts NULL. */
void emlio_call_handler_free(emlio_call_handler *desk);

/* From a call's arrival until its answer has been handed to the channel. Accepts NULL. */
bool emlio_call_handler_is_busy(const emlio_call_handler *desk);

/* Whether it holds memory that other clients' fetches wait for. Never for a peer. Accepts NULL. */
bool emlio_call_handler_is_in_the_way(const emlio_call_handler *desk);

emlio_status emlio_call_handler_take(emlio_call_handler *desk, emlio_span call, emlio_error *err);

/* Gives the channel the answer, or now and then a sign of life. If the channel has been closed, it
 * cancels the call. */
void emlio_call_handler_advance(emlio_call_handler *desk);

/* Call it after the channel has been flushed, to give back the memory of an answer that has gone.
 * Accepts NULL. */
void emlio_call_handler_clear(emlio_call_handler *desk);

#endif
