/* TLS on one non-blocking socket. It never raises SIGPIPE. One thread. */
#ifndef EMLIO_NET_TLS_SESSION_H
#define EMLIO_NET_TLS_SESSION_H

#include <sys/uio.h>

#include "net/tls_context.h"

enum {
    /* It may have read this much of a record that it cannot open yet. */
    EMLIO_TUNNEL_HOLDS = 17 * 1024
};

typedef struct emlio_tunnel emlio_tunnel;

/* It borrows `fd`, and connects to `host` or, if that is NULL, accepts. NULL if memory runs out. */
emlio_tunnel *emlio_tunnel_new(emlio_tls *tls, int fd, const char *host);
/* Accepts NULL. */
void emlio_tunnel_free(emlio_tunnel *tunnel);

typedef enum emlio_tunnel_stage {
    EMLIO_TUNNEL_UNHEARD, /* nothing has come from the peer */
    EMLIO_TUNNEL_BARE,    /* what has come is a frame, and has been left in the socket */
    EMLIO_TUNNEL_SHAKING,
    EMLIO_TUNNEL_UP,
    EMLIO_TUNNEL_FAILED, /* and not merely by a lost connection */
} emlio_tunnel_stage;

emlio_tunnel_stage emlio_tunnel_stage_of(const emlio_tunnel *tunnel);

/* Whether a token is its key, so that the daemon's HELLO comes outside it. */
bool emlio_tunnel_follows_hello(const emlio_tunnel *tunnel);
/* That HELLO has been taken from the socket, and the stage is UNHEARD again. */
void emlio_tunnel_pass_hello(emlio_tunnel *tunnel);
/* At the end that accepts: the token that is its key, or NULL. */
const char *emlio_tunnel_token(const emlio_tunnel *tunnel);

/* Whether a receive has something of TLS's own to write, once the socket has room. */
bool emlio_tunnel_wants_room(const emlio_tunnel *tunnel);

/* One that accepts reads only so much until this is called. True if it had got that far. */
bool emlio_tunnel_end_turn(emlio_tunnel *tunnel);

/* Receiving drives the handshake. `*got` is 0 if the socket would block, or the stage is BARE. */
emlio_status emlio_tunnel_receive(emlio_tunnel *tunnel, uint8_t *into, size_t size, size_t *got,
                                  emlio_error *err);

/* Once it is up. Bytes count as sent only when the socket has taken all their records. So if
 * `*sent` is 0, which means that it would block, the next call must begin with the same bytes. */
emlio_status emlio_tunnel_send(emlio_tunnel *tunnel, const struct iovec *pieces, size_t count,
                               size_t *sent, emlio_error *err);

#endif
