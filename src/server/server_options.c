#include "server/server_options.h"

#include <sys/resource.h>

#include "base/thread.h"
#include "wire/read_msg.h"

enum {
    DEFAULT_LOOPS = 16,
    DEFAULT_CONNECTIONS = 32768
};
_Static_assert(EMLIO_DEFAULT_PORT == 7420 && EMLIO_MAX_READ_FRAME == 131072,
               "the defaults of listen and max_request are what clients expect");

#define AT(member) EMLIO_OPTION_AT(emlio_server_limits, member)
static const emlio_option limit_options[] = {
    {"max_connections", EMLIO_OPTION_INT, AT(connections), .min = 1, .max = INT32_MAX,
     .unset = "32768, if the descriptors allow", .help = "the limit on clients' connections"},
    {"max_request", EMLIO_OPTION_SIZE, AT(request_bytes), .min = 4 * EMLIO_KIB,
     .max = 64 * EMLIO_MIB, .initial = "128K", .help = "the largest request"},
    {"auth_timeout", EMLIO_OPTION_TIME, AT(auth_timeout), .initial = "20s",
     .help = "how long a client may take to show its token"},
    {"stall_timeout", EMLIO_OPTION_TIME, AT(stall_timeout), .initial = "60s",
     .help = "drop a client that reads nothing for this long"},
    {"drain_timeout", EMLIO_OPTION_TIME, AT(drain_timeout), .initial = "10s",
     .help = "how long the replies under way may delay a stop"},
    {0}};
#undef AT

#define AT(member) EMLIO_OPTION_AT(emlio_server_options, member)
const emlio_option emlio_server_option_table[] = {
    {"listen", EMLIO_OPTION_TEXT, AT(listen), .value = "HOST:PORT", .initial = "127.0.0.1:7420",
     .help = "the address; port 0 picks one"},
    {"token_file", EMLIO_OPTION_PATH, AT(keys.tokens),
     .help = "admit only these: lines of `TOKEN [dataset,...] [admin]`"},
    {"allow_anonymous", EMLIO_OPTION_BOOL, AT(allow_anonymous),
     .help = "admit anyone who can reach the address"},
    {"plaintext", EMLIO_OPTION_BOOL, AT(plaintext),
     .help = "let clients with a token do without TLS"},
    {"tls_cert", EMLIO_OPTION_PATH, AT(keys.certificate),
     .help = "accept only TLS, and show this chain of certificates"},
    {"tls_key", EMLIO_OPTION_PATH, AT(keys.key), .help = "the certificate's private key"},
    {"threads", EMLIO_OPTION_INT, AT(threads), .min = 1, .max = EMLIO_MAX_LOOPS,
     .unset = "one for each CPU, up to 16", .help = "network threads"},
    {"energy", EMLIO_OPTION_PATH, AT(energy), .value = "SINK",
     .help = "log energy and replies to a file or InfluxDB"},
    {"index_dir", EMLIO_OPTION_PATH, AT(index_dir), .value = "DIR", .unset = "$EMLIO_INDEX_DIR",
     .help = "where indexes are kept"},
    {"crops", EMLIO_OPTION_BOOL, AT(crops), .initial = "true",
     .help = "cut JPEGs down to the part that a crop needs"},
    {"crops_limit", EMLIO_OPTION_SIZE, AT(crops_limit), .initial = "16G",
     .help = "the limit on the JPEG seek indexes that are built"},
    {"checksums", EMLIO_OPTION_BOOL, AT(checksums), .initial = "true",
     .help = "build checksums for the formats that have none"},
    {"files", EMLIO_OPTION_BOOL, AT(files), .initial = "true",
     .help = "serve files, which mounts and other daemons need"},
    {"all_files", EMLIO_OPTION_BOOL, AT(all_files),
     .help = "let mounts see files that are no part of a dataset"},
    {"follow_links", EMLIO_OPTION_BOOL, AT(follow_links),
     .help = "follow any link out of a source, whoever made it"},
    {"secret_file", EMLIO_OPTION_PATHS, AT(secret_files), .help = "a file that is never served"},
    {"cache_ram", EMLIO_OPTION_SIZE, AT(cache.ram), .unset = "1G if a cache has no disk",
     .help = "cache this much of the sources in memory"},
    {"cache_dir", EMLIO_OPTION_PATH, AT(cache.folder), .value = "DIR",
     .help = "cache the sources in this folder"},
    {"cache_disk", EMLIO_OPTION_SIZE, AT(cache.disk), .unset = "half of the space",
     .help = "the cache folder's limit"},
    {"peers", EMLIO_OPTION_TEXT, AT(cache.peers), .value = "A,B,...",
     .help = "all the daemons that share the cache, or one DNS name"},
    {"ca_file", EMLIO_OPTION_PATH, AT(keys.authorities), .unset = "$EMLIO_CA_FILE",
     .help = "the certificates to trust for the peers"},
    {"eviction", EMLIO_OPTION_TEXT, AT(cache.eviction), .value = "NAME", .unset = "steady",
     .help = "the cache's eviction policy: steady or lru"},
    {"sync_interval", EMLIO_OPTION_TIME, AT(cache.sync_interval), .unset = "never",
     .help = "rescan the cached sources this often"},
    {"upstream_token_file", EMLIO_OPTION_PATH, AT(upstream.token_file), .unset = "$EMLIO_TOKEN",
     .help = "the tokens to show emlio:// sources: lines of `TOKEN [dataset,...]`"},
    {"upstream_ca_file", EMLIO_OPTION_PATH, AT(upstream.ca_file), .unset = "$EMLIO_CA_FILE",
     .help = "the certificates to trust for emlios:// sources"},
    {"upstream_plaintext", EMLIO_OPTION_BOOL, AT(upstream.plaintext),
     .help = "let those tokens do without TLS"},
    {.type = EMLIO_OPTION_GROUP, AT(limits), .group = limit_options},
    {0}};

emlio_server_limits emlio_server_default_limits(void)
{
    emlio_server_limits limits = {.connections = INT32_MAX};
    emlio_options_read(limit_options, NULL, &limits, NULL);
    return limits;
}

/* Shards may take a quarter of the descriptors, and reading anything takes some more. */
static int64_t default_connections(void)
{
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) != 0)
        return DEFAULT_CONNECTIONS;
    return (int64_t)EMLIO_MIN(descriptors.rlim_cur / 8 * 5, DEFAULT_CONNECTIONS);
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
    return EMLIO_OK;
}

emlio_status emlio_server_options_parse(const char *const *list, emlio_server_options *s,
                                        emlio_error *err)
{
    unsigned cpus = emlio_usable_cpus();
    *s = (emlio_server_options){.cache = {.ram = EMLIO_SIZE_UNSET, .disk = EMLIO_SIZE_UNSET},
                                .threads = EMLIO_MIN(cpus, DEFAULT_LOOPS),
                                .limits.connections = default_connections()};
    const emlio_option *table = emlio_server_option_table;
    emlio_status rc = emlio_options_expand_home(table, list, &s->texts, err);
    if (rc == EMLIO_OK)
        rc = emlio_options_read(table, emlio_strvec_view(&s->texts).items, s, err);
    return rc == EMLIO_OK ? check(s, err) : rc;
}

void emlio_server_options_free(emlio_server_options *s)
{
    emlio_strvec_free(&s->secret_files);
    emlio_strvec_free(&s->texts);
}
