/* A server's tokens and certificate, which may be read again while it runs. Any thread. */
#ifndef EMLIO_SERVER_AUTH_H
#define EMLIO_SERVER_AUTH_H

#include "rpc/credentials.h"

typedef struct emlio_auth emlio_auth;

/* Paths. Each may be NULL. */
typedef struct emlio_auth_files {
    const char *tokens, *certificate, *key;
    const char *authorities; /* that vouch for other daemons */
} emlio_auth_files;

/* It borrows `datasets` and `log`. `peers` is as for --peers, or NULL. */
emlio_status emlio_auth_new(const emlio_auth_files *files, const char *peers, emlio_names datasets,
                            const emlio_watch *log, emlio_auth **auth, emlio_error *err);
/* One token for every dataset, and no files. `tls` may be NULL. NULL if memory runs out. */
emlio_auth *emlio_auth_for_token(const char *token, emlio_tls *tls, emlio_names datasets);
/* Accepts NULL. */
void emlio_auth_free(emlio_auth *auth);

/* If a file is at fault, nothing changes. */
emlio_status emlio_auth_reload(emlio_auth *auth, emlio_error *err);
/* It changes with each reload. */
unsigned emlio_auth_generation(const emlio_auth *auth);

bool emlio_auth_needs_token(const emlio_auth *auth);
/* NULL if it has none; otherwise yours to release. */
emlio_tls *emlio_auth_tls(emlio_auth *auth);

/* Beyond loopback a token brings TLS, unless this is allowed and the other end allows it too. */
void emlio_auth_allow_plaintext(emlio_auth *auth, bool allowed);
/* What the HELLO says to the client on this socket. */
emlio_token_tls emlio_auth_tls_policy(emlio_auth *auth, int fd);
/* Whose keys are its present tokens. It is yours to release. */
emlio_status emlio_auth_token_tls(emlio_auth *auth, emlio_tls **tls, emlio_error *err);

/* As emlio_acl_check. */
emlio_status emlio_auth_check(emlio_auth *auth, const uint8_t nonce[EMLIO_NONCE_SIZE],
                              const emlio_open *open, emlio_strvec *granted, bool *admin,
                              emlio_error *err);

/* What it shows the other daemons of a dataset. They are the auth's own, and follow its reloads. */
emlio_credentials *emlio_auth_credentials(const emlio_auth *auth, size_t dataset);

#endif
