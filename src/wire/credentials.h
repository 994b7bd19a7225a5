/* How a client connects: with which token, and whether by TLS. Any thread. */
#ifndef EMLIO_WIRE_CREDENTIALS_H
#define EMLIO_WIRE_CREDENTIALS_H

#include "wire/channel.h"
#include "wire/control.h"

typedef struct emlio_credentials emlio_credentials;

/* Either may be NULL, and the token empty. Blanks around it are dropped. NULL if memory runs out.
 */
emlio_credentials *emlio_credentials_new(const char *token, emlio_tls *tls);
emlio_credentials *emlio_credentials_retain(emlio_credentials *credentials);
/* Accepts NULL. */
void emlio_credentials_release(emlio_credentials *credentials);

/* For connections that are made from now on. False, with nothing changed, if memory runs out. */
bool emlio_credentials_renew(emlio_credentials *credentials, const char *token, emlio_tls *tls);

/* Begins TLS, if they have it, on a channel that has just been opened to `host`. */
emlio_status emlio_credentials_secure(emlio_credentials *credentials, emlio_channel *channel,
                                      const char *host, emlio_error *err);

/* As emlio_answer_hello. */
emlio_status emlio_credentials_answer(emlio_credentials *credentials, const emlio_hello *hello,
                                      emlio_open *open, emlio_error *err);

#endif
