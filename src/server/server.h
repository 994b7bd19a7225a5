/* What a server can do for the library itself, beyond emlio.h. */
#ifndef EMLIO_SERVER_SERVER_H
#define EMLIO_SERVER_SERVER_H

#include "net/tls_context.h"
#include "source/source.h"

/* Serves a source, which it borrows, to those who have the token. `tls` may be NULL. It logs
 * nothing. */
emlio_status emlio_server_lend(emlio_source *source, const char *name, const char *listen,
                               const char *token, emlio_tls *tls, emlio_server **server,
                               emlio_error *err);

/* Lets its clients do without TLS beyond loopback, if they allow that too. */
void emlio_server_allow_plaintext(emlio_server *server);

/* When a request for samples last came, by emlio_now. 0 if no client is connected. */
int64_t emlio_server_last_read(emlio_server *server);

#endif
