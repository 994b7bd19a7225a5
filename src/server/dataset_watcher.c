#include "server/dataset_watcher.h"

#include <inttypes.h>

#include "base/thread.h"
#include "base/watch.h"
#include "dataset/decompressed_copy.h"
#include "dataset/identity.h"
#include "source/checksum_builder.h"
#include "source/cropping.h"
#include "source/local.h"
#include "source/seek_index_builder.h"
#include "store/outage_watch.h"

/* A rescan of millions of files takes seconds. One that was slow and changed nothing, or was the
 * first, is trusted for a multiple of its duration, so that a job's ranks do not each pay for one.
 */
#define SLOW_RESCAN EMLIO_SECOND
#define MAX_TRUST (60 * EMLIO_SECOND)
enum {
    TRUST_FACTOR = 10
};

struct emlio_snapshot {
    emlio_watcher *watcher;
    emlio_link link;
    unsigned references; /* under the watcher's lock */
    emlio_source *source;
    const emlio_catalog *catalog; /* NULL if the source is borrowed */
    emlio_background_task *checksum_builder, *seek_index_builder; /* or NULL */
};

struct emlio_watcher {
    const char *name;
    emlio_watcher_setup *setup;    /* NULL if it has no thread */
    emlio_cached_dataset *dataset; /* likewise */
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t requested;
    bool stopping;
    bool read_failed;              /* since the decompressed copies were last checked */
    uint64_t wanted, begun, ended; /* numbers of rescans */
    emlio_rescan progress;
    emlio_error failure; /* of the last rescan, or EMLIO_OK */
    int64_t trusted_until;
    uint64_t digest; /* of the dataset's listing at the last rescan that succeeded */
    emlio_link snapshots;
    emlio_snapshot *current; /* changed only by the watcher's thread */
};

static emlio_snapshot *new_snapshot(emlio_watcher *w, emlio_source *source)
{
    emlio_snapshot *snapshot = malloc(sizeof *snapshot);
    if (snapshot)
        *snapshot = (emlio_snapshot){.watcher = w, .references = 1, .source = source};
    return snapshot;
}

static bool on_event(void *context, const emlio_event *event)
{
    emlio_watcher *w = context;
    bool advanced = event->kind == EMLIO_EVENT_PROGRESS;
    pthread_mutex_lock(&w->lock);
    if (advanced)
        w->progress = (emlio_rescan){
            .heartbeats = w->progress.heartbeats + 1, .done = event->done, .total = event->total};
    bool stopping = w->stopping;
    pthread_mutex_unlock(&w->lock);
    if (advanced)
        w->setup->on_progress(w->setup);
    return !stopping;
}

static void log_snapshot(const emlio_watcher *w, const emlio_manifest *manifest)
{
    const emlio_watch *log = &w->setup->log;
    emlio_watch_log(log, EMLIO_EVENT_INFO, "%s: %s%" PRIu64 " samples in %zu shards", w->name,
                    w->current ? "the files have changed: now " : "", manifest->samples,
                    manifest->shard_count);
    for (size_t i = 0; i < manifest->warnings.count; i++)
        emlio_watch_log(log, EMLIO_EVENT_WARNING, "%s: %s", w->name, manifest->warnings.items[i]);
}

/* Any client may have replicas to compare, or state. An origin that is down must not keep what is
 * cached from being served, so a shard that cannot be sampled goes without. */
static emlio_status learn_identity(emlio_watcher *w, const emlio_manifest *manifest,
                                   emlio_error *err)
{
    emlio_watch watch = {on_event, w};
    emlio_outage outage;
    emlio_outage_begin(&outage, &watch);
    emlio_status rc = emlio_identity_learn(manifest, true, &outage.watch, err);
    if (rc == EMLIO_OK && w->setup->checksums)
        rc = emlio_checksums_build_if_small(manifest, true, &outage.watch, err);
    if (rc == EMLIO_OK || rc == EMLIO_ENOMEM)
        return rc;
    if (rc == EMLIO_ECANCELED && !emlio_outage_is_cause(&outage))
        return rc;
    emlio_watch_log(&w->setup->log, EMLIO_EVENT_WARNING, "%s: its content could not be sampled: %s",
                    w->name, rc == EMLIO_ECANCELED ? "the store does not answer" : err->message);
    return EMLIO_OK;
}

/* Takes the catalog, on failure too. */
static emlio_status open_snapshot(emlio_watcher *w, emlio_catalog *catalog, emlio_snapshot **out,
                                  emlio_error *err)
{
    const emlio_watcher_setup *setup = w->setup;
    emlio_source *source;
    emlio_status rc = emlio_local_source_new(catalog, setup->readers, setup->pool, &source, err);
    if (rc != EMLIO_OK)
        return rc;
    rc = learn_identity(w, source->manifest, err);
    if (rc == EMLIO_OK && setup->crops)
        rc = emlio_cropping_source_wrap(&source, catalog->index_dir, setup->pool, err);
    emlio_snapshot *snapshot = rc == EMLIO_OK ? new_snapshot(w, source) : NULL;
    if (!snapshot) {
        emlio_source_free(source);
        return rc == EMLIO_OK ? emlio_fail_memory(err) : rc;
    }
    snapshot->catalog = catalog;
    if (setup->checksums)
        snapshot->checksum_builder = emlio_checksum_builder_start(source->manifest, setup->log);
    if (setup->crops)
        snapshot->seek_index_builder =
            emlio_seek_index_builder_start(catalog, setup->crops_limit, setup->log);
    *out = snapshot;
    return EMLIO_OK;
}

/* `*fresh` stays NULL if nothing has changed. */
static emlio_status rescan(emlio_watcher *w, uint64_t *digest, emlio_snapshot **fresh,
                           emlio_error *err)
{
    const emlio_catalog *previous = w->current ? w->current->catalog : NULL;
    emlio_catalog *catalog;
    emlio_status rc = emlio_listing_open_catalog(w->dataset, previous, digest,
                                                 &(emlio_watch){on_event, w}, &catalog, err);
    if (rc != EMLIO_OK)
        return rc;
    if (previous && emlio_catalog_same(previous, catalog)) {
        emlio_catalog_free(catalog);
        return EMLIO_OK;
    }
    log_snapshot(w, &catalog->manifest);
    return open_snapshot(w, catalog, fresh, err);
}

/* Their threads have the lowest priority, so an event loop must not be left to wait for them. */
static void stop_builders(emlio_snapshot *snapshot)
{
    emlio_background_stop(&snapshot->seek_index_builder);
    emlio_background_stop(&snapshot->checksum_builder);
}

/* Whether a rescan would take long even with nothing to index. */
static bool is_slow_to_list(const emlio_catalog *catalog)
{
    for (size_t i = 0; i < catalog->files.count; i++)
        if (emlio_shard_format(catalog->files.items[i])->file_per_sample ||
            catalog->files.items[i]->store->caps.high_latency)
            return true;
    return false;
}

static void rescan_and_publish(emlio_watcher *w)
{
    int64_t start = emlio_now();
    emlio_error failure;
    emlio_snapshot *fresh = NULL, *old = NULL;
    uint64_t digest = w->digest;
    emlio_status rc = rescan(w, &digest, &fresh, &failure);
    int64_t end = emlio_now(), took = end - start;

    pthread_mutex_lock(&w->lock);
    w->ended = w->begun;
    w->digest = rc == EMLIO_OK ? digest : w->digest;
    w->failure = rc == EMLIO_OK ? (emlio_error){EMLIO_OK, ""} : failure;
    w->progress.done = w->progress.total = 0;
    bool trusted =
        rc == EMLIO_OK && took >= SLOW_RESCAN && (!fresh || is_slow_to_list(fresh->catalog));
    w->trusted_until = trusted ? end + EMLIO_MIN(TRUST_FACTOR * took, MAX_TRUST) : 0;
    if (fresh) {
        old = w->current;
        w->current = fresh;
        emlio_list_insert_after(&w->snapshots, &fresh->link);
    }
    pthread_mutex_unlock(&w->lock);
    w->setup->on_progress(w->setup);
    if (old)
        stop_builders(old);
    emlio_snapshot_release(old);
}

/* Called with the lock, which it gives up meanwhile. */
static void check_copies(emlio_watcher *w)
{
    w->read_failed = false;
    pthread_mutex_unlock(&w->lock);
    const emlio_catalog *catalog = w->current->catalog;
    bool intact = true;
    for (size_t i = 0; intact && i < catalog->files.count; i++)
        intact = emlio_decompressed_copy_is_intact(catalog->files.items[i]);
    pthread_mutex_lock(&w->lock);
    if (!intact) {
        w->trusted_until = 0;
        w->wanted = w->begun + 1;
    }
}

static void *run(void *argument)
{
    emlio_watcher *w = argument;
    pthread_mutex_lock(&w->lock);
    while (!w->stopping) {
        if (w->begun != w->wanted) {
            w->begun = w->wanted;
            pthread_mutex_unlock(&w->lock);
            rescan_and_publish(w);
            pthread_mutex_lock(&w->lock);
        } else if (w->read_failed) {
            check_copies(w);
        } else {
            pthread_cond_wait(&w->requested, &w->lock);
        }
    }
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

static emlio_watcher *new_watcher(emlio_watcher_setup *setup)
{
    emlio_watcher *w = malloc(sizeof *w);
    if (!w)
        return NULL;
    *w = (emlio_watcher){
        .setup = setup, .lock = PTHREAD_MUTEX_INITIALIZER, .requested = PTHREAD_COND_INITIALIZER};
    emlio_list_init(&w->snapshots);
    return w;
}

emlio_watcher *emlio_watcher_lend(emlio_source *source)
{
    emlio_watcher *w = new_watcher(NULL);
    if (!w || !(w->current = new_snapshot(w, source))) {
        free(w);
        return NULL;
    }
    emlio_list_append(&w->snapshots, &w->current->link);
    w->trusted_until = INT64_MAX;
    return w;
}

emlio_status emlio_watcher_new(const char *name, emlio_cached_dataset *dataset,
                               emlio_watcher_setup *setup, emlio_watcher **out, emlio_error *err)
{
    emlio_watcher *w = new_watcher(setup);
    if (!w)
        return emlio_fail_memory(err);
    w->name = name;
    w->dataset = dataset;
    w->wanted = emlio_cached_dataset_caches(dataset) ? 0 : 1;
    emlio_status rc = emlio_thread_start(&w->thread, "emlio-watcher", run, w, err);
    if (rc != EMLIO_OK) {
        emlio_watcher_free(w);
        return rc;
    }
    *out = w;
    return EMLIO_OK;
}

void emlio_watcher_stop(emlio_watcher *w)
{
    if (!w || !w->setup)
        return;
    pthread_mutex_lock(&w->lock);
    w->stopping = true;
    pthread_cond_signal(&w->requested);
    pthread_mutex_unlock(&w->lock);
    pthread_join(w->thread, NULL);
}

void emlio_watcher_free(emlio_watcher *w)
{
    if (w)
        emlio_snapshot_release(w->current);
    free(w);
}

uint64_t emlio_watcher_request(emlio_watcher *w)
{
    pthread_mutex_lock(&w->lock);
    uint64_t number = w->ended;
    if (emlio_now() >= w->trusted_until ||
        (w->dataset && emlio_listing_is_outdated(w->dataset, w->digest))) {
        number = w->wanted = w->begun + 1;
        pthread_cond_signal(&w->requested);
    }
    pthread_mutex_unlock(&w->lock);
    return number;
}

emlio_rescan emlio_watcher_poll(emlio_watcher *w, uint64_t number, emlio_error *err)
{
    pthread_mutex_lock(&w->lock);
    emlio_rescan result = w->progress;
    if (w->ended >= number && w->failure.status != EMLIO_OK) {
        result.state = EMLIO_RESCAN_FAILED;
        emlio_fail_as(err, &w->failure);
    } else if (w->ended >= number) {
        result = (emlio_rescan){.state = EMLIO_RESCAN_DONE, .snapshot = w->current};
        w->current->references++;
    }
    pthread_mutex_unlock(&w->lock);
    return result;
}

emlio_rescan emlio_watcher_readiness(emlio_watcher *w, emlio_error *err)
{
    emlio_rescan first = emlio_watcher_poll(w, 1, err);
    if (!w->dataset || !emlio_cached_dataset_caches(w->dataset))
        return first;
    emlio_status rc = emlio_listing_readiness(w->dataset, err);
    first.total = 0;
    first.state = rc == EMLIO_OK ? EMLIO_RESCAN_DONE : EMLIO_RESCAN_FAILED;
    if (rc == EMLIO_END)
        first.state = EMLIO_RESCAN_RUNNING;
    return first;
}

emlio_snapshot *emlio_watcher_find(emlio_watcher *w, const emlio_open *open)
{
    emlio_snapshot *found = NULL;
    pthread_mutex_lock(&w->lock);
    EMLIO_LIST_EACH (link, &w->snapshots) {
        emlio_snapshot *snapshot = EMLIO_CONTAINER(link, emlio_snapshot, link);
        const emlio_manifest *manifest = snapshot->source->manifest;
        if (manifest->snapshot == open->snapshot && emlio_open_knows(open, manifest)) {
            found = snapshot;
            found->references++;
            break;
        }
    }
    pthread_mutex_unlock(&w->lock);
    return found;
}

emlio_source *emlio_snapshot_source(const emlio_snapshot *snapshot)
{
    return snapshot->source;
}

void emlio_snapshot_repair(emlio_snapshot *snapshot)
{
    emlio_watcher *w = snapshot->watcher;
    pthread_mutex_lock(&w->lock);
    w->read_failed = true;
    pthread_cond_signal(&w->requested);
    pthread_mutex_unlock(&w->lock);
}

void emlio_snapshot_release(emlio_snapshot *snapshot)
{
    if (!snapshot)
        return;
    pthread_mutex_lock(&snapshot->watcher->lock);
    bool last = --snapshot->references == 0;
    if (last)
        emlio_list_remove(&snapshot->link);
    pthread_mutex_unlock(&snapshot->watcher->lock);
    if (!last)
        return;
    stop_builders(snapshot);
    if (snapshot->catalog)
        emlio_source_free(snapshot->source);
    free(snapshot);
}
