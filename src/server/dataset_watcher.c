#include "server/dataset_watcher.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/thread.h"
#include "base/watch.h"
#include "dataset/decompressed_copy.h"
#include "dataset/identity.h"
#include "dataset/placement_map.h"
#include "source/checksum_builder.h"
#include "source/cropping.h"
#include "source/local.h"
#include "source/seek_index_builder.h"
#include "store/outage_watch.h"

/* A look at millions of files takes seconds. One that was slow and changed nothing, or was the
 * first, is trusted for a multiple of its duration, so that a job's ranks do not each pay for one.
 */
#define SLOW_LOOK EMLIO_SECOND
#define LONGEST_TRUST (60 * EMLIO_SECOND)
enum {
    TRUST_FACTOR = 10
};

struct emlio_dataset_snapshot {
    emlio_dataset_watcher *keeper;
    emlio_link link;
    unsigned references; /* under the keeper's lock */
    emlio_source *source;
    const emlio_catalog *catalog; /* NULL if the source is borrowed */
    emlio_background_task *checksum_builder, *seek_index_builder; /* or NULL */
};

struct emlio_dataset_watcher {
    char *name;
    emlio_strvec sources;
    emlio_dataset_watcher_setup *setup; /* NULL if it has no thread */
    emlio_cached_dataset *share;        /* or NULL */
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t asked;
    bool stopping;
    bool read_failed;              /* since the decoded copies were last checked */
    uint64_t wanted, begun, ended; /* numbers of looks */
    emlio_rescan progress;
    emlio_error failure; /* of the last look, or EMLIO_OK */
    int64_t trusted_until;
    uint64_t digest; /* of the share's listing at the last look that succeeded */
    emlio_link editions;
    emlio_dataset_snapshot *current; /* changed only by the keeper's thread */
};

static bool notify(void *context, const emlio_event *event)
{
    emlio_dataset_watcher *keeper = context;
    bool advanced = event->kind == EMLIO_EVENT_PROGRESS;
    pthread_mutex_lock(&keeper->lock);
    if (advanced)
        keeper->progress = (emlio_rescan){EMLIO_RESCAN_RUNNING, keeper->progress.pulses + 1,
                                          event->done, event->total, NULL};
    bool stopping = keeper->stopping;
    pthread_mutex_unlock(&keeper->lock);
    if (advanced)
        keeper->setup->news(keeper->setup);
    return !stopping;
}

static void announce(const emlio_dataset_watcher *keeper, const emlio_manifest *manifest)
{
    const emlio_watch *log = &keeper->setup->log;
    emlio_watch_log(log, EMLIO_EVENT_INFO, "%s: %s%" PRIu64 " samples in %zu shards", keeper->name,
                    keeper->current ? "the files have changed: now " : "", manifest->samples,
                    manifest->shard_count);
    for (size_t i = 0; i < manifest->warnings.count; i++)
        emlio_watch_log(log, EMLIO_EVENT_WARNING, "%s: %s", keeper->name,
                        manifest->warnings.items[i]);
}

/* A part holds on to the listing that it was found in, so none is carried over to another. */
static emlio_status open_catalog(emlio_dataset_watcher *keeper, const emlio_catalog *previous,
                                 emlio_catalog **catalog, emlio_error *err)
{
    emlio_watch watch = {notify, keeper};
    emlio_names sources = emlio_strvec_view(&keeper->sources);
    emlio_catalog_setup setup = {keeper->setup->index_dir, .timeout = EMLIO_DAEMON_STORE_TIMEOUT};
    setup.front = keeper->setup->front;
    if (!keeper->share)
        return emlio_catalog_open(sources, &setup, previous, &watch, catalog, err);
    emlio_file_list *inventory;
    emlio_status rc = emlio_cached_dataset_refresh(keeper->share, &watch, err);
    if (rc != EMLIO_OK ||
        (rc = emlio_cached_dataset_listing(keeper->share, &watch, &inventory, err)) != EMLIO_OK)
        return rc;
    emlio_cached_dataset_front front = emlio_cached_dataset_front_of(keeper->share, inventory);
    front.front.context = &front;
    setup.front = &front.front;
    rc = emlio_catalog_open(sources, &setup, inventory->digest == keeper->digest ? previous : NULL,
                            &watch, catalog, err);
    if (rc == EMLIO_OK && (rc = emlio_placement_map_build(*catalog, inventory, err)) != EMLIO_OK)
        emlio_catalog_free(*catalog);
    for (size_t i = 0; rc == EMLIO_OK && i < (*catalog)->files.count; i++) {
        emlio_cached_dataset_front_mark_indexed((*catalog)->files.items[i]->store);
        emlio_cached_dataset_front_mark_indexed((*catalog)->files.items[i]->masks.store);
    }
    pthread_mutex_lock(&keeper->lock);
    keeper->digest = rc == EMLIO_OK ? inventory->digest : keeper->digest;
    keeper->trusted_until = 0;
    pthread_mutex_unlock(&keeper->lock);
    emlio_file_list_release(inventory);
    return rc;
}

/* Any client may have replicas to compare, or state. An origin that is down must not keep what is
 * cached from being served, so a shard that cannot be sampled goes without. */
static emlio_status learn_identity(emlio_dataset_watcher *keeper, const emlio_manifest *manifest,
                                   emlio_error *err)
{
    emlio_watch watch = {notify, keeper};
    emlio_outage outage;
    emlio_outage_begin(&outage, &watch);
    emlio_status rc = emlio_identity_learn(manifest, true, &outage.watch, err);
    if (rc == EMLIO_OK && keeper->setup->checksums)
        rc = emlio_checksums_build_if_small(manifest, true, &outage.watch, err);
    if (rc == EMLIO_OK || rc == EMLIO_ENOMEM)
        return rc;
    if (rc == EMLIO_ECANCELED && !emlio_outage_is_cause(&outage))
        return rc;
    emlio_watch_log(&keeper->setup->log, EMLIO_EVENT_WARNING,
                    "%s: its content could not be sampled: %s", keeper->name,
                    rc == EMLIO_ECANCELED ? "the store does not answer" : err->message);
    return EMLIO_OK;
}

/* `*fresh` stays NULL if nothing has changed. */
static emlio_status look(emlio_dataset_watcher *keeper, emlio_dataset_snapshot **fresh,
                         emlio_error *err)
{
    const emlio_dataset_watcher_setup *setup = keeper->setup;
    const emlio_catalog *previous = keeper->current ? keeper->current->catalog : NULL;
    emlio_catalog *catalog;
    emlio_status rc = open_catalog(keeper, previous, &catalog, err);
    if (rc != EMLIO_OK)
        return rc;
    if (previous && emlio_catalog_same(previous, catalog)) {
        emlio_catalog_free(catalog);
        return EMLIO_OK;
    }
    announce(keeper, &catalog->manifest);
    emlio_source *source;
    rc = emlio_local_source_new(catalog, setup->crew, setup->pool, &source, err);
    if (rc != EMLIO_OK)
        return rc;
    rc = learn_identity(keeper, source->manifest, err);
    if (rc == EMLIO_OK && setup->crops)
        rc = emlio_cropping_source_wrap(&source, catalog->index_dir, setup->pool, err);
    if (rc != EMLIO_OK) {
        emlio_source_free(source);
        return rc;
    }
    *fresh = malloc(sizeof **fresh);
    if (!*fresh) {
        emlio_source_free(source);
        return emlio_fail_memory(err);
    }
    **fresh =
        (emlio_dataset_snapshot){keeper, .references = 1, .source = source, .catalog = catalog};
    if (setup->checksums)
        (*fresh)->checksum_builder = emlio_checksum_builder_start(source->manifest, setup->log);
    if (setup->crops)
        (*fresh)->seek_index_builder =
            emlio_seek_index_builder_start(catalog, setup->crops_limit, setup->log);
    return EMLIO_OK;
}

/* Their threads have the lowest priority, so an event loop must not be left to wait for them. */
static void stop_builders(emlio_dataset_snapshot *snapshot)
{
    emlio_background_stop(&snapshot->seek_index_builder);
    emlio_background_stop(&snapshot->checksum_builder);
}

/* Whether a look would take long even with nothing to index. */
static bool is_slow_to_list(const emlio_catalog *catalog)
{
    for (size_t i = 0; i < catalog->files.count; i++)
        if (emlio_shard_format(catalog->files.items[i])->file_per_sample ||
            catalog->files.items[i]->store->caps.high_latency)
            return true;
    return false;
}

static void look_and_publish(emlio_dataset_watcher *keeper)
{
    int64_t start = emlio_now();
    emlio_error failure;
    emlio_dataset_snapshot *fresh = NULL, *old = NULL;
    emlio_status rc = look(keeper, &fresh, &failure);
    int64_t end = emlio_now(), took = end - start;

    pthread_mutex_lock(&keeper->lock);
    keeper->ended = keeper->begun;
    keeper->failure = rc == EMLIO_OK ? (emlio_error){EMLIO_OK, ""} : failure;
    keeper->progress.done = keeper->progress.total = 0;
    bool trusted =
        rc == EMLIO_OK && took >= SLOW_LOOK && (!fresh || is_slow_to_list(fresh->catalog));
    keeper->trusted_until = trusted ? end + EMLIO_MIN(TRUST_FACTOR * took, LONGEST_TRUST) : 0;
    if (fresh) {
        old = keeper->current;
        keeper->current = fresh;
        emlio_list_insert_after(&keeper->editions, &fresh->link);
    }
    pthread_mutex_unlock(&keeper->lock);
    keeper->setup->news(keeper->setup);
    if (old)
        stop_builders(old);
    emlio_dataset_snapshot_release(old);
}

/* Called with the lock, which it gives up meanwhile. */
static void check_copies(emlio_dataset_watcher *keeper)
{
    keeper->read_failed = false;
    pthread_mutex_unlock(&keeper->lock);
    const emlio_catalog *catalog = keeper->current->catalog;
    bool intact = true;
    for (size_t i = 0; intact && i < catalog->files.count; i++)
        intact = emlio_decompressed_copy_is_intact(catalog->files.items[i]);
    pthread_mutex_lock(&keeper->lock);
    if (!intact) {
        keeper->trusted_until = 0;
        keeper->wanted = keeper->begun + 1;
    }
}

static void *keep(void *argument)
{
    emlio_dataset_watcher *keeper = argument;
    pthread_mutex_lock(&keeper->lock);
    while (!keeper->stopping) {
        if (keeper->begun != keeper->wanted) {
            keeper->begun = keeper->wanted;
            pthread_mutex_unlock(&keeper->lock);
            look_and_publish(keeper);
            pthread_mutex_lock(&keeper->lock);
        } else if (keeper->read_failed) {
            check_copies(keeper);
        } else {
            pthread_cond_wait(&keeper->asked, &keeper->lock);
        }
    }
    pthread_mutex_unlock(&keeper->lock);
    return NULL;
}

static emlio_dataset_watcher *new_keeper(emlio_dataset_watcher_setup *setup)
{
    emlio_dataset_watcher *keeper = malloc(sizeof *keeper);
    if (!keeper)
        return NULL;
    *keeper = (emlio_dataset_watcher){.setup = setup};
    pthread_mutex_init(&keeper->lock, NULL);
    pthread_cond_init(&keeper->asked, NULL);
    emlio_list_init(&keeper->editions);
    return keeper;
}

emlio_dataset_watcher *emlio_dataset_watcher_lend(emlio_source *source)
{
    emlio_dataset_snapshot *edition = malloc(sizeof *edition);
    emlio_dataset_watcher *keeper = edition ? new_keeper(NULL) : NULL;
    if (!keeper) {
        free(edition);
        return NULL;
    }
    *edition = (emlio_dataset_snapshot){keeper, .references = 1, .source = source};
    emlio_list_insert_after(&keeper->editions, &edition->link);
    keeper->current = edition;
    keeper->trusted_until = INT64_MAX;
    return keeper;
}

emlio_status emlio_dataset_watcher_new(const emlio_export *export, emlio_cached_dataset *share,
                                       emlio_dataset_watcher_setup *setup,
                                       emlio_dataset_watcher **out, emlio_error *err)
{
    emlio_dataset_watcher *keeper = new_keeper(setup);
    if (!keeper)
        return emlio_fail_memory(err);
    keeper->name = strdup(export->name);
    keeper->share = share;
    keeper->wanted = share ? 0 : 1;
    emlio_status rc =
        keeper->name && emlio_strvec_add_all(&keeper->sources, emlio_names_of(export->sources))
            ? emlio_thread_start(&keeper->thread, "emlio-keeper", keep, keeper, err)
            : emlio_fail_memory(err);
    if (rc != EMLIO_OK) {
        emlio_dataset_watcher_free(keeper);
        return rc;
    }
    *out = keeper;
    return EMLIO_OK;
}

void emlio_dataset_watcher_stop(emlio_dataset_watcher *keeper)
{
    if (!keeper->setup)
        return;
    pthread_mutex_lock(&keeper->lock);
    keeper->stopping = true;
    pthread_cond_signal(&keeper->asked);
    pthread_mutex_unlock(&keeper->lock);
    pthread_join(keeper->thread, NULL);
}

void emlio_dataset_watcher_free(emlio_dataset_watcher *keeper)
{
    emlio_dataset_snapshot_release(keeper->current);
    pthread_cond_destroy(&keeper->asked);
    pthread_mutex_destroy(&keeper->lock);
    emlio_strvec_free(&keeper->sources);
    free(keeper->name);
    free(keeper);
}

uint64_t emlio_dataset_watcher_request(emlio_dataset_watcher *keeper)
{
    pthread_mutex_lock(&keeper->lock);
    uint64_t number = keeper->ended;
    if (emlio_now() >= keeper->trusted_until ||
        (keeper->share && (emlio_cached_dataset_digest(keeper->share) != keeper->digest ||
                           emlio_cached_dataset_is_stale(keeper->share)))) {
        number = keeper->wanted = keeper->begun + 1;
        pthread_cond_signal(&keeper->asked);
    }
    pthread_mutex_unlock(&keeper->lock);
    return number;
}

emlio_rescan emlio_dataset_watcher_poll(emlio_dataset_watcher *keeper, uint64_t number,
                                        emlio_error *err)
{
    pthread_mutex_lock(&keeper->lock);
    emlio_rescan result = keeper->progress;
    if (keeper->ended >= number && keeper->failure.status != EMLIO_OK) {
        result.state = EMLIO_RESCAN_FAILED;
        *err = keeper->failure;
    } else if (keeper->ended >= number) {
        result = (emlio_rescan){.state = EMLIO_RESCAN_DONE, .edition = keeper->current};
        keeper->current->references++;
    }
    pthread_mutex_unlock(&keeper->lock);
    return result;
}

emlio_dataset_snapshot *emlio_dataset_watcher_find(emlio_dataset_watcher *keeper,
                                                   const emlio_open *open)
{
    emlio_dataset_snapshot *found = NULL;
    pthread_mutex_lock(&keeper->lock);
    EMLIO_LIST_EACH (link, &keeper->editions) {
        emlio_dataset_snapshot *edition = EMLIO_CONTAINER(link, emlio_dataset_snapshot, link);
        const emlio_manifest *manifest = edition->source->manifest;
        if (manifest->snapshot == open->snapshot && emlio_open_knows(open, manifest)) {
            found = edition;
            found->references++;
            break;
        }
    }
    pthread_mutex_unlock(&keeper->lock);
    return found;
}

emlio_source *emlio_dataset_snapshot_source(const emlio_dataset_snapshot *edition)
{
    return edition->source;
}

void emlio_dataset_snapshot_repair(emlio_dataset_snapshot *edition)
{
    emlio_dataset_watcher *keeper = edition->keeper;
    pthread_mutex_lock(&keeper->lock);
    keeper->read_failed = true;
    pthread_cond_signal(&keeper->asked);
    pthread_mutex_unlock(&keeper->lock);
}

void emlio_dataset_snapshot_release(emlio_dataset_snapshot *edition)
{
    if (!edition)
        return;
    pthread_mutex_lock(&edition->keeper->lock);
    bool last = --edition->references == 0;
    if (last)
        emlio_list_remove(&edition->link);
    pthread_mutex_unlock(&edition->keeper->lock);
    if (!last)
        return;
    stop_builders(edition);
    if (edition->catalog)
        emlio_source_free(edition->source);
    free(edition);
}
