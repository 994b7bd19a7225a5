/* The calls of one connection, one at a time. It belongs to the session's thread. */
#ifndef EMLIO_SERVER_CALL_HANDLER_H
#define EMLIO_SERVER_CALL_HANDLER_H

#include "server/session.h"

/* Set `ctx`, and the call's dataset and `admin`. All zeros is one that takes no calls. */
typedef struct emlio_call_handler {
    emlio_session_ctx *ctx;
    emlio_incoming_call call;
    bool busy; /* from a call's arrival until its answer has been handed to the channel */
    emlio_reservation reservation; /* from a fetch's arrival until its answer has gone */
    atomic_bool answered;
    int64_t heartbeat_at;
} emlio_call_handler;

emlio_status emlio_call_handler_take(emlio_call_handler *handler, emlio_span body,
                                     emlio_error *err);

/* Gives the channel the answer, or now and then a sign of life. If the channel has been closed, it
 * cancels the call. */
void emlio_call_handler_advance(emlio_call_handler *handler);

/* Once it is not busy. */
void emlio_call_handler_clear(emlio_call_handler *handler);

#endif
