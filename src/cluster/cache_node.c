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

static emlio_status choose_folders(emlio_cache_node *node, const emlio_cache_node_setup *setup,
                                   emlio_error *err)
{
    const emlio_cache_settings *cache = &setup->cache;
    node->folder = cache->folder ? strdup(cache->folder) : emlio_index_dir(node->index_dir);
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
        emlio_socket_name(node->listener, false, node->address);
    if (cache->disk == EMLIO_SIZE_UNSET ? !cache->folder : cache->disk == 0)
        return EMLIO_OK;
    node->block_folder = emlio_text_join_path(node->folder, "extents");
    return node->block_folder ? lock_folder(node, err) : emlio_fail_memory(err);
}

static emlio_status open_cache(emlio_cache_node *node, const emlio_cache_node_setup *setup,
                               emlio_error *err)
{
    const emlio_cache_settings *cache = &setup->cache;
    const emlio_eviction *eviction =
        emlio_eviction_named(cache->eviction ? cache->eviction : "steady");
    if (!eviction)
        return emlio_fail(err, EMLIO_EINVAL, "--eviction must be steady or lru, not '%s'",
                          cache->eviction);
    emlio_status rc = choose_folders(node, setup, err);
    if (rc != EMLIO_OK)
        return rc;
    uint64_t default_ram = node->block_folder ? 0 : DEFAULT_RAM;
    node->cache = emlio_block_cache_new(&(emlio_block_cache_setup){
        .ram = cache->ram == EMLIO_SIZE_UNSET ? default_ram : cache->ram,
        .disk = cache->disk == EMLIO_SIZE_UNSET ? EMLIO_HALF_THE_DISK : cache->disk,
        .folder = node->block_folder,
        .eviction = eviction,
        .log = node->log});
    node->peers = cache->peers ? strdup(cache->peers) : NULL;
    if (!node->cache || (cache->peers && !node->peers))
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
    emlio_cache_node *node = malloc(sizeof *node);
    if (!node)
        return emlio_fail_memory(err);
    *node = (emlio_cache_node){.pools[EMLIO_CALL_CLIENT] = setup->readers,
                               .index_dir = setup->index_dir ? strdup(setup->index_dir) : NULL,
                               .listener = setup->listener,
                               .folder_lock = -1,
                               .files = setup->files,
                               .all_files = setup->all_files,
                               .local_files = setup->local_files,
                               .sync_interval = cache->sync_interval,
                               .log = setup->log};
    emlio_list_init(&node->datasets);
    emlio_status rc = setup->index_dir && !node->index_dir ? emlio_fail_memory(err) : EMLIO_OK;
    if (rc == EMLIO_OK && caches)
        rc = open_cache(node, setup, err);
    if (rc != EMLIO_OK) {
        emlio_cache_node_free(node);
        return rc;
    }
    *out = node;
    return EMLIO_OK;
}

emlio_status emlio_cache_node_add(emlio_cache_node *node, const emlio_export *export,
                                  emlio_credentials *credentials, emlio_cached_dataset **dataset,
                                  emlio_error *err)
{
    emlio_status rc = emlio_cached_dataset_new(node, export, credentials, dataset, err);
    if (rc == EMLIO_OK)
        emlio_list_append(&node->datasets, &(*dataset)->link);
    return rc;
}

emlio_status emlio_cache_node_start(emlio_cache_node *node, emlio_error *err)
{
    static const char *const names[] = {"emlio-maintain", "emlio-preload"};
    void *(*const runs[])(void *) = {emlio_maintenance_run, emlio_preloader_run};
    EMLIO_LIST_EACH (link, &node->datasets) {
        emlio_cached_dataset *dataset = EMLIO_CONTAINER(link, emlio_cached_dataset, link);
        for (size_t i = 0; node->cache && i < EMLIO_COUNT(runs); i++, dataset->thread_count++) {
            emlio_status rc =
                emlio_thread_start(&dataset->threads[i], names[i], runs[i], dataset, err);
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

void emlio_cache_node_stop(emlio_cache_node *node)
{
    if (!node)
        return;
    atomic_store(&node->stopping, true);
    EMLIO_LIST_EACH (link, &node->datasets) {
        emlio_cached_dataset *dataset = EMLIO_CONTAINER(link, emlio_cached_dataset, link);
        pthread_mutex_lock(&dataset->lock);
        pthread_cond_broadcast(&dataset->changed);
        pthread_mutex_unlock(&dataset->lock);
        for (size_t i = 0; i < dataset->thread_count; i++)
            pthread_join(dataset->threads[i], NULL);
    }
}

void emlio_cache_node_free(emlio_cache_node *node)
{
    if (!node)
        return;
    for (int i = EMLIO_CALL_OWNER; i < EMLIO_CALL_CLASSES; i++)
        emlio_thread_pool_free(node->pools[i]);
    emlio_block_cache_free(node->cache);
    for (emlio_link *link; (link = emlio_list_pop(&node->datasets));)
        emlio_cached_dataset_free(EMLIO_CONTAINER(link, emlio_cached_dataset, link));
    if (node->folder_lock >= 0)
        close(node->folder_lock);
    free(node->peers);
    free(node->index_dir);
    free(node->folder);
    free(node->block_folder);
    free(node);
}
