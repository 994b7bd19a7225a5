/* A receiver's port: accepts connections, and gives each a PULL socket and a thread. */
#ifndef EMLIO_PUSH_LISTENER_H
#define EMLIO_PUSH_LISTENER_H

#include "push/pull_conn.h"

typedef struct emlio_listener emlio_listener;

/* All are called on the listener's threads. */
typedef struct emlio_listener_hooks {
    /* Of a peer that was admitted. The connection is closed when this returns. */
    void (*serve)(void *context, emlio_pull_conn *conn, const char *peer);
    /* Of one that was not, with the error of emlio_pull_conn_admit. */
    void (*refuse)(void *context, const emlio_error *refusal);
    /* A connection could not be taken. */
    void (*fail)(void *context, const emlio_error *failure);
    void *context;
} emlio_listener_hooks;

/* `threads` is the number of ZeroMQ's. Beyond loopback, `auth` needs a token or `anonymous`. */
emlio_status emlio_listener_open(const char *endpoint, const emlio_push_auth *auth,
                                 unsigned threads, emlio_listener_hooks hooks,
                                 emlio_listener **listener, emlio_error *err);
/* Cancels the connections, and waits for every `serve` to return. Accepts NULL. */
void emlio_listener_close(emlio_listener *listener);

/* With the port that was bound. */
const char *emlio_listener_endpoint(const emlio_listener *listener);
/* Grows as bytes arrive. */
uint64_t emlio_listener_progress(const emlio_listener *listener);

#endif
