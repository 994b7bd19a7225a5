/* TLS as a kind of transport. Receiving drives its handshake, and nothing may be sent until it is
 * up. One thread. */
#ifndef EMLIO_NET_TLS_SESSION_H
#define EMLIO_NET_TLS_SESSION_H

#include "net/tls_context.h"
#include "net/transport.h"

typedef enum emlio_tls_stage {
    EMLIO_TLS_NONE,
    EMLIO_TLS_WAITING,   /* nothing has come from the peer */
    EMLIO_TLS_CLEARTEXT, /* the peer began with a frame, which is received as it is */
    EMLIO_TLS_HANDSHAKE,
    EMLIO_TLS_UP,
    EMLIO_TLS_FAILED, /* and not merely by a lost connection */
} emlio_tls_stage;

/* Switches a plain transport to TLS: as the client of `host` or, if that is NULL, as the server. */
emlio_status emlio_tls_start(emlio_transport *t, emlio_tls *tls, const char *host,
                             emlio_error *err);
/* Switches it back, to tell the peer in the clear why there will be no TLS. */
void emlio_tls_abandon(emlio_transport *t);
/* Looks for the peer's first byte now, without taking it. False unless it has come, which makes
 * the transport readable. */
bool emlio_tls_detect(emlio_transport *t, bool *is_tls);

/* Accepts NULL. */
emlio_tls_stage emlio_tls_stage_of(const emlio_transport *t);

/* Whether it has TLS with a token as the key, so that the daemon's HELLO comes in the clear. */
bool emlio_tls_expects_hello(const emlio_transport *t);
/* That HELLO has been received, and the stage is WAITING again. */
void emlio_tls_pass_hello(emlio_transport *t);
/* At the server: the token that is its key, or NULL. */
const char *emlio_tls_token(const emlio_transport *t);

#endif
