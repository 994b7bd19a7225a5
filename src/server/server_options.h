/* A server's options. */
#ifndef EMLIO_SERVER_SERVER_OPTIONS_H
#define EMLIO_SERVER_SERVER_OPTIONS_H

#include "cluster/cached_dataset.h"
#include "server/auth.h"

enum {
    EMLIO_MAX_LOOPS = 256
};

/* What clients may cost (docs/reference/limits.md). */
typedef struct emlio_server_limits {
    int64_t connections;
    uint64_t request_bytes;
    int64_t auth_timeout, stall_timeout, drain_timeout;
} emlio_server_limits;

/* The usual ones, but with any number of connections. */
extern const emlio_server_limits emlio_default_server_limits;

/* Texts are borrowed from the options, and all but `listen` may be NULL. */
typedef struct emlio_server_options {
    const char *listen, *energy, *index_dir;
    emlio_auth_files keys;
    emlio_strvec secret_files; /* yours to free, on failure too */
    bool allow_anonymous, plaintext;
    bool crops, checksums, files, all_files, follow_links;
    uint64_t crops_limit;
    int64_t threads;
    emlio_cache_settings cache;
    emlio_server_limits limits;
} emlio_server_options;

emlio_status emlio_server_options_parse(const char *const *options, emlio_server_options *settings,
                                        emlio_error *err);

#endif
