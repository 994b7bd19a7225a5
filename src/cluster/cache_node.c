/* Puts a daemon's block cache, its thread pools and its datasets together. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "base/thread.h"
#include "cluster/state.h"

#define DEFAULT_RAM EMLIO_GIB

/* A daemon evicts by its own index of what it stores, so it cannot share the folder as ranks do. */
static emlio_status lock_folder(emlio_cache_node *node, emlio_error *err)
{
    const char *folder = node->block_folder;
    if (emlio_make_folders(folder))
        node->folder_lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (node->folder_lock >= 0 && flock(node->folder_lock, LOCK_EX | LOCK_NB) == 0)
        return EMLIO_OK;
    if (errno == EWOULDBLOCK)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "another daemon keeps its cache in %s: give each its own --cache-dir",
                          folder);
    return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot keep a cache in %s", folder);
}

static bool lies_in_sources(const char *folder, const emlio_export *export)
{
    bool inside = false;
    for (const char *const *source = export->sources; *source && !inside; source++) {
        char *path = strndup(*source, strcspn(*source, "#"));
        inside = emlio_lies_within(folder, *source) || (path && emlio_lies_within(folder, path));
        free(path);
    }
    return inside;
}

static emlio_status choose_folders(emlio_cache_node *node, emlio_error *err)
{
    const emlio_cache_node_setup *setup = &node->setup;
    const emlio_cache_settings *cache = &setup->cache;
    node->folder = cache->folder ? strdup(cache->folder) : emlio_index_dir(node->setup.index_dir);
    if (!node->folder && errno == ENOMEM)
        return emlio_fail_memory(err);
    if (!node->folder)
        return emlio_fail(err, EMLIO_EINVAL,
                          "the cache's policies need a folder: give --cache-dir");
    for (const emlio_export *e = setup->exports; e < setup->exports + setup->export_count; e++)
        if (lies_in_sources(node->folder, e))
            return emlio_fail(err, EMLIO_EINVAL, "the cache folder %s lies inside the dataset '%s'",
                              node->folder, e->name);
    /* Several daemons may share an index folder, but each has its own cache folder. */
    if (!cache->folder)
        emlio_socket_name(node->setup.listener, false, node->address);
    if (cache->disk == EMLIO_SIZE_UNSET ? !cache->folder : cache->disk == 0)
        return EMLIO_OK;
    node->block_folder = emlio_text_join_path(node->folder, "extents");
    return node->block_folder ? lock_folder(node, err) : emlio_fail_memory(err);
}

static emlio_status open_cache(emlio_cache_node *node, emlio_error *err)
{
    const emlio_cache_settings *cache = &node->setup.cache;
    const emlio_eviction *eviction =
        emlio_eviction_named(cache->eviction ? cache->eviction : "steady");
    if (!eviction)
        return emlio_fail(err, EMLIO_EINVAL, "--eviction must be steady or lru, not '%s'",
                          cache->eviction);
    emlio_status rc = choose_folders(node, err);
    if (rc != EMLIO_OK)
        return rc;
    uint64_t default_ram = node->block_folder ? 0 : DEFAULT_RAM;
    node->cache = emlio_block_cache_new(&(emlio_block_cache_setup){
        .ram = cache->ram == EMLIO_SIZE_UNSET ? default_ram : cache->ram,
        .disk = cache->disk == EMLIO_SIZE_UNSET ? EMLIO_HALF_THE_DISK : cache->disk,
        .folder = node->block_folder,
        .eviction = eviction,
        .log = node->setup.log});
    if (!node->cache)
        return emlio_fail_memory(err);
    for (int i = EMLIO_CALL_OWNER; i < EMLIO_CALL_CLASSES && rc == EMLIO_OK; i++)
        rc = emlio_thread_pool_new_growing(i == EMLIO_CALL_OWNER ? "emlio-owner" : "emlio-calls",
                                           emlio_storage_threads(), EMLIO_MAX_FETCH_THREADS,
                                           &node->pools[i], err);
    return rc;
}

emlio_status emlio_cache_node_new(const emlio_cache_node_setup *setup, emlio_cache_node **out,
                                  emlio_error *err)
{
    const emlio_cache_settings *cache = &setup->cache;
    bool caches = cache->ram != EMLIO_SIZE_UNSET || cache->disk != EMLIO_SIZE_UNSET ||
                  cache->folder || cache->peers;
    if (!caches && (cache->eviction || cache->sync_interval))
        return emlio_fail(err, EMLIO_EINVAL,
                          "--eviction and --sync-interval need --cache-ram or --cache-dir");
    if (cache->peers && !setup->files)
        return emlio_fail(err, EMLIO_EINVAL, "--peers fetch files, so --no-files cannot be given");
    emlio_cache_node *node = calloc(1, sizeof *node + setup->export_count * sizeof *node->datasets);
    if (!node)
        return emlio_fail_memory(err);
    *node = (emlio_cache_node){
        .setup = *setup, .pools[EMLIO_CALL_CLIENT] = setup->readers, .folder_lock = -1};
    emlio_status rc = caches ? open_cache(node, err) : EMLIO_OK;
    if (rc != EMLIO_OK) {
        emlio_cache_node_free(node);
        return rc;
    }
    *out = node;
    return EMLIO_OK;
}

emlio_status emlio_cache_node_add(emlio_cache_node *node, const emlio_export *export,
                                  emlio_credentials *credentials, emlio_cached_dataset **out,
                                  emlio_error *err)
{
    const char *name = export->name;
    emlio_cached_dataset *dataset = *out = &node->datasets[node->count++];
    *dataset = (emlio_cached_dataset){
        .node = node,
        .name = strdup(name),
        .credentials = credentials,
        .cache = {.namespace_id = emlio_hash_bytes(EMLIO_BLOCK_SIZE, name, strlen(name)),
                  .origin = {emlio_block_fetch_miss, dataset},
                  .router = {emlio_block_fetch, dataset}},
        .listing_lock = PTHREAD_MUTEX_INITIALIZER,
        .policy_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER};
    emlio_cond_init(&dataset->changed);
    if (!dataset->name || !emlio_strvec_add_all(&dataset->sources, emlio_names_of(export->sources)))
        return emlio_fail_memory(err);
    emlio_status rc = emlio_upstream_new(dataset, err);
    if (rc == EMLIO_OK)
        rc = emlio_membership_refresh(dataset, err);
    if (rc == EMLIO_OK && node->cache)
        rc = emlio_policies_load(dataset, err);
    if (rc != EMLIO_OK || !node->cache)
        return rc;
    return emlio_block_cache_add_partition(node->cache, dataset->cache.namespace_id,
                                           emlio_policies_retention, dataset,
                                           &dataset->cache.partition, err);
}

emlio_status emlio_cache_node_start(emlio_cache_node *node, emlio_error *err)
{
    static const char *const names[] = {"emlio-maintain", "emlio-preload"};
    void *(*const runs[])(void *) = {emlio_maintenance_run, emlio_preloader_run};
    for (emlio_cached_dataset *d = node->datasets; d < node->datasets + node->count; d++) {
        for (size_t i = 0; node->cache && i < EMLIO_COUNT(runs); i++, d->thread_count++) {
            emlio_status rc = emlio_thread_start(&d->threads[i], names[i], runs[i], d, err);
            if (rc != EMLIO_OK)
                return rc;
        }
    }
    return EMLIO_OK;
}

json_t *emlio_cache_node_usage_json(const emlio_cache_node *node)
{
    if (!node->cache)
        return json_null();
    return json_pack("{sI sI}", "capacity", (json_int_t)emlio_block_cache_capacity(node->cache),
                     "used", (json_int_t)emlio_block_cache_used(node->cache));
}

void emlio_cached_dataset_notify(emlio_cached_dataset *dataset)
{
    if (dataset->cache.partition && emlio_listing_readiness(dataset, NULL) == EMLIO_OK)
        emlio_block_cache_expire(dataset->cache.partition, true);
    pthread_mutex_lock(&dataset->lock);
    dataset->generation++;
    pthread_cond_broadcast(&dataset->changed);
    pthread_mutex_unlock(&dataset->lock);
}

bool emlio_cached_dataset_wait(emlio_cached_dataset *dataset, uint64_t generation, int64_t deadline)
{
    pthread_mutex_lock(&dataset->lock);
    while (!atomic_load(&dataset->node->stopping) && dataset->generation == generation &&
           emlio_cond_wait_until(&dataset->changed, &dataset->lock, deadline))
        continue;
    pthread_mutex_unlock(&dataset->lock);
    return !atomic_load(&dataset->node->stopping);
}

bool emlio_cached_dataset_caches(const emlio_cached_dataset *dataset)
{
    return dataset->cache.partition != NULL;
}

emlio_peer_table *emlio_cached_dataset_peers(emlio_cached_dataset *dataset)
{
    pthread_mutex_lock(&dataset->lock);
    emlio_peer_table *peers = emlio_peer_table_retain(dataset->peers);
    pthread_mutex_unlock(&dataset->lock);
    return peers;
}

void emlio_cache_node_stop(emlio_cache_node *node)
{
    if (!node)
        return;
    atomic_store(&node->stopping, true);
    for (emlio_cached_dataset *d = node->datasets; d < node->datasets + node->count; d++) {
        pthread_mutex_lock(&d->lock);
        pthread_cond_broadcast(&d->changed);
        pthread_mutex_unlock(&d->lock);
        for (size_t i = 0; i < d->thread_count; i++)
            pthread_join(d->threads[i], NULL);
    }
}

void emlio_cache_node_free(emlio_cache_node *node)
{
    if (!node)
        return;
    for (int i = EMLIO_CALL_OWNER; i < EMLIO_CALL_CLASSES; i++)
        emlio_thread_pool_free(node->pools[i]);
    emlio_block_cache_free(node->cache);
    for (emlio_cached_dataset *d = node->datasets; d < node->datasets + node->count; d++) {
        emlio_policy_set_free(&d->rules);
        emlio_peer_table_release(d->peers);
        emlio_hashmap_free(&d->files);
        emlio_file_list_release(d->listing);
        pthread_cond_destroy(&d->changed);
        emlio_upstream_free(d->upstream);
        emlio_strvec_free(&d->sources);
        free(d->policy_file);
        free(d->name);
    }
    if (node->folder_lock >= 0)
        close(node->folder_lock);
    free(node->folder);
    free(node->block_folder);
    free(node);
}
