/* When a dataset's files are listed, and the catalogs that are made of a listing. */
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>

#include "cluster/state.h"
#include "dataset/block_store.h"
#include "dataset/placement_map.h"
#include "store/outage_watch.h"

#define MAX_LISTING_AGE (60 * EMLIO_SECOND) /* that a new job is shown */

static void log_listing(const emlio_cached_dataset *dataset, const emlio_file_list *listing)
{
    uint64_t files = 0, bytes = 0;
    size_t withheld = 0;
    const char *example = NULL;
    for (const emlio_listed_file *f = listing->files; f < listing->files + listing->count; f++) {
        if (f->withheld && withheld++ == 0)
            example = f->name;
        files += !f->withheld && f->stat.kind == EMLIO_ENTRY_FILE;
        bytes += f->withheld ? 0 : f->stat.size;
    }
    if (dataset->cache.partition)
        EMLIO_DATASET_LOG(dataset, EMLIO_EVENT_INFO, "%s%" PRIu64 " bytes in %" PRIu64 " files",
                          dataset->listing ? "the listing has changed: now " : "", bytes, files);
    if (example && dataset->node->setup.files)
        EMLIO_DATASET_LOG(dataset, EMLIO_EVENT_INFO,
                          "mounts do not see %zu entries that are no part of the dataset, such "
                          "as %s; --all-files shows them",
                          withheld, example);
}

static emlio_status publish(emlio_cached_dataset *dataset, emlio_file_list *listing,
                            emlio_error *err)
{
    emlio_hashmap files = {0};
    for (size_t i = 0; dataset->cache.partition && i < listing->count; i++) {
        emlio_listed_file *file = &listing->files[i];
        emlio_cache_key key =
            emlio_read_through_key(&dataset->cache, &(emlio_block_range){.file = file});
        if (emlio_block_count(file) > 0 &&
            !emlio_hashmap_put(&files, key.space, emlio_hashmap_pointer(file))) {
            emlio_hashmap_free(&files);
            return emlio_fail_memory(err);
        }
    }
    log_listing(dataset, listing);
    emlio_file_list *old = dataset->listing;
    emlio_hashmap old_files = dataset->files;
    pthread_mutex_lock(&dataset->lock);
    dataset->listing = emlio_file_list_retain(listing);
    dataset->files = files;
    pthread_mutex_unlock(&dataset->lock);
    emlio_hashmap_free(&old_files);
    emlio_file_list_release(old);
    return EMLIO_OK;
}

/* Under `listing_lock`. */
static emlio_status list(emlio_cached_dataset *dataset, int64_t date, const emlio_watch *watch,
                         emlio_error *err)
{
    int64_t began = emlio_now(), now = emlio_wall_microseconds();
    emlio_store_registry stores = {&dataset->node->setup.local_files, .scheme_count = 1};
    emlio_file_list *listing;
    emlio_status rc = dataset->upstream
                          ? emlio_upstream_list(dataset, watch, &listing, err)
                          : emlio_file_list_scan(emlio_strvec_view(&dataset->sources), &stores,
                                                 dataset->node->setup.all_files,
                                                 EMLIO_DAEMON_STORE_TIMEOUT, watch, &listing, err);
    if (rc != EMLIO_OK)
        return rc;
    bool changed = !dataset->listing || dataset->listing->digest != listing->digest;
    if (changed)
        rc = publish(dataset, listing, err);
    emlio_file_list_release(listing);
    if (rc != EMLIO_OK)
        return rc;
    pthread_mutex_lock(&dataset->lock);
    dataset->listed_at = began;
    dataset->sync_date =
        date ? EMLIO_MAX(dataset->sync_date, date) : EMLIO_MAX(dataset->sync_date + 1, now);
    pthread_mutex_unlock(&dataset->lock);
    if (changed)
        emlio_cached_dataset_notify(dataset);
    return EMLIO_OK;
}

static emlio_status list_unless_since(emlio_cached_dataset *dataset, int64_t since, int64_t date,
                                      const emlio_watch *watch, emlio_error *err)
{
    while (pthread_mutex_trylock(&dataset->listing_lock) != 0) {
        poll(NULL, 0, 10);
        if (emlio_watch_waiting(watch, err) != EMLIO_OK)
            return EMLIO_ECANCELED;
    }
    emlio_status rc = dataset->listed_at > since ? EMLIO_OK : list(dataset, date, watch, err);
    pthread_mutex_unlock(&dataset->listing_lock);
    return rc;
}

emlio_status emlio_listing_sync(emlio_cached_dataset *dataset, int64_t date,
                                const emlio_watch *watch, emlio_error *err)
{
    return list_unless_since(dataset, emlio_now(), date, watch, err);
}

/* Under the lock. */
static bool is_too_old(const emlio_cached_dataset *dataset)
{
    int64_t now = emlio_now();
    return dataset->listed_at && now - dataset->listed_at >= MAX_LISTING_AGE &&
           (!dataset->found_down_at || now - dataset->found_down_at >= EMLIO_LISTING_RETRY_PERIOD);
}

bool emlio_listing_is_outdated(emlio_cached_dataset *dataset, uint64_t digest)
{
    pthread_mutex_lock(&dataset->lock);
    bool outdated = dataset->listing && (dataset->listing->digest != digest || is_too_old(dataset));
    pthread_mutex_unlock(&dataset->lock);
    return outdated && dataset->cache.partition;
}

/* Without a cache, every job gets the files as they are now. With one, an origin that is down
 * leaves the listing as it is; one that answers that the files are gone or forbidden is not down.
 */
static emlio_status refresh(emlio_cached_dataset *dataset, const emlio_watch *watch,
                            emlio_error *err)
{
    if (!dataset->cache.partition)
        return emlio_listing_sync(dataset, 0, watch, err);
    pthread_mutex_lock(&dataset->lock);
    bool due = is_too_old(dataset);
    pthread_mutex_unlock(&dataset->lock);
    if (!due)
        return EMLIO_OK;
    emlio_outage outage;
    emlio_outage_begin(&outage, watch);
    emlio_status rc = emlio_listing_sync(dataset, 0, &outage.watch, err);
    if (rc == EMLIO_OK || !emlio_outage_is_cause(&outage))
        return rc;
    pthread_mutex_lock(&dataset->lock);
    dataset->found_down_at = emlio_now();
    pthread_mutex_unlock(&dataset->lock);
    emlio_watch_log(&dataset->node->setup.log, EMLIO_EVENT_WARNING,
                    "%s: the origin is down, so new jobs get the listing as it was", dataset->name);
    return EMLIO_OK;
}

emlio_status emlio_listing_get(emlio_cached_dataset *dataset, bool new_job,
                               const emlio_watch *watch, emlio_file_list **listing,
                               emlio_error *err)
{
    emlio_status rc = new_job ? refresh(dataset, watch, err) : EMLIO_OK;
    for (*listing = NULL; rc == EMLIO_OK; rc = list_unless_since(dataset, 0, 0, watch, err)) {
        pthread_mutex_lock(&dataset->lock);
        *listing = emlio_file_list_retain(dataset->listing);
        pthread_mutex_unlock(&dataset->lock);
        if (*listing)
            break;
    }
    return rc;
}

emlio_status emlio_listing_readiness(emlio_cached_dataset *dataset, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    pthread_mutex_lock(&dataset->lock);
    if (!dataset->listing)
        rc = dataset->unlisted.status == EMLIO_OK ? EMLIO_END
                                                  : emlio_fail_as(err, &dataset->unlisted);
    pthread_mutex_unlock(&dataset->lock);
    return rc;
}

typedef struct cache_view {
    emlio_read_through *cache;
    emlio_file_list *listing;
} cache_view;

/* The listing's paths are absolute. */
static emlio_status wrap_in_cache(void *context, const emlio_store **store, char **path,
                                  emlio_error *err)
{
    const cache_view *view = context;
    const emlio_store *inner = *store;
    char *absolute = emlio_store_absolute_path(inner, *path);
    emlio_status rc = absolute
                          ? emlio_caching_store_new(view->cache, view->listing, inner, store, err)
                          : emlio_fail_memory(err);
    if (rc != EMLIO_OK) {
        free(absolute);
        return rc;
    }
    emlio_store_release(inner);
    free(*path);
    *path = absolute;
    return EMLIO_OK;
}

static emlio_status open_listed(emlio_cached_dataset *dataset, emlio_file_list *listing,
                                emlio_catalog_setup setup, const emlio_catalog *previous,
                                const emlio_watch *watch, emlio_catalog **out, emlio_error *err)
{
    emlio_store_registry stores = *setup.front;
    stores.wrap = wrap_in_cache;
    stores.context = &(cache_view){&dataset->cache, listing};
    setup.front = &stores;
    emlio_catalog *catalog;
    emlio_status rc =
        dataset->upstream
            ? emlio_upstream_open_catalog(dataset, listing, setup, previous, watch, &catalog, err)
            : emlio_catalog_open(emlio_strvec_view(&dataset->sources), &setup, previous, watch,
                                 &catalog, err);
    if (rc != EMLIO_OK)
        return rc;
    rc = emlio_placement_map_build(catalog, listing, err);
    if (rc != EMLIO_OK) {
        emlio_catalog_free(catalog);
        return rc;
    }
    /* From now on only samples are read, by readers who check a file whose ctime has moved. */
    for (size_t i = 0; i < catalog->files.count; i++) {
        emlio_block_store_read_touched_files(catalog->files.items[i]->store);
        emlio_block_store_read_touched_files(catalog->files.items[i]->masks.store);
    }
    *out = catalog;
    return EMLIO_OK;
}

emlio_status emlio_listing_open_catalog(emlio_cached_dataset *dataset,
                                        const emlio_catalog *previous, uint64_t *digest,
                                        const emlio_watch *watch, emlio_catalog **catalog,
                                        emlio_error *err)
{
    emlio_store_registry stores = {&dataset->node->setup.local_files, .scheme_count = 1};
    emlio_catalog_setup setup = {.index_dir = dataset->node->setup.index_dir,
                                 .timeout = EMLIO_DAEMON_STORE_TIMEOUT,
                                 .front = &stores};
    if (!dataset->cache.partition && !dataset->upstream)
        return emlio_catalog_open(emlio_strvec_view(&dataset->sources), &setup, previous, watch,
                                  catalog, err);
    uint64_t former = *digest;
    for (bool again = false;; again = true) {
        emlio_file_list *listing;
        emlio_status rc = emlio_listing_get(dataset, !again, watch, &listing, err);
        if (rc != EMLIO_OK)
            return rc;
        /* A shard file holds on to the listing that it was found in, so none is carried over. */
        *digest = listing->digest;
        rc = open_listed(dataset, listing, setup, *digest == former ? previous : NULL, watch,
                         catalog, err);
        emlio_file_list_release(listing);
        /* The upstream's files may have changed since they were listed. */
        if (rc != EMLIO_EDATA || !dataset->upstream || again)
            return rc;
        rc = emlio_listing_sync(dataset, 0, watch, err);
        if (rc != EMLIO_OK)
            return rc;
    }
}
