/* A dataset whose source is another daemon's: `emlio serve train=emlio://upstream/train`.
 *
 * The upstream daemon's files are a remote store, in which this daemon finds and indexes the shards
 * as in any other. For that it is told the upstream's sources, with their options. The result must
 * then equal the upstream's own manifest, from which it also takes what the files cannot show. */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/backoff.h"
#include "base/files.h"
#include "base/text.h"
#include "cluster/remote_store.h"
#include "cluster/state.h"
#include "dataset/identity.h"
#include "source/open_daemons.h"

/* In a source that is sent, this stands for the root of the listing. */
#define ROOT_MARK '\0'
#define LOGIN_ADVICE                                                                               \
    " (a daemon takes --upstream-token-file, --upstream-ca-file and --upstream-plaintext)"

struct emlio_upstream {
    emlio_bootstrap target; /* never connected itself: each use takes its credentials */
    uint64_t id;            /* by which a TRACE shows that it has been here */

    /* Under the dataset's lock. */
    char *token;
    emlio_strvec sources; /* of the latest listing, in the remote store */
    bool old;             /* the daemon cannot send them */
};

/* The answering side. */

static emlio_status add_relative(emlio_bytes *out, const char *location,
                                 const emlio_file_list *listing, const emlio_store_registry *stores,
                                 emlio_error *err)
{
    const emlio_store *store;
    char *path, *expanded = emlio_expand_home(location);
    emlio_status rc = expanded ? emlio_store_open(stores, expanded, 0, &store, &path, err)
                               : emlio_fail_memory(err);
    free(expanded);
    if (rc != EMLIO_OK)
        return rc;
    char *absolute = emlio_store_absolute_path(store, path);
    emlio_store_release(store);
    free(path);
    if (!absolute)
        return emlio_fail_memory(err);
    /* The root may lie below a wildcard, so its folders are counted and not compared. */
    const char *rest = absolute;
    for (const char *slash = listing->root; (slash = strchr(slash, '/')); slash++) {
        rest = strchrnul(rest, '/');
        rest += *rest == '/';
    }
    emlio_bytes_add(out, &(char){ROOT_MARK}, 1);
    emlio_bytes_add_text(out, rest);
    /* Two spellings work only for local paths: brackets without another wildcard, and the prefix of
     * a Megatron corpus. */
    if (*rest && !strpbrk(rest, "*?") && !emlio_file_list_find_name(listing, rest)) {
        if (strchr(rest, '['))
            emlio_bytes_add_text(out, "*");
        else if (!strstr(rest, ".bin") &&
                 emlio_text_ends_any(listing->files->name, (const char *const[]){".bin", NULL}))
            emlio_bytes_add_text(out, ".bin");
    }
    free(absolute);
    return EMLIO_OK;
}

/* No path above the root is sent, and no password or query of a URL. */
static emlio_status add_source(emlio_bytes *out, const char *source, const emlio_file_list *listing,
                               const emlio_store_registry *stores, emlio_error *err)
{
    char *text = strdup(source);
    if (!text)
        return emlio_fail_memory(err);
    const char *end = text + strlen(text);
    char *first = access(text, F_OK) == 0 ? NULL : emlio_source_options_cut(text);
    emlio_source_options options;
    emlio_bytes relative = {0};
    emlio_status rc = emlio_source_options_parse(first, &options, err);
    if (rc == EMLIO_OK)
        rc = add_relative(&relative, text, listing, stores, err);
    for (const char *at = first; at && at < end && rc == EMLIO_OK; at += strlen(at) + 1) {
        const char *value = strchr(at, '=') + 1;
        emlio_bytes_add_text(&relative, at == first ? "#" : "&");
        emlio_bytes_add(&relative, at, (size_t)(value - at));
        if (value == options.annotations || value == options.masks)
            rc = add_relative(&relative, value, listing, stores, err);
        else
            emlio_bytes_add_text(&relative, value);
    }
    out->failed |= relative.failed;
    emlio_bytes_add_sized(out, emlio_bytes_span(&relative));
    emlio_bytes_free(&relative);
    free(text);
    return rc;
}

/* Discovery leaves out a second path to one shard or folder, which a LIST cannot show. */
static void add_links(emlio_bytes *out, const emlio_file_list *listing)
{
    emlio_hashmap paths = {0};
    const emlio_listed_file *end = listing->files + listing->count;
    for (const emlio_listed_file *f = listing->files; f < end; f++) {
        uint64_t count = emlio_hashmap_get(&paths, f->stat.identity).number;
        out->failed |=
            !emlio_hashmap_put(&paths, f->stat.identity, (emlio_hashmap_value){count + 1});
    }
    for (const emlio_listed_file *f = listing->files; f < end; f++) {
        if (!f->withheld && f->stat.identity &&
            emlio_hashmap_get(&paths, f->stat.identity).number > 1) {
            emlio_bytes_add_sized(out, emlio_span_of(f->name));
            emlio_bytes_add_varint(out, f->stat.identity);
        }
    }
    emlio_hashmap_free(&paths);
}

static emlio_status open_in_store(void *store, const char *location, int64_t timeout,
                                  const emlio_store **out, char **path, emlio_error *err)
{
    (void)timeout;
    *path = strdup(location);
    if (!*path)
        return emlio_fail_memory(err);
    *out = emlio_store_retain(store);
    return EMLIO_OK;
}

/* The row of a registry that leads the upstream's URLs to a store that is open already. */
static emlio_store_scheme scheme_of(const emlio_upstream *upstream, const emlio_store *store)
{
    return (emlio_store_scheme){.name = upstream->target.urls.items->secure ? "emlios" : "emlio",
                                .open = open_in_store,
                                .context = (void *)store};
}

static emlio_status copy_sources(emlio_cached_dataset *dataset, emlio_strvec *copy,
                                 emlio_error *err)
{
    pthread_mutex_lock(&dataset->lock);
    const emlio_strvec *sources =
        dataset->upstream ? &dataset->upstream->sources : &dataset->sources;
    bool copied = emlio_strvec_add_all(copy, emlio_strvec_view(sources));
    pthread_mutex_unlock(&dataset->lock);
    return copied ? EMLIO_OK : emlio_fail_memory(err);
}

emlio_status emlio_upstream_describe(emlio_cached_dataset *dataset, const emlio_file_list *listing,
                                     emlio_bytes *out, emlio_error *err)
{
    emlio_store_scheme scheme = dataset->upstream
                                    ? scheme_of(dataset->upstream, listing->stores.items[0])
                                    : dataset->node->setup.local_files;
    emlio_store_registry stores = {.schemes = &scheme, .scheme_count = 1};
    emlio_strvec sources = {0};
    emlio_status rc = copy_sources(dataset, &sources, err);
    /* The root's own name may be that of a split. */
    size_t end = emlio_text_path_length(listing->root), start = end;
    while (start > 0 && listing->root[start - 1] != '/')
        start--;
    emlio_bytes_add_varint(out, listing->digest);
    emlio_bytes_add_sized(out, (emlio_span){(const uint8_t *)listing->root + start, end - start});
    emlio_bytes all = {0};
    for (size_t i = 0; i < sources.count && rc == EMLIO_OK; i++)
        rc = add_source(&all, sources.items[i], listing, &stores, err);
    out->failed |= all.failed;
    emlio_bytes_add_sized(out, emlio_bytes_span(&all));
    emlio_bytes_free(&all);
    add_links(out, listing);
    emlio_strvec_free(&sources);
    return rc;
}

/* The asking side. */

static emlio_status connect_to(const emlio_cached_dataset *dataset, emlio_bootstrap *daemons,
                               const emlio_watch *watch, emlio_error *err)
{
    *daemons = (emlio_bootstrap){
        .credentials = emlio_credentials_retain(dataset->upstream->target.credentials),
        .log = dataset->node->setup.log};
    emlio_status rc = emlio_urls_parse(*dataset->sources.items, &daemons->urls, err);
    return rc == EMLIO_OK ? emlio_bootstrap_connect(daemons, NULL, NULL, watch, err) : rc;
}

/* `ids` are those of the datasets that the call has passed. EMLIO_ESTATE for a loop, and EMLIO_END
 * if a daemon is too old to know the call. Such a one cannot be in front of another. */
static emlio_status trace(const emlio_upstream *upstream, const emlio_bootstrap *daemons,
                          emlio_span ids, const emlio_watch *watch, emlio_error *err)
{
    emlio_bytes all = {0};
    emlio_bytes_add(&all, ids.data, ids.size);
    emlio_bytes_add_varint(&all, upstream->id);
    emlio_status rc = all.failed ? emlio_fail_memory(err) : EMLIO_OK;
    for (size_t m = daemons->first; m < daemons->end && rc == EMLIO_OK; m++) {
        emlio_peer_call call = {daemons->peers, m, .watch = watch};
        rc = emlio_peer_call_run(&call, EMLIO_OP_TRACE, emlio_bytes_span(&all), err);
        if (rc == EMLIO_ESOURCE && !call.lost)
            rc = EMLIO_END;
        emlio_peer_call_end(&call);
    }
    emlio_bytes_free(&all);
    return rc;
}

/* It takes no lock that a listing holds, since in a loop every daemon is listing. */
emlio_status emlio_upstream_trace(emlio_cached_dataset *dataset, emlio_span ids,
                                  const emlio_watch *watch, emlio_error *err)
{
    if (!dataset->upstream)
        return EMLIO_OK;
    emlio_span rest = ids;
    for (uint64_t id; emlio_span_take_varint(&rest, &id);)
        if (id == dataset->upstream->id)
            return emlio_fail(err, EMLIO_ESTATE,
                              "the dataset '%s' is its own source: the daemons form a loop",
                              dataset->name);
    emlio_bootstrap daemons;
    emlio_status rc = connect_to(dataset, &daemons, watch, err);
    if (rc == EMLIO_OK)
        rc = trace(dataset->upstream, &daemons, ids, watch, err);
    emlio_bootstrap_free(&daemons);
    return rc == EMLIO_ESTATE ? rc : EMLIO_OK;
}

/* What the daemons have answered to SOURCES. */
typedef struct upstream_sources {
    char *root;
    emlio_strvec sources;
    emlio_bytes links;
    uint64_t digest;
} upstream_sources;

/* The names in it must not read as patterns or options. */
static char *root_for(const emlio_urls *urls, emlio_span name)
{
    char *root = emlio_text_format("%s/%.*s%s", urls->text, (int)name.size, (const char *)name.data,
                                   name.size > 0 ? "/" : "");
    for (char *at = root ? strchr(strstr(root, "//") + 2, '/') : NULL;
         at && (at = strpbrk(at, "*?[{#&"));)
        *at = '_';
    return root;
}

/* Unless it is among the first `earlier` ones, which other daemons have sent. */
static bool add_resolved(upstream_sources *got, emlio_span source, size_t earlier)
{
    emlio_bytes text = {0};
    for (const uint8_t *at = source.data; at < source.data + source.size; at++)
        emlio_bytes_add(&text, *at == ROOT_MARK ? (const void *)got->root : at,
                        *at == ROOT_MARK ? strlen(got->root) : 1);
    emlio_bytes_add(&text, "", 1);
    bool added = !text.failed &&
                 (emlio_names_find((emlio_names){earlier, emlio_strvec_view(&got->sources).items},
                                   (char *)text.data) >= 0 ||
                  emlio_strvec_add(&got->sources, (char *)text.data));
    emlio_bytes_free(&text);
    return added;
}

static emlio_status ask_sources(emlio_peer_call *call, const emlio_urls *urls,
                                upstream_sources *got, emlio_error *err)
{
    emlio_sources_answer answer;
    emlio_status rc = emlio_peer_call_run(call, EMLIO_OP_SOURCES, (emlio_span){0}, err);
    if (rc == EMLIO_OK)
        rc = emlio_read_sources(call->result, &answer, err);
    if (rc != EMLIO_OK)
        return rc;
    got->digest =
        emlio_hash_bytes(got->digest ^ answer.digest, answer.sources.data, answer.sources.size);
    emlio_bytes_add(&got->links, answer.links.data, answer.links.size);
    if (!got->root)
        got->root = root_for(urls, answer.root_name);
    size_t earlier = got->sources.count;
    bool added = got->root && !got->links.failed;
    for (emlio_span source; added && emlio_span_take_sized(&answer.sources, &source);)
        added = add_resolved(got, source, earlier);
    return added ? EMLIO_OK : emlio_fail_memory(err);
}

static emlio_status mark_links(emlio_file_list *files, emlio_span links, emlio_error *err)
{
    uint64_t identity;
    for (emlio_span name;
         emlio_span_take_sized(&links, &name) && emlio_span_take_varint(&links, &identity);) {
        char *text = emlio_span_to_text(name);
        if (!text)
            return emlio_fail_memory(err);
        const emlio_listed_file *file = emlio_file_list_find_name(files, text);
        if (file)
            files->files[file - files->files].stat.identity = identity;
        free(text);
    }
    return EMLIO_OK;
}

/* Whatever the upstream sends, it cannot make this daemon read another store. */
static emlio_status check_is_upstream(void *root, const emlio_store **store, char **path,
                                      emlio_error *err)
{
    (void)store;
    return emlio_text_starts(*path, root)
               ? EMLIO_OK
               : emlio_fail(err, EMLIO_ESOURCE, "it has named a source outside its own files");
}

static emlio_status list_sources(emlio_cached_dataset *dataset, const emlio_bootstrap *daemons,
                                 upstream_sources *got, const emlio_watch *watch,
                                 emlio_file_list **listing, emlio_error *err)
{
    const emlio_store *store;
    emlio_file_list *files;
    emlio_status rc = emlio_remote_store_open(daemons, got->root, true, EMLIO_DAEMON_STORE_TIMEOUT,
                                              watch, &store, &files, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_store_scheme scheme = scheme_of(dataset->upstream, store);
    emlio_store_registry stores = {&scheme, 1, .wrap = check_is_upstream, .context = got->root};
    rc = mark_links(files, emlio_bytes_span(&got->links), err);
    if (rc == EMLIO_OK)
        rc = emlio_file_list_scan(emlio_strvec_view(&got->sources), &stores,
                                  dataset->node->setup.all_files, EMLIO_DAEMON_STORE_TIMEOUT, watch,
                                  listing, err);
    /* So it changes with the upstream's options, and with the files that it withholds. */
    if (rc == EMLIO_OK)
        (*listing)->digest = emlio_hash_number((*listing)->digest, got->digest);
    emlio_file_list_release(files);
    emlio_store_release(store);
    return rc;
}

/* A call ends by itself if the daemon falls silent, so its waiting counts as progress. */
static bool waiting_is_progress(void *watch, const emlio_event *event)
{
    const emlio_watch *outer = watch;
    if (event->kind == EMLIO_EVENT_WAITING)
        return emlio_watch_progress(outer, "listing", 0, 0, NULL) == EMLIO_OK;
    return !outer || !outer->notify || outer->notify(outer->context, event);
}

/* Of an old daemon, the root has to stand for the sources. */
static emlio_status list_once(emlio_cached_dataset *dataset, const emlio_bootstrap *daemons,
                              const emlio_watch *outer, emlio_file_list **listing, emlio_error *err)
{
    emlio_upstream *upstream = dataset->upstream;
    emlio_watch watch = {waiting_is_progress, (void *)outer};
    upstream_sources got = {0};
    emlio_status rc = trace(upstream, daemons, (emlio_span){0}, &watch, err);
    bool old = rc == EMLIO_END;
    for (size_t m = daemons->first; m < daemons->end && rc == EMLIO_OK; m++) {
        emlio_peer_call call = {daemons->peers, m, .watch = &watch};
        rc = ask_sources(&call, &daemons->urls, &got, err);
        emlio_peer_call_end(&call);
    }
    if (old) {
        got.root = root_for(&daemons->urls, emlio_span_of(""));
        rc = got.root && emlio_strvec_add(&got.sources, got.root) ? EMLIO_OK
                                                                  : emlio_fail_memory(err);
    }
    if (rc == EMLIO_OK)
        rc = list_sources(dataset, daemons, &got, &watch, listing, err);
    if (rc == EMLIO_OK) {
        emlio_strvec former = upstream->sources;
        pthread_mutex_lock(&dataset->lock);
        upstream->sources = got.sources;
        upstream->old = old;
        pthread_mutex_unlock(&dataset->lock);
        got.sources = former;
    }
    emlio_strvec_free(&got.sources);
    emlio_bytes_free(&got.links);
    free(got.root);
    return rc;
}

/* The upstream's refusal of this daemon is not this daemon's refusal of its client. */
static emlio_status fail_upstream(const emlio_upstream *upstream, emlio_status rc,
                                  const char *advice, emlio_error *err)
{
    if (rc == EMLIO_ECANCELED || rc == EMLIO_ENOMEM)
        return rc;
    emlio_error cause = *err;
    rc = rc == EMLIO_EDATA ? rc : EMLIO_ESOURCE;
    return emlio_fail(err, rc, "%s: %s%s", upstream->target.urls.text, cause.message, advice);
}

/* As any remote store does, it keeps trying daemons that cannot be reached. */
emlio_status emlio_upstream_list(emlio_cached_dataset *dataset, const emlio_watch *watch,
                                 emlio_file_list **listing, emlio_error *err)
{
    emlio_backoff backoff = {.min = 100 * EMLIO_MS, .max = 2 * EMLIO_SECOND};
    int64_t deadline = emlio_now() + EMLIO_DAEMON_STORE_TIMEOUT;
    for (int reached = 0;;) {
        emlio_bootstrap daemons;
        emlio_status rc = connect_to(dataset, &daemons, watch, err);
        bool connected = rc == EMLIO_OK, down = daemons.unreachable;
        if (connected)
            rc = list_once(dataset, &daemons, watch, listing, err);
        emlio_bootstrap_free(&daemons);
        if (rc == EMLIO_OK)
            return rc;
        /* It may have gone down meanwhile, which the next attempt shows. */
        if (connected && rc == EMLIO_ESOURCE && reached++ == 0)
            continue;
        rc = fail_upstream(dataset->upstream, rc,
                           !connected && rc == EMLIO_EAUTH ? LOGIN_ADVICE : "", err);
        if (connected || !down || rc != EMLIO_ESOURCE || emlio_now() >= deadline)
            return rc;
        /* Only the thread that lists a cached dataset logs what its watch is told. */
        if (backoff.last == 0)
            emlio_watch_log(dataset->cache.partition ? watch : &dataset->node->setup.log,
                            EMLIO_EVENT_WARNING, "%s; trying again for %g s", err->message,
                            emlio_seconds(EMLIO_DAEMON_STORE_TIMEOUT));
        for (int64_t until = emlio_now() + emlio_backoff_next(&backoff); emlio_now() < until;
             poll(NULL, 0, 20))
            if (emlio_watch_waiting(watch, err) != EMLIO_OK)
                return EMLIO_ECANCELED;
    }
}

/* The .idx file that gives a token file's type may lie outside the upstream's listing, and the URL
 * may choose other windows. */
static bool add_token_options(emlio_strvec *sources, const emlio_manifest *model)
{
    for (size_t i = 0; i < model->shard_count; i++) {
        const emlio_tokens *a = &model->shards[i].tokens, *b = &model->shards->tokens;
        if (!model->shards[i].encoding->is_window || a->dtype != b->dtype ||
            a->windows.length != b->windows.length || a->windows.stride != b->windows.stride)
            return true;
    }
    for (size_t i = 0; i < sources->count && model->shard_count > 0; i++) {
        const emlio_tokens *tokens = &model->shards->tokens;
        char length[32] = "", stride[32] = "", *source = sources->items[i];
        if (tokens->windows.length)
            snprintf(length, sizeof length, "&length=%" PRIu32, tokens->windows.length);
        if (tokens->windows.stride)
            snprintf(stride, sizeof stride, "&stride=%" PRIu32, tokens->windows.stride);
        char *longer =
            emlio_text_format("%s%cdtype=%s%s%s", source, strchr(source, '#') ? '&' : '#',
                              emlio_dtype_names[tokens->dtype], length, stride);
        if (!longer)
            return false;
        sources->items[i] = longer;
        free(source);
    }
    return true;
}

/* The upstream has seen files that it does not show, such as the classes of another split. */
static emlio_status adopt_findings(emlio_manifest *own, const emlio_manifest *model, bool partial,
                                   emlio_error *err)
{
    emlio_findings unmet = {0};
    emlio_findings_free(&own->findings);
    emlio_strvec_free(&own->warnings);
    own->findings = (emlio_findings){0};
    emlio_findings_merge(&own->findings, &model->findings);
    if (partial)
        emlio_findings_take_unmet(&unmet, &own->findings);
    emlio_findings_free(&unmet);
    own->findings.failed |=
        !emlio_strvec_add_all(&own->warnings, emlio_strvec_view(&model->warnings));
    emlio_status rc = emlio_manifest_finish(own, err);
    if (rc != EMLIO_OK)
        return rc;
    if (own->fingerprint != model->fingerprint || own->classes.count != model->classes.count)
        return emlio_fail(err, EMLIO_EDATA,
                          "it serves %" PRIu64 " samples in %zu shards, but the files that it "
                          "shows make up another dataset, of %" PRIu64 " in %zu",
                          model->samples, model->shard_count, own->samples, own->shard_count);
    /* Saved states have the checksums' digest, which is good for the same versions of the files. */
    bool same = own->snapshot == model->snapshot && own->shard_count == model->shard_count;
    for (size_t i = 0; same && i < own->shard_count; i++)
        own->shards[i].identity.checksum = emlio_shard_identity(&model->shards[i]).checksum;
    return EMLIO_OK;
}

static emlio_status open_like(emlio_cached_dataset *dataset, const emlio_manifest *model,
                              emlio_catalog_setup *setup, const emlio_catalog *previous,
                              const emlio_watch *watch, emlio_catalog **catalog, emlio_error *err)
{
    emlio_strvec sources = {0};
    emlio_status rc = copy_sources(dataset, &sources, err);
    if (rc == EMLIO_OK && !add_token_options(&sources, model))
        rc = emlio_fail_memory(err);
    /* The upstream has judged the dataset already, and with all its files. */
    setup->explain = true;
    if (rc == EMLIO_OK)
        rc = emlio_catalog_open(emlio_strvec_view(&sources), setup, previous, watch, catalog, err);
    emlio_strvec_free(&sources);
    if (rc != EMLIO_OK)
        return rc;
    rc = adopt_findings(&(*catalog)->manifest, model, dataset->upstream->target.urls.partial, err);
    if (rc != EMLIO_OK)
        emlio_catalog_free(*catalog);
    return rc;
}

/* `previous` has been compared with the upstream, so a job can start while that is down. */
emlio_status emlio_upstream_open_catalog(emlio_cached_dataset *dataset,
                                         const emlio_file_list *listing, emlio_catalog_setup setup,
                                         const emlio_catalog *previous, const emlio_watch *watch,
                                         emlio_catalog **catalog, emlio_error *err)
{
    const emlio_upstream *upstream = dataset->upstream;
    const emlio_upstream_options *options = &dataset->node->setup.upstream;
    emlio_store_scheme scheme = scheme_of(upstream, listing->stores.items[0]);
    emlio_store_registry stores = *setup.front;
    stores.schemes = &scheme;
    setup.front = &stores;

    pthread_mutex_lock(&dataset->lock);
    char *token = strdup(upstream->token);
    bool old = upstream->old;
    pthread_mutex_unlock(&dataset->lock);
    emlio_login login = {
        .token = token, .ca_file = options->ca_file, .plaintext = options->plaintext};
    emlio_source_settings settings = {.logins = &login, .timeout = EMLIO_DAEMON_STORE_TIMEOUT};
    emlio_source *source = NULL;
    emlio_status rc = token ? EMLIO_OK : emlio_fail_memory(err);
    if (rc == EMLIO_OK && !previous)
        rc = emlio_daemons_open(&upstream->target.urls, &settings, watch, &source, err);
    free(token);
    if (rc != EMLIO_OK)
        return rc == EMLIO_EAUTH ? fail_upstream(upstream, rc, "", err) : rc;
    rc = open_like(dataset, source ? source->manifest : &previous->manifest, &setup, previous,
                   watch, catalog, err);
    emlio_source_free(source);
    if (rc == EMLIO_OK)
        return rc;
    if (old)
        return fail_upstream(upstream, rc,
                             "; it is too old to say how its files are read: upgrade it", err);
    return fail_upstream(
        upstream, rc,
        rc == EMLIO_EDATA
            ? "; if it withholds some, give it --all-files, or their folder as its source"
            : "",
        err);
}

bool emlio_upstream_set_token(emlio_cached_dataset *dataset, const char *token)
{
    emlio_upstream *upstream = dataset->upstream;
    if (!upstream)
        return true;
    char *copy = strdup(token ? token : "");
    if (!copy || !emlio_credentials_renew(upstream->target.credentials, copy, NULL)) {
        free(copy);
        return false;
    }
    pthread_mutex_lock(&dataset->lock);
    free(upstream->token);
    upstream->token = copy;
    pthread_mutex_unlock(&dataset->lock);
    return true;
}

emlio_status emlio_upstream_new(emlio_cached_dataset *dataset, emlio_error *err)
{
    const emlio_strvec *sources = &dataset->sources;
    for (size_t i = 0; i < sources->count && sources->count > 1; i++)
        if (emlio_is_url(sources->items[i]))
            return emlio_fail(err, EMLIO_EINVAL,
                              "%s must be the only source of '%s': serve each under a name of its "
                              "own, and let clients list them",
                              sources->items[i], dataset->name);
    if (!emlio_is_url(*sources->items))
        return EMLIO_OK;
    emlio_upstream *upstream = dataset->upstream = calloc(1, sizeof *upstream);
    if (!upstream)
        return emlio_fail_memory(err);
    upstream->id = emlio_hash_number((uint64_t)emlio_wall_microseconds() ^ (uintptr_t)upstream,
                                     (uint64_t)getpid());
    const emlio_cache_node_setup *setup = &dataset->node->setup;
    emlio_bootstrap *target = &upstream->target;
    emlio_status rc = emlio_urls_parse(*sources->items, &target->urls, err);
    if (rc == EMLIO_OK)
        rc = emlio_urls_credentials(&target->urls, NULL, setup->upstream.ca_file, &setup->log,
                                    &target->credentials, err);
    if (rc == EMLIO_OK)
        emlio_credentials_allow_plaintext(target->credentials, setup->upstream.plaintext);
    return rc;
}

void emlio_upstream_free(emlio_upstream *upstream)
{
    if (!upstream)
        return;
    emlio_bootstrap_free(&upstream->target);
    emlio_strvec_free(&upstream->sources);
    free(upstream->token);
    free(upstream);
}
