/* Who may connect: a server's tokens and certificate, which may be read again while it runs, and
 * its side of the handshake. Any thread. */
#ifndef EMLIO_SERVER_AUTH_H
#define EMLIO_SERVER_AUTH_H

#include "rpc/credentials.h"

typedef struct emlio_auth emlio_auth;

/* Paths. Each may be NULL. */
typedef struct emlio_auth_files {
    const char *tokens, *certificate, *key;
    const char *authorities; /* that vouch for other daemons */
} emlio_auth_files;

/* It borrows the paths, `datasets` and `log`. `peers` is as for --peers, or NULL. */
emlio_status emlio_auth_new(const emlio_auth_files *files, const char *peers, emlio_names datasets,
                            const emlio_watch *log, emlio_auth **auth, emlio_error *err);
/* One token for every dataset, and no files. `tls` may be NULL. NULL if memory runs out. */
emlio_auth *emlio_auth_for_token(const char *token, emlio_tls *tls, emlio_names datasets);
/* Accepts NULL. */
void emlio_auth_free(emlio_auth *auth);

/* If a file is at fault, nothing changes. */
emlio_status emlio_auth_reload(emlio_auth *auth, emlio_error *err);

/* That of its certificate. NULL if it has none; otherwise yours to release. */
emlio_tls *emlio_auth_tls(emlio_auth *auth);

/* Beyond loopback a token brings TLS, unless this is allowed and the other end allows it too. */
void emlio_auth_allow_plaintext(emlio_auth *auth, bool allowed);
/* emlio_tls_self_test, with its present tokens as the keys. */
emlio_status emlio_auth_test_token_tls(emlio_auth *auth, emlio_error *err);

/* One connection's standing. It starts as zeros; free `datasets` at the end. */
typedef struct emlio_auth_state {
    emlio_strvec datasets; /* that it may read */
    bool admin;

    unsigned generation; /* the rest is the module's own */
    uint8_t nonce[EMLIO_NONCE_SIZE];
    bool may_start_tls, needs_tls;
} emlio_auth_state;

/* Writes the HELLO to a new connection, inside TLS if there is a certificate. */
bool emlio_auth_greet(emlio_auth *auth, emlio_channel *channel, emlio_auth_state *state);
/* Before receiving: starts TLS with a token as its key, if the client's first bytes ask for it. */
emlio_status emlio_auth_accept_tls(emlio_auth *auth, emlio_channel *channel,
                                   emlio_auth_state *state, emlio_error *err);
/* EMLIO_EAUTH if the client lacks TLS that it needs: when a frame has come, or while none has. */
emlio_status emlio_auth_check_tls(const emlio_channel *channel, const emlio_auth_state *state,
                                  emlio_error *err);
emlio_status emlio_auth_check_silence(const emlio_channel *channel, int64_t waited,
                                      emlio_error *err);

/* Checks the OPEN's proof, and sets `datasets` and `admin` as emlio_acl_check does. */
emlio_status emlio_auth_check(emlio_auth *auth, const emlio_channel *channel,
                              emlio_auth_state *state, const emlio_open *open, emlio_error *err);
/* Whether there has been a reload since that check. */
bool emlio_auth_is_stale(const emlio_auth *auth, const emlio_auth_state *state);

/* What it shows the other daemons of a dataset. They are borrowed, and follow its reloads. */
emlio_credentials *emlio_auth_credentials(const emlio_auth *auth, size_t dataset);

#endif
