#include "loader/rank_cache.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "base/watch.h"
#include "dataset/identity.h"
#include "loader/launcher_env.h"
#include "server/server.h"
#include "source/cached.h"

/* Ranks end at slightly different times, and the late ones still need the early ones' samples. */
#define QUIET (500 * EMLIO_MS)
#define MAX_LINGER (5 * EMLIO_SECOND)
enum {
    MAX_WARNINGS = 16,
    LINGER_POLL_MS = 5
};

struct emlio_rank_cache {
    const emlio_pipeline_setup *setup;
    emlio_sample_cache_setup tiers;
    char *folder, *secret;
    bool encrypts, plaintext;
    emlio_tls *tls;      /* once it has started with peers, if it encrypts */
    emlio_strvec listed; /* the ranks' addresses, if the options have them */

    emlio_sample_cache *samples;
    emlio_source *source;
    emlio_server *server;
    emlio_address own;
    bool *is_neighbour;  /* for each rank, whether it is on this node; once there are peers */
    unsigned neighbours; /* how many are */

    pthread_mutex_t lock;
    emlio_strvec warnings;
};

static bool keep_warning(void *context, const emlio_event *event)
{
    emlio_rank_cache *c = context;
    pthread_mutex_lock(&c->lock);
    if (c->warnings.count < MAX_WARNINGS)
        emlio_strvec_add(&c->warnings, event->text);
    pthread_mutex_unlock(&c->lock);
    return true;
}

void emlio_rank_cache_log(emlio_rank_cache *c, const emlio_watch *watch)
{
    pthread_mutex_lock(&c->lock);
    emlio_strvec warnings = c->warnings;
    c->warnings = (emlio_strvec){0};
    pthread_mutex_unlock(&c->lock);
    for (size_t i = 0; i < warnings.count; i++)
        emlio_watch_log(watch, EMLIO_EVENT_WARNING, "%s", warnings.items[i]);
    emlio_strvec_free(&warnings);
}

static emlio_status parse_peer(const char *text, emlio_address *address, emlio_error *err)
{
    emlio_status rc = emlio_address_parse_remote(emlio_span_of(text), address, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "the cache peer '%s'", text);
    return rc;
}

static bool is_loopback(const emlio_address *address)
{
    return strcmp(address->host, "localhost") == 0 || strcmp(address->host, "::1") == 0 ||
           (emlio_text_starts(address->host, "127.") &&
            !address->host[strspn(address->host, "0123456789.")]);
}

static emlio_status take_peers(emlio_rank_cache *c, const emlio_cache_options *options,
                               emlio_error *err)
{
    const char *secret = options->secret ? options->secret : getenv("EMLIO_TOKEN");
    secret = secret ? secret + strspn(secret, " \t\r\n") : "";
    for (size_t i = 0; i < options->peers.count; i++) {
        emlio_address address;
        if (parse_peer(options->peers.items[i], &address, err) != EMLIO_OK)
            return EMLIO_EINVAL;
        if (!*secret && !is_loopback(&address))
            return emlio_fail(err, EMLIO_EINVAL,
                              "other machines could read the cache: give the ranks a secret or a "
                              "token, or set $EMLIO_TOKEN");
    }
    /* On loopback the snapshot number will do: only those who can open the dataset know it. */
    const emlio_manifest *manifest = c->setup->source->manifest;
    c->secret = *secret ? strndup(secret, strcspn(secret, "\r\n"))
                        : emlio_text_format("%016" PRIx64, emlio_mix(manifest->snapshot));
    return c->secret && emlio_strvec_add_all(&c->listed, emlio_strvec_view(&options->peers))
               ? EMLIO_OK
               : emlio_fail_memory(err);
}

/* In a tree of samples the cache would become a class, or samples, of its own dataset. */
static bool is_within_samples(const char *folder, const emlio_manifest *manifest)
{
    for (size_t i = 0; i < manifest->shard_count; i++) {
        const emlio_shard *shard = &manifest->shards[i];
        if (shard->format->file_per_sample && (i == 0 || shard->root != shard[-1].root) &&
            emlio_lies_within(folder, shard->root))
            return true;
    }
    return false;
}

/* A full disk only stops the caching. */
static emlio_status refuse_folder(emlio_rank_cache *c, const char *folder, int errnum,
                                  emlio_error *err)
{
    if (errnum == ENOMEM)
        return emlio_fail_memory(err);
    emlio_error failure;
    emlio_error_set_errno(&failure, EMLIO_EINVAL, errnum, "the cache folder %s", folder);
    if (errnum != ENOSPC && errnum != EDQUOT)
        return emlio_fail_as(err, &failure);
    emlio_watch_log(&(emlio_watch){keep_warning, c}, EMLIO_EVENT_WARNING, "%s; it is not used",
                    failure.message);
    return EMLIO_OK;
}

static char *default_folder(void)
{
    char *base = emlio_index_dir(NULL);
    char *folder = base ? emlio_text_join_path(base, "samples") : NULL;
    free(base);
    return folder;
}

static emlio_status take_folder(emlio_rank_cache *c, const emlio_cache_options *options,
                                emlio_error *err)
{
    if (options->disk == 0 || (!options->folder && options->disk == EMLIO_SIZE_UNSET))
        return EMLIO_OK;
    char *folder = options->folder ? strdup(options->folder) : default_folder();
    emlio_status rc = EMLIO_OK;
    if (!folder && errno == ENOMEM)
        rc = emlio_fail_memory(err);
    else if (!folder || !*folder)
        rc = emlio_fail(err, EMLIO_EINVAL, "the disk cache needs a folder");
    else if (is_within_samples(folder, c->setup->source->manifest))
        rc = emlio_fail(err, EMLIO_EINVAL, "the cache folder %s lies inside the dataset", folder);
    else if (!emlio_make_folders(folder) || !(c->folder = realpath(folder, NULL)) ||
             access(c->folder, R_OK | W_OK | X_OK) != 0)
        rc = refuse_folder(c, folder, errno, err);
    free(folder);
    c->tiers.folder = c->folder;
    c->tiers.disk = options->disk == EMLIO_SIZE_UNSET ? EMLIO_HALF_THE_DISK : options->disk;
    return rc;
}

emlio_status emlio_rank_cache_new(const emlio_cache_options *options,
                                  const emlio_pipeline_setup *setup, emlio_rank_cache **out,
                                  emlio_error *err)
{
    if (options->ram == EMLIO_SIZE_UNSET && options->disk == EMLIO_SIZE_UNSET && !options->folder) {
        if (setup->plan.partition != EMLIO_PARTITION_EVEN)
            return emlio_fail(err, EMLIO_EINVAL, "partition=locality needs a cache");
        if (options->peers.count > 0 || options->epochs > 0)
            return emlio_fail(err, EMLIO_EINVAL, "a cache needs some RAM or some disk");
        return EMLIO_OK;
    }
    emlio_rank_cache *c = calloc(1, sizeof *c);
    if (!c)
        return emlio_fail_memory(err);
    c->setup = setup;
    c->encrypts = options->tls;
    c->plaintext = options->plaintext;
    c->tiers.ram = options->ram == EMLIO_SIZE_UNSET ? 0 : options->ram;
    c->tiers.epochs = (uint64_t)options->epochs;
    pthread_mutex_init(&c->lock, NULL);
    emlio_status rc = take_peers(c, options, err);
    if (rc == EMLIO_OK)
        rc = take_folder(c, options, err);
    if (rc != EMLIO_OK) {
        emlio_rank_cache_free(c);
        return rc;
    }
    *out = c;
    return EMLIO_OK;
}

void emlio_rank_cache_name(const emlio_rank_cache *c, char name[EMLIO_CACHE_NAME_SIZE])
{
    const emlio_plan *plan = &c->setup->plan;
    const emlio_manifest *manifest = c->setup->source->manifest;
    const uint64_t facts[] = {emlio_manifest_cache_version(manifest),
                              plan->sampler->digest,
                              plan->samples,
                              plan->seed,
                              plan->shuffle,
                              plan->batch_size,
                              plan->world_size,
                              plan->partition};
    uint64_t hash = emlio_selection_digest(&c->setup->schema->selection, manifest);
    for (size_t i = 0; i < EMLIO_COUNT(facts); i++)
        hash = emlio_hash_number(hash, facts[i]);
    if (plan->repeats > 1)
        hash = emlio_hash_number(hash, plan->repeats);
    snprintf(name, EMLIO_CACHE_NAME_SIZE, "cache-%016" PRIx64, hash);
}

static emlio_status make_credentials(emlio_rank_cache *c, const char *secret,
                                     emlio_credentials **credentials, emlio_error *err)
{
    emlio_tls_release(c->tls);
    c->tls = NULL;
    emlio_status rc = c->encrypts ? emlio_tls_for_secret(secret, &c->tls, err) : EMLIO_OK;
    if (rc == EMLIO_OK && !(*credentials = emlio_credentials_new(secret, c->tls)))
        rc = emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        emlio_credentials_allow_plaintext(*credentials, c->plaintext);
    return rc;
}

/* With peers, unless `secret` is NULL. */
static emlio_status start(emlio_rank_cache *c, const char *secret, emlio_error *err)
{
    const emlio_pipeline_setup *setup = c->setup;
    const emlio_manifest *manifest = setup->source->manifest;
    const emlio_selection *selection = &setup->schema->selection;
    emlio_watch log = {keep_warning, c};
    emlio_status rc =
        c->samples ? EMLIO_OK
                   : emlio_sample_cache_new(&c->tiers, manifest, selection, &log, &c->samples, err);
    if (rc != EMLIO_OK)
        return rc;
    if (secret && !c->is_neighbour &&
        !(c->is_neighbour = calloc(setup->plan.world_size, sizeof *c->is_neighbour)))
        return emlio_fail_memory(err);
    unsigned node_ranks = emlio_launcher_node_ranks(setup->plan.world_size);
    emlio_sample_cache_share(c->samples, EMLIO_MIN(node_ranks, setup->plan.world_size));
    char name[EMLIO_CACHE_NAME_SIZE];
    emlio_rank_cache_name(c, name);
    emlio_rank_peers_setup peers = {setup->plan.world_size, name, NULL, manifest->snapshot,
                                    .log = log};
    if (secret && (rc = make_credentials(c, secret, &peers.credentials, err)) != EMLIO_OK)
        return rc;
    emlio_cached_source_setup cached = {setup->source, c->samples,     &setup->plan,
                                        selection,     setup->threads, secret ? &peers : NULL};
    rc = emlio_cached_source_new(&cached, &c->source, err);
    emlio_credentials_release(peers.credentials);
    return rc;
}

static emlio_status listen_at(emlio_rank_cache *c, const char *listen, const char *secret,
                              emlio_error *err)
{
    char name[EMLIO_CACHE_NAME_SIZE];
    emlio_rank_cache_name(c, name);
    emlio_status rc = emlio_address_parse(emlio_span_of(listen), &c->own, err);
    if (rc == EMLIO_OK)
        rc = emlio_server_lend(emlio_cached_source_for_peers(c->source), name, listen, secret,
                               c->tls, &c->server, err);
    if (rc == EMLIO_OK && c->plaintext)
        emlio_server_allow_plaintext(c->server);
    return rc;
}

emlio_status emlio_rank_cache_set_peer(emlio_rank_cache *c, uint32_t rank, const char *text,
                                       emlio_error *err)
{
    emlio_rank_peers *peers = c->source ? emlio_cached_source_peers(c->source) : NULL;
    if (!peers)
        return emlio_fail(err, EMLIO_ESTATE, "only a cache that is served has peers");
    if (rank >= c->setup->plan.world_size)
        return emlio_fail(err, EMLIO_EINVAL, "there is no rank %" PRIu32, rank);
    emlio_address address;
    if (parse_peer(text, &address, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    emlio_rank_peers_locate(peers, rank, &address);
    c->neighbours -= c->is_neighbour[rank];
    c->is_neighbour[rank] = strcmp(address.host, c->own.host) == 0;
    c->neighbours += c->is_neighbour[rank];
    emlio_sample_cache_share(c->samples, c->neighbours);
    return EMLIO_OK;
}

static emlio_status start_listed(emlio_rank_cache *c, emlio_error *err)
{
    const emlio_plan *plan = &c->setup->plan;
    if (c->listed.count != plan->world_size)
        return emlio_fail(err, EMLIO_EINVAL,
                          "the cache lists %zu peers, but there are %" PRIu32
                          " ranks: list every rank's address, this one's too, in order",
                          c->listed.count, plan->world_size);
    emlio_status rc = start(c, c->secret, err);
    emlio_error failure;
    /* Tensor-parallel ranks share one place in the list, and the first of them serves. */
    if (rc == EMLIO_OK &&
        listen_at(c, c->listed.items[plan->rank], c->secret, &failure) != EMLIO_OK)
        emlio_watch_log(&(emlio_watch){keep_warning, c}, EMLIO_EVENT_WARNING,
                        "this rank's cache is not served to its peers: %s", failure.message);
    for (uint32_t rank = 0; rc == EMLIO_OK && rank < plan->world_size; rank++)
        rc = emlio_rank_cache_set_peer(c, rank, c->listed.items[rank], err);
    return rc;
}

emlio_status emlio_rank_cache_source(emlio_rank_cache *c, emlio_source **source, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    if (!c->source)
        rc = c->listed.count > 0 ? start_listed(c, err) : start(c, NULL, err);
    *source = c->source;
    return rc;
}

emlio_status emlio_rank_cache_serve(emlio_rank_cache *c, const char *listen, const char *secret,
                                    const char **address, emlio_error *err)
{
    if (c->source)
        return emlio_fail(err, EMLIO_ESTATE, "a cache is served once, before the first batch");
    if (c->listed.count > 0 ? listen || secret : !listen || !secret || !*secret)
        return emlio_fail(
            err, EMLIO_EINVAL,
            "serving a cache needs its list of peers, or else an address and a secret");
    emlio_status rc = listen ? start(c, secret, err) : start_listed(c, err);
    if (rc != EMLIO_OK)
        return rc;
    rc = listen ? listen_at(c, listen, secret, err) : EMLIO_OK;
    if (rc != EMLIO_OK) {
        /* It will start again without peers, and wait for none. */
        emlio_source_free(c->source);
        c->source = NULL;
        return rc;
    }
    *address = c->server ? emlio_server_address(c->server) : "";
    return EMLIO_OK;
}

void emlio_rank_cache_report(emlio_rank_cache *c, uint64_t bytes_from[EMLIO_TIERS])
{
    if (c->source)
        emlio_cached_source_report(c->source, bytes_from);
}

void emlio_rank_cache_free(emlio_rank_cache *c)
{
    if (!c)
        return;
    if (c->server) {
        emlio_cached_source_leave(c->source);
        int64_t deadline = emlio_now() + MAX_LINGER;
        while (emlio_now() < EMLIO_MIN(deadline, emlio_server_last_read(c->server) + QUIET))
            poll(NULL, 0, LINGER_POLL_MS);
        emlio_server_stop(c->server);
    }
    emlio_source_free(c->source);
    emlio_sample_cache_free(c->samples);
    emlio_strvec_free(&c->listed);
    emlio_strvec_free(&c->warnings);
    pthread_mutex_destroy(&c->lock);
    emlio_tls_release(c->tls);
    free(c->is_neighbour);
    free(c->folder);
    free(c->secret);
    free(c);
}
