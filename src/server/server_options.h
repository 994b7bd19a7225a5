/* The options of emlio_server_start, which are also the flags of `emlio serve`. */
#ifndef EMLIO_SERVER_SERVER_OPTIONS_H
#define EMLIO_SERVER_SERVER_OPTIONS_H

#include "base/options.h"
#include "cluster/cache_node.h"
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

/* Every text but `listen` may be NULL. */
typedef struct emlio_server_options {
    const char *listen, *energy, *index_dir;
    emlio_auth_files keys;
    emlio_strvec secret_files;
    bool allow_anonymous, plaintext;
    bool crops, checksums, files, all_files, follow_links;
    uint64_t crops_limit;
    int64_t threads;
    emlio_cache_settings cache;
    emlio_upstream_options upstream;
    emlio_server_limits limits;
    emlio_strvec texts; /* what the others point into */
} emlio_server_options;

extern const emlio_option emlio_server_option_table[];

/* The defaults, but with any number of connections. */
emlio_server_limits emlio_server_default_limits(void);

/* Free them on failure too. */
emlio_status emlio_server_options_parse(const char *const *list, emlio_server_options *options,
                                        emlio_error *err);
void emlio_server_options_free(emlio_server_options *options);

#endif
