#include "server/server_options.h"

#include <sys/resource.h>

#include "base/options.h"
#include "base/thread.h"
#include "wire/read_msg.h"

enum {
    USUAL_LOOPS = 16,
    USUAL_CONNECTIONS = 32768
};
#define SMALLEST_REQUEST_LIMIT (4 * EMLIO_KIB)
#define LARGEST_REQUEST_LIMIT (64 * EMLIO_MIB)

const emlio_server_limits emlio_default_server_limits = {.connections = INT32_MAX,
                                                         .request_bytes = EMLIO_MAX_READ_FRAME,
                                                         .auth_timeout = 20 * EMLIO_SECOND,
                                                         .stall_timeout = 60 * EMLIO_SECOND,
                                                         .drain_timeout = 10 * EMLIO_SECOND};

/* Shards may take a quarter of the descriptors, and reading anything takes some more. */
static int64_t usual_connections(void)
{
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) != 0)
        return USUAL_CONNECTIONS;
    return (int64_t)EMLIO_MIN(descriptors.rlim_cur / 8 * 5, USUAL_CONNECTIONS);
}

static emlio_status check(const emlio_server_options *s, emlio_error *err)
{
    if (s->keys.tokens && s->allow_anonymous)
        return emlio_fail(err, EMLIO_EINVAL, "give --token-file or --allow-anonymous, not both");
    if (!s->keys.certificate != !s->keys.key)
        return emlio_fail(err, EMLIO_EINVAL, "give both --tls-cert and --tls-key, or neither");
    if (s->keys.certificate && s->plaintext)
        return emlio_fail(err, EMLIO_EINVAL, "give --tls-cert or --plaintext, not both");
    if (s->all_files && !s->files)
        return emlio_fail(err, EMLIO_EINVAL, "give --all-files or --no-files, not both");
    if (s->keys.authorities && (!s->keys.certificate || !s->cache.peers))
        return emlio_fail(err, EMLIO_EINVAL,
                          "--ca-file is for checking --peers, and needs --tls-cert; clients are "
                          "admitted by --token-file");
    if (s->limits.request_bytes < SMALLEST_REQUEST_LIMIT ||
        s->limits.request_bytes > LARGEST_REQUEST_LIMIT)
        return emlio_fail(err, EMLIO_EINVAL, "--max-request must be from 4K to 64M");
    return EMLIO_OK;
}

emlio_status emlio_server_options_parse(const char *const *options, emlio_server_options *s,
                                        emlio_error *err)
{
    unsigned cpus = emlio_usable_cpus();
    *s = (emlio_server_options){.listen = "127.0.0.1",
                                .crops_limit = 16 * EMLIO_GIB,
                                .crops = true,
                                .checksums = true,
                                .files = true,
                                .cache = {EMLIO_SIZE_UNSET, .disk = EMLIO_SIZE_UNSET},
                                .threads = EMLIO_MIN(cpus, USUAL_LOOPS),
                                .limits = emlio_default_server_limits};
    s->limits.connections = usual_connections();
    const emlio_option table[] = {
        {"listen", EMLIO_OPTION_TEXT, .target = &s->listen},
        {"token_file", EMLIO_OPTION_TEXT, .target = &s->keys.tokens},
        {"allow_anonymous", EMLIO_OPTION_BOOL, .target = &s->allow_anonymous},
        {"plaintext", EMLIO_OPTION_BOOL, .target = &s->plaintext},
        {"tls_cert", EMLIO_OPTION_TEXT, .target = &s->keys.certificate},
        {"tls_key", EMLIO_OPTION_TEXT, .target = &s->keys.key},
        {"ca_file", EMLIO_OPTION_TEXT, .target = &s->keys.authorities},
        {"energy", EMLIO_OPTION_TEXT, .target = &s->energy},
        {"index_dir", EMLIO_OPTION_TEXT, .target = &s->index_dir},
        {"crops", EMLIO_OPTION_BOOL, .target = &s->crops},
        {"checksums", EMLIO_OPTION_BOOL, .target = &s->checksums},
        {"crops_limit", EMLIO_OPTION_SIZE, .target = &s->crops_limit},
        {"threads", EMLIO_OPTION_INT, &s->threads, .min = 1, .max = EMLIO_MAX_LOOPS},
        {"files", EMLIO_OPTION_BOOL, .target = &s->files},
        {"all_files", EMLIO_OPTION_BOOL, .target = &s->all_files},
        {"follow_links", EMLIO_OPTION_BOOL, .target = &s->follow_links},
        {"secret_file", EMLIO_OPTION_TEXTS, .target = &s->secret_files},
        {"cache_ram", EMLIO_OPTION_SIZE, .target = &s->cache.ram},
        {"cache_dir", EMLIO_OPTION_TEXT, .target = &s->cache.folder},
        {"cache_disk", EMLIO_OPTION_SIZE, .target = &s->cache.disk},
        {"peers", EMLIO_OPTION_TEXT, .target = &s->cache.peers},
        {"eviction", EMLIO_OPTION_TEXT, .target = &s->cache.eviction},
        {"sync_interval", EMLIO_OPTION_TIME, .target = &s->cache.sync_interval},
        {"max_connections", EMLIO_OPTION_INT, &s->limits.connections, .min = 1, .max = INT32_MAX},
        {"max_request", EMLIO_OPTION_SIZE, .target = &s->limits.request_bytes},
        {"auth_timeout", EMLIO_OPTION_TIME, .target = &s->limits.auth_timeout},
        {"stall_timeout", EMLIO_OPTION_TIME, .target = &s->limits.stall_timeout},
        {"drain_timeout", EMLIO_OPTION_TIME, .target = &s->limits.drain_timeout},
    };
    emlio_status rc = emlio_options_parse(options, table, EMLIO_COUNT(table), err);
    return rc == EMLIO_OK ? check(s, err) : rc;
}
