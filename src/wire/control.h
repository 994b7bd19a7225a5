/* The messages that set up a connection: msgpack maps, whose unknown keys are ignored
 * (docs/internals/protocol.md). Writers append a frame; readers take a frame's body. No I/O. */
#ifndef EMLIO_WIRE_CONTROL_H
#define EMLIO_WIRE_CONTROL_H

#include "dataset/manifest.h"

enum {
    EMLIO_PROTOCOL = 1,
    EMLIO_NONCE_SIZE = 32,
    EMLIO_PROOF_SIZE = 32,
    EMLIO_MAX_NAME = 255,
};

/* Whether TLS, with the token as its key, can follow a HELLO. The numbers are sent. */
typedef enum emlio_token_tls {
    EMLIO_TOKEN_TLS_NONE = 0,
    EMLIO_TOKEN_TLS_OPTIONAL = 1,
    EMLIO_TOKEN_TLS_REQUIRED = 2,
} emlio_token_tls;

typedef struct emlio_hello {
    uint64_t oldest, newest; /* the protocol versions that the daemon speaks */
    bool needs_token;
    uint8_t nonce[EMLIO_NONCE_SIZE];
    uint64_t clock; /* the daemon's, in nanoseconds since 1970; 0 if it does not say */
    bool calls;     /* it knows of them */
    bool stats;     /* and of the one that needs no dataset */
    emlio_token_tls tls;
} emlio_hello;

typedef struct emlio_open {
    uint64_t protocol;
    char dataset[EMLIO_MAX_NAME + 1];
    bool has_proof, has_snapshot;
    uint8_t proof[EMLIO_PROOF_SIZE];
    uint64_t snapshot; /* of the manifest that the client already holds */
    uint64_t stamp;    /* likewise, or 0 */
    bool calls;        /* the connection is for those, not for samples */
} emlio_open;

/* Whether the client has no need of this manifest. Files may have been rewritten within one
 * snapshot, if they kept their mtimes; the stamp shows that, and the client then compares their
 * content. */
static inline bool emlio_open_knows(const emlio_open *open, const emlio_manifest *manifest)
{
    return open->has_snapshot && (!open->stamp || open->stamp == manifest->stamp);
}

void emlio_write_hello(emlio_bytes *out, const emlio_hello *hello);
emlio_status emlio_read_hello(emlio_span body, emlio_hello *hello, emlio_error *err);

void emlio_write_open(emlio_bytes *out, const emlio_open *open);
emlio_status emlio_read_open(emlio_span body, emlio_open *open, emlio_error *err);

void emlio_write_progress(emlio_bytes *out, uint64_t done, uint64_t total);
emlio_status emlio_read_progress(emlio_span body, uint64_t *done, uint64_t *total,
                                 emlio_error *err);

/* A `brief` message has only the snapshot. */
void emlio_write_opened(emlio_bytes *out, const emlio_manifest *manifest, emlio_names datasets,
                        bool brief);
/* Fills and finishes `manifest` unless it is NULL; free it on failure too. */
emlio_status emlio_read_opened(emlio_span body, const char *root, emlio_windows windows,
                               emlio_manifest *manifest, uint64_t *snapshot, bool *crops,
                               emlio_error *err);

/* For a further connection to the same snapshot. EMLIO_EDATA if a shard has other content now. */
emlio_status emlio_check_opened(emlio_span body, const emlio_manifest *held, emlio_error *err);

void emlio_write_error(emlio_bytes *out, const emlio_error *error);
/* Never EMLIO_OK. */
emlio_status emlio_read_error(emlio_span body, emlio_error *err);

/* Checks the daemon's versions, and adds the proof if it wants one. `token` may be NULL. */
emlio_status emlio_answer_hello(const emlio_hello *hello, const char *token, emlio_open *open,
                                emlio_error *err);

/* Shows that the client has the token without sending it, for this connection and dataset only. */
void emlio_make_proof(const char *token, const uint8_t nonce[EMLIO_NONCE_SIZE], const char *dataset,
                      uint8_t proof[EMLIO_PROOF_SIZE]);

#endif
