/* How a client connects: with which token, and whether by TLS. Any thread. */
#ifndef EMLIO_RPC_CREDENTIALS_H
#define EMLIO_RPC_CREDENTIALS_H

#include "rpc/channel.h"
#include "wire/control.h"

typedef struct emlio_credentials emlio_credentials;

/* Either may be NULL, and the token empty. The token is trimmed. NULL if memory runs out. */
emlio_credentials *emlio_credentials_new(const char *token, emlio_tls *tls);
emlio_credentials *emlio_credentials_retain(emlio_credentials *self);
/* Accepts NULL. */
void emlio_credentials_release(emlio_credentials *self);

/* Beyond loopback a token brings TLS, unless this is allowed and the daemon allows it too. Call it
 * before they are used. Until then, $EMLIO_PLAINTEXT decides. */
void emlio_credentials_allow_plaintext(emlio_credentials *self, bool allowed);
bool emlio_plaintext_by_default(void);

/* For connections that are made from now on. With a NULL `tls`, the present one stays. False, with
 * nothing changed, if memory runs out. */
bool emlio_credentials_renew(emlio_credentials *self, const char *token, emlio_tls *tls);

/* Begins TLS, if they call for it, on a transport that has just been opened to `host`. */
emlio_status emlio_credentials_secure(emlio_credentials *self, emlio_transport *t, const char *host,
                                      emlio_error *err);

/* As emlio_answer_hello. It also begins TLS if the daemon asks for that, and refuses one that
 * cannot go on with the TLS that has begun. The OPEN may then have to wait for the handshake. */
emlio_status emlio_credentials_answer(emlio_credentials *self, emlio_transport *t,
                                      const emlio_hello *hello, emlio_open *open, emlio_error *err);

#endif
