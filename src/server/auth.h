/* A server's tokens and certificate, which may be read again while it runs. Any thread. */
#ifndef EMLIO_SERVER_AUTH_H
#define EMLIO_SERVER_AUTH_H

#include "rpc/credentials.h"

typedef struct emlio_gate emlio_gate;

/* Paths. Each may be NULL. */
typedef struct emlio_gate_files {
    const char *tokens, *certificate, *key;
    const char *authorities; /* that vouch for other daemons */
} emlio_gate_files;

/* It borrows `datasets` and `log`. `peers` is as for --peers, or NULL. */
emlio_status emlio_gate_new(const emlio_gate_files *files, const char *peers, emlio_names datasets,
                            const emlio_watch *log, emlio_gate **gate, emlio_error *err);
/* One token for every dataset, and no files. `tls` may be NULL. NULL if memory runs out. */
emlio_gate *emlio_gate_for(const char *token, emlio_tls *tls, emlio_names datasets);
/* Accepts NULL. */
void emlio_gate_free(emlio_gate *gate);

/* If a file is at fault, nothing changes. */
emlio_status emlio_gate_reload(emlio_gate *gate, emlio_error *err);
/* It changes with each reload. */
unsigned emlio_gate_generation(const emlio_gate *gate);

bool emlio_gate_needs_token(const emlio_gate *gate);
/* NULL if it has none; otherwise yours to release. */
emlio_tls *emlio_gate_tls(emlio_gate *gate);

/* Beyond loopback a token brings TLS, unless this is allowed and the other end allows it too. */
void emlio_gate_allow_plaintext(emlio_gate *gate, bool allowed);
/* What the HELLO says to the client on this socket. */
emlio_token_tls emlio_gate_tls_policy(emlio_gate *gate, int fd);
/* Whose keys are its present tokens. It is yours to release. */
emlio_status emlio_gate_token_tls(emlio_gate *gate, emlio_tls **tls, emlio_error *err);

/* As emlio_access_check. */
emlio_status emlio_gate_check(emlio_gate *gate, const uint8_t nonce[EMLIO_NONCE_SIZE],
                              const emlio_open *open, emlio_strings *granted, bool *admin,
                              emlio_error *err);

/* What it shows the other daemons of a dataset. They are the gate's own, and follow its reloads. */
emlio_credentials *emlio_gate_credentials(const emlio_gate *gate, size_t dataset);

#endif
