/* TLS on one non-blocking socket. It never raises SIGPIPE. One thread. */
#ifndef EMLIO_NET_TLS_SESSION_H
#define EMLIO_NET_TLS_SESSION_H

#include <sys/uio.h>

#include "net/tls_context.h"

enum {
    /* It may have read this much of a record that it cannot open yet. */
    EMLIO_TLS_SESSION_HOLDS = 17 * 1024
};

typedef struct emlio_tls_session emlio_tls_session;

/* It borrows `fd`, and connects to `host` or, if that is NULL, accepts. NULL if memory runs out. */
emlio_tls_session *emlio_tls_session_new(emlio_tls *tls, int fd, const char *host);
/* Accepts NULL. */
void emlio_tls_session_free(emlio_tls_session *tunnel);

typedef enum emlio_tls_stage {
    EMLIO_TLS_WAITING,   /* nothing has come from the peer */
    EMLIO_TLS_CLEARTEXT, /* what has come is a frame, and has been left in the socket */
    EMLIO_TLS_HANDSHAKE,
    EMLIO_TLS_UP,
    EMLIO_TLS_FAILED, /* and not merely by a lost connection */
} emlio_tls_stage;

emlio_tls_stage emlio_tls_session_stage(const emlio_tls_session *tunnel);

/* Whether a token is its key, so that the daemon's HELLO comes outside it. */
bool emlio_tls_session_follows_hello(const emlio_tls_session *tunnel);
/* That HELLO has been taken from the socket, and the stage is UNHEARD again. */
void emlio_tls_session_pass_hello(emlio_tls_session *tunnel);
/* At the end that accepts: the token that is its key, or NULL. */
const char *emlio_tls_session_token(const emlio_tls_session *tunnel);

/* Whether a receive has something of TLS's own to write, once the socket has room. */
bool emlio_tls_session_wants_room(const emlio_tls_session *tunnel);

/* One that accepts reads only so much until this is called. True if it had got that far. */
bool emlio_tls_session_end_turn(emlio_tls_session *tunnel);

/* Receiving drives the handshake. `*got` is 0 if the socket would block, or the stage is BARE. */
emlio_status emlio_tls_session_receive(emlio_tls_session *tunnel, uint8_t *into, size_t size,
                                       size_t *got, emlio_error *err);

/* Once it is up. Bytes count as sent only when the socket has taken all their records. So if
 * `*sent` is 0, which means that it would block, the next call must begin with the same bytes. */
emlio_status emlio_tls_session_send(emlio_tls_session *tunnel, const struct iovec *pieces,
                                    size_t count, size_t *sent, emlio_error *err);

#endif
