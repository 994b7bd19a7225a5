#include "server/dataset_watcher.h"

#include <inttypes.h>
#include <stdlib.h>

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

struct emlio_dataset_snapshot {
    emlio_dataset_watcher *watcher;
    emlio_link link;
    unsigned references; /* under the watcher's lock */
    emlio_source *source;
    const emlio_catalog *catalog; /* NULL if the source is borrowed */
    emlio_background_task *checksum_builder, *seek_index_builder; /* or NULL */
};

struct emlio_dataset_watcher {
    const char *name;
    emlio_dataset_watcher_setup *setup; /* NULL if it has no thread */
    emlio_cached_dataset *dataset;      /* likewise */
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
    emlio_dataset_snapshot *current; /* changed only by the watcher's thread */
};

static emlio_dataset_snapshot *new_snapshot(emlio_dataset_watcher *watcher, emlio_source *source)
{
    emlio_dataset_snapshot *snapshot = malloc(sizeof *snapshot);
    if (snapshot)
        *snapshot = (emlio_dataset_snapshot){.watcher = watcher, .references = 1, .source = source};
    return snapshot;
}

static bool on_event(void *context, const emlio_event *event)
{
    emlio_dataset_watcher *watcher = context;
    bool advanced = event->kind == EMLIO_EVENT_PROGRESS;
    pthread_mutex_lock(&watcher->lock);
    if (advanced)
        watcher->progress = (emlio_rescan){
            .pulses = watcher->progress.pulses + 1, .done = event->done, .total = event->total};
    bool stopping = watcher->stopping;
    pthread_mutex_unlock(&watcher->lock);
    if (advanced)
        watcher->setup->on_progress(watcher->setup);
    return !stopping;
}

static void log_snapshot(const emlio_dataset_watcher *watcher, const emlio_manifest *manifest)
{
    const emlio_watch *log = &watcher->setup->log;
    emlio_watch_log(log, EMLIO_EVENT_INFO, "%s: %s%" PRIu64 " samples in %zu shards", watcher->name,
                    watcher->current ? "the files have changed: now " : "", manifest->samples,
                    manifest->shard_count);
    for (size_t i = 0; i < manifest->warnings.count; i++)
        emlio_watch_log(log, EMLIO_EVENT_WARNING, "%s: %s", watcher->name,
                        manifest->warnings.items[i]);
}

/* Any client may have replicas to compare, or state. An origin that is down must not keep what is
 * cached from being served, so a shard that cannot be sampled goes without. */
static emlio_status learn_identity(emlio_dataset_watcher *watcher, const emlio_manifest *manifest,
                                   emlio_error *err)
{
    emlio_watch watch = {on_event, watcher};
    emlio_outage outage;
    emlio_outage_begin(&outage, &watch);
    emlio_status rc = emlio_identity_learn(manifest, true, &outage.watch, err);
    if (rc == EMLIO_OK && watcher->setup->checksums)
        rc = emlio_checksums_build_if_small(manifest, true, &outage.watch, err);
    if (rc == EMLIO_OK || rc == EMLIO_ENOMEM)
        return rc;
    if (rc == EMLIO_ECANCELED && !emlio_outage_is_cause(&outage))
        return rc;
    emlio_watch_log(&watcher->setup->log, EMLIO_EVENT_WARNING,
                    "%s: its content could not be sampled: %s", watcher->name,
                    rc == EMLIO_ECANCELED ? "the store does not answer" : err->message);
    return EMLIO_OK;
}

/* Takes the catalog, on failure too. */
static emlio_status open_snapshot(emlio_dataset_watcher *watcher, emlio_catalog *catalog,
                                  emlio_dataset_snapshot **out, emlio_error *err)
{
    const emlio_dataset_watcher_setup *setup = watcher->setup;
    emlio_source *source;
    emlio_status rc = emlio_local_source_new(catalog, setup->readers, setup->pool, &source, err);
    if (rc != EMLIO_OK)
        return rc;
    rc = learn_identity(watcher, source->manifest, err);
    if (rc == EMLIO_OK && setup->crops)
        rc = emlio_cropping_source_wrap(&source, catalog->index_dir, setup->pool, err);
    emlio_dataset_snapshot *snapshot = rc == EMLIO_OK ? new_snapshot(watcher, source) : NULL;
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
static emlio_status rescan(emlio_dataset_watcher *watcher, uint64_t *digest,
                           emlio_dataset_snapshot **fresh, emlio_error *err)
{
    const emlio_catalog *previous = watcher->current ? watcher->current->catalog : NULL;
    emlio_catalog *catalog;
    emlio_status rc = emlio_cached_dataset_open_catalog(
        watcher->dataset, previous, digest, &(emlio_watch){on_event, watcher}, &catalog, err);
    if (rc != EMLIO_OK)
        return rc;
    if (previous && emlio_catalog_same(previous, catalog)) {
        emlio_catalog_free(catalog);
        return EMLIO_OK;
    }
    log_snapshot(watcher, &catalog->manifest);
    return open_snapshot(watcher, catalog, fresh, err);
}

/* Their threads have the lowest priority, so an event loop must not be left to wait for them. */
static void stop_builders(emlio_dataset_snapshot *snapshot)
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

static void rescan_and_publish(emlio_dataset_watcher *watcher)
{
    int64_t start = emlio_now();
    emlio_error failure;
    emlio_dataset_snapshot *fresh = NULL, *old = NULL;
    uint64_t digest = watcher->digest;
    emlio_status rc = rescan(watcher, &digest, &fresh, &failure);
    int64_t end = emlio_now(), took = end - start;

    pthread_mutex_lock(&watcher->lock);
    watcher->ended = watcher->begun;
    watcher->digest = rc == EMLIO_OK ? digest : watcher->digest;
    watcher->failure = rc == EMLIO_OK ? (emlio_error){EMLIO_OK, ""} : failure;
    watcher->progress.done = watcher->progress.total = 0;
    bool trusted =
        rc == EMLIO_OK && took >= SLOW_RESCAN && (!fresh || is_slow_to_list(fresh->catalog));
    watcher->trusted_until = trusted ? end + EMLIO_MIN(TRUST_FACTOR * took, MAX_TRUST) : 0;
    if (fresh) {
        old = watcher->current;
        watcher->current = fresh;
        emlio_list_insert_after(&watcher->snapshots, &fresh->link);
    }
    pthread_mutex_unlock(&watcher->lock);
    watcher->setup->on_progress(watcher->setup);
    if (old)
        stop_builders(old);
    emlio_dataset_snapshot_release(old);
}

/* Called with the lock, which it gives up meanwhile. */
static void check_copies(emlio_dataset_watcher *watcher)
{
    watcher->read_failed = false;
    pthread_mutex_unlock(&watcher->lock);
    const emlio_catalog *catalog = watcher->current->catalog;
    bool intact = true;
    for (size_t i = 0; intact && i < catalog->files.count; i++)
        intact = emlio_decompressed_copy_is_intact(catalog->files.items[i]);
    pthread_mutex_lock(&watcher->lock);
    if (!intact) {
        watcher->trusted_until = 0;
        watcher->wanted = watcher->begun + 1;
    }
}

static void *run(void *argument)
{
    emlio_dataset_watcher *watcher = argument;
    pthread_mutex_lock(&watcher->lock);
    while (!watcher->stopping) {
        if (watcher->begun != watcher->wanted) {
            watcher->begun = watcher->wanted;
            pthread_mutex_unlock(&watcher->lock);
            rescan_and_publish(watcher);
            pthread_mutex_lock(&watcher->lock);
        } else if (watcher->read_failed) {
            check_copies(watcher);
        } else {
            pthread_cond_wait(&watcher->requested, &watcher->lock);
        }
    }
    pthread_mutex_unlock(&watcher->lock);
    return NULL;
}

static emlio_dataset_watcher *new_watcher(emlio_dataset_watcher_setup *setup)
{
    emlio_dataset_watcher *watcher = malloc(sizeof *watcher);
    if (!watcher)
        return NULL;
    *watcher = (emlio_dataset_watcher){.setup = setup};
    pthread_mutex_init(&watcher->lock, NULL);
    pthread_cond_init(&watcher->requested, NULL);
    emlio_list_init(&watcher->snapshots);
    return watcher;
}

emlio_dataset_watcher *emlio_dataset_watcher_lend(emlio_source *source)
{
    emlio_dataset_watcher *watcher = new_watcher(NULL);
    if (!watcher)
        return NULL;
    watcher->current = new_snapshot(watcher, source);
    if (!watcher->current) {
        emlio_dataset_watcher_free(watcher);
        return NULL;
    }
    emlio_list_append(&watcher->snapshots, &watcher->current->link);
    watcher->trusted_until = INT64_MAX;
    return watcher;
}

emlio_status emlio_dataset_watcher_new(const char *name, emlio_cached_dataset *dataset,
                                       emlio_dataset_watcher_setup *setup,
                                       emlio_dataset_watcher **out, emlio_error *err)
{
    emlio_dataset_watcher *watcher = new_watcher(setup);
    if (!watcher)
        return emlio_fail_memory(err);
    watcher->name = name;
    watcher->dataset = dataset;
    watcher->wanted = emlio_cached_dataset_caches(dataset) ? 0 : 1;
    emlio_status rc = emlio_thread_start(&watcher->thread, "emlio-watcher", run, watcher, err);
    if (rc != EMLIO_OK) {
        emlio_dataset_watcher_free(watcher);
        return rc;
    }
    *out = watcher;
    return EMLIO_OK;
}

void emlio_dataset_watcher_stop(emlio_dataset_watcher *watcher)
{
    if (!watcher->setup)
        return;
    pthread_mutex_lock(&watcher->lock);
    watcher->stopping = true;
    pthread_cond_signal(&watcher->requested);
    pthread_mutex_unlock(&watcher->lock);
    pthread_join(watcher->thread, NULL);
}

void emlio_dataset_watcher_free(emlio_dataset_watcher *watcher)
{
    emlio_dataset_snapshot_release(watcher->current);
    pthread_cond_destroy(&watcher->requested);
    pthread_mutex_destroy(&watcher->lock);
    free(watcher);
}

uint64_t emlio_dataset_watcher_request(emlio_dataset_watcher *watcher)
{
    pthread_mutex_lock(&watcher->lock);
    uint64_t number = watcher->ended;
    if (emlio_now() >= watcher->trusted_until ||
        (watcher->dataset && emlio_cached_dataset_is_outdated(watcher->dataset, watcher->digest))) {
        number = watcher->wanted = watcher->begun + 1;
        pthread_cond_signal(&watcher->requested);
    }
    pthread_mutex_unlock(&watcher->lock);
    return number;
}

emlio_rescan emlio_dataset_watcher_poll(emlio_dataset_watcher *watcher, uint64_t number,
                                        emlio_error *err)
{
    pthread_mutex_lock(&watcher->lock);
    emlio_rescan result = watcher->progress;
    if (watcher->ended >= number && watcher->failure.status != EMLIO_OK) {
        result.state = EMLIO_RESCAN_FAILED;
        *err = watcher->failure;
    } else if (watcher->ended >= number) {
        result = (emlio_rescan){.state = EMLIO_RESCAN_DONE, .edition = watcher->current};
        watcher->current->references++;
    }
    pthread_mutex_unlock(&watcher->lock);
    return result;
}

emlio_dataset_snapshot *emlio_dataset_watcher_find(emlio_dataset_watcher *watcher,
                                                   const emlio_open *open)
{
    emlio_dataset_snapshot *found = NULL;
    pthread_mutex_lock(&watcher->lock);
    EMLIO_LIST_EACH (link, &watcher->snapshots) {
        emlio_dataset_snapshot *snapshot = EMLIO_CONTAINER(link, emlio_dataset_snapshot, link);
        const emlio_manifest *manifest = snapshot->source->manifest;
        if (manifest->snapshot == open->snapshot && emlio_open_knows(open, manifest)) {
            found = snapshot;
            found->references++;
            break;
        }
    }
    pthread_mutex_unlock(&watcher->lock);
    return found;
}

emlio_source *emlio_dataset_snapshot_source(const emlio_dataset_snapshot *snapshot)
{
    return snapshot->source;
}

void emlio_dataset_snapshot_repair(emlio_dataset_snapshot *snapshot)
{
    emlio_dataset_watcher *watcher = snapshot->watcher;
    pthread_mutex_lock(&watcher->lock);
    watcher->read_failed = true;
    pthread_cond_signal(&watcher->requested);
    pthread_mutex_unlock(&watcher->lock);
}

void emlio_dataset_snapshot_release(emlio_dataset_snapshot *snapshot)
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
