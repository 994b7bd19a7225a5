/* One client connection: the handshake, then requests in and replies out, in order. It belongs to
 * one event loop's thread. */
#ifndef EMLIO_SERVER_SESSION_H
#define EMLIO_SERVER_SESSION_H

#include "server/server_state.h"

#define EMLIO_SESSION_TICK (250 * EMLIO_MS)

typedef struct emlio_session emlio_session;

typedef enum emlio_session_need {
    /* To be advanced after its next socket event or post, a reload, or the start of draining. */
    EMLIO_SESSION_EVENT,
    EMLIO_SESSION_TICKS, /* also at each tick, and when a keeper has news */
    EMLIO_SESSION_TURN,  /* again soon: it stopped to let others have a turn */
    EMLIO_SESSION_FREE,  /* it is over */
} emlio_session_need;

/* Takes `fd`, on failure too, when it returns NULL. It borrows `client`. */
emlio_session *emlio_session_new(int fd, emlio_client *client, emlio_server_state *service,
                                 const emlio_session_host *host);

emlio_session_need emlio_session_advance(emlio_session *session, uint32_t epoll_events);

/* Closes the connection. Keep advancing it until its reads have come back. */
void emlio_session_close(emlio_session *session);

void emlio_session_free(emlio_session *session);

#endif
