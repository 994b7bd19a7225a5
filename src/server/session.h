/* One client connection: the handshake, then READs or calls in, and their answers out in order. It
 * belongs to one event loop's thread. */
#ifndef EMLIO_SERVER_SESSION_H
#define EMLIO_SERVER_SESSION_H

#include "server/server_state.h"

#define EMLIO_SESSION_TICK (250 * EMLIO_MS)

typedef struct emlio_session emlio_session;

/* What a session shares with its read queue. */
typedef struct emlio_session_ctx {
    emlio_server_state *server;
    emlio_client *client;
    emlio_channel channel;
    /* Asks for the session to be advanced, from any thread. It sets `*flag` under the lock that
     * the loop takes before each advance; the session may be gone once the flag is seen. */
    void (*post)(void *owner, atomic_bool *flag);
    void *owner;

    size_t dataset; /* the session sets these two */
    char peer[EMLIO_ADDRESS_TEXT];
} emlio_session_ctx;

typedef enum emlio_session_need {
    /* To be advanced after its next socket event or post, a reload, or the start of draining. */
    EMLIO_SESSION_EVENT,
    EMLIO_SESSION_TICKS, /* also at each tick, and when a rescan has advanced */
    EMLIO_SESSION_TURN,  /* again soon: it stopped to let others have a turn */
    EMLIO_SESSION_FREE,  /* it is over */
} emlio_session_need;

/* Takes the channel's transport, unless memory runs out and it returns NULL. */
emlio_session *emlio_session_new(const emlio_session_ctx *ctx);
emlio_session_need emlio_session_advance(emlio_session *session);
/* Closes the connection. Keep advancing it until its reads have come back. */
void emlio_session_close(emlio_session *session);
void emlio_session_free(emlio_session *session);

#endif
