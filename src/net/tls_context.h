/* What one end of TLS 1.3 connections shows and trusts (docs/reference/security.md). Constant once
 * made; any thread. */
#ifndef EMLIO_NET_TLS_CONTEXT_H
#define EMLIO_NET_TLS_CONTEXT_H

#include <openssl/types.h>

#include "base/error.h"

typedef struct emlio_tls emlio_tls;

/* For a daemon. Both are PEM files, and may be the same one. */
emlio_status emlio_tls_for_server(const char *certificate, const char *key, emlio_tls **tls,
                                  emlio_error *err);

/* Each may be NULL. */
typedef struct emlio_tls_verify {
    const char *ca_file;  /* by default $EMLIO_CA_FILE, or the system's authorities */
    const emlio_tls *own; /* a daemon's peers may show the certificate that it shows itself */
    const char *cluster;  /* a name that a certificate may have in place of a numeric address */
} emlio_tls_verify;

/* For a client. `log` is warned if $EMLIO_TLS_INSECURE turns the checks off. */
emlio_status emlio_tls_for_client(const emlio_tls_verify *verify, const emlio_watch *log,
                                  emlio_tls **tls, emlio_error *err);

/* For both ends, after a HELLO in the clear. The key comes from a token: the client's one, which
 * may be any of the daemon's. There are no certificates. */
emlio_status emlio_tls_for_tokens(emlio_names tokens, emlio_tls **tls, emlio_error *err);
bool emlio_tls_follows_hello(const emlio_tls *tls);

/* The same for one secret, but from a connection's first byte. */
emlio_status emlio_tls_for_secret(const char *secret, emlio_tls **tls, emlio_error *err);

/* A handshake with itself. OpenSSL loads its algorithms at their first use, and one that it had no
 * memory for then stays missing for good. That must happen before a daemon serves. */
emlio_status emlio_tls_self_test(emlio_tls *tls, emlio_error *err);

/* These two accept NULL. */
emlio_tls *emlio_tls_retain(emlio_tls *tls);
void emlio_tls_release(emlio_tls *tls);

/* When the certificate that it shows runs out, in seconds since 1970; or 0. */
int64_t emlio_tls_expiry(const emlio_tls *tls);

/* A connection's other end. Set `host`, and leave the rest zero. */
typedef struct emlio_tls_peer {
    char host[256];     /* the daemon that is expected; empty at the end that accepts */
    const char *token;  /* the one that a client has named; the emlio_tls owns it */
    bool unknown_token; /* it has named none of them */
} emlio_tls_peer;

/* It borrows `peer` and `tls`. NULL if memory runs out. */
SSL *emlio_tls_connection(emlio_tls *tls, emlio_tls_peer *peer);

/* Why a call on the connection has just failed. EMLIO_EAUTH if its peer is not to be trusted. */
emlio_status emlio_tls_failure(const SSL *connection, emlio_error *err);

#endif
