/* Puts the cache, its crews and each share's threads together. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "base/thread.h"
#include "cluster/state.h"

#define USUAL_RAM EMLIO_GIB

/* A daemon keeps the books of what it stores, so it cannot share the folder as ranks do. */
static emlio_status lock_folder(emlio_cache_node *commons, const char *folder, emlio_error *err)
{
    if (emlio_make_folders(folder))
        commons->folder_lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (commons->folder_lock >= 0 && flock(commons->folder_lock, LOCK_EX | LOCK_NB) == 0)
        return EMLIO_OK;
    if (errno == EWOULDBLOCK)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "another daemon keeps its cache in %s: give each its own --cache-dir",
                          folder);
    return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot keep a cache in %s", folder);
}

static emlio_status check_outside_sources(const char *folder, const emlio_cache_node_setup *setup,
                                          emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (const emlio_export *e = setup->exports; e < setup->exports + setup->export_count; e++) {
        for (const char *const *source = e->sources; *source && rc == EMLIO_OK; source++) {
            char *path = strndup(*source, strcspn(*source, "#"));
            if (emlio_lies_within(folder, *source) || (path && emlio_lies_within(folder, path)))
                rc =
                    emlio_fail(err, EMLIO_EINVAL,
                               "the cache folder %s lies inside the dataset '%s'", folder, e->name);
            free(path);
        }
    }
    return rc;
}

static emlio_status choose_folders(emlio_cache_node *commons, const emlio_cache_node_setup *setup,
                                   emlio_error *err)
{
    const emlio_cache_settings *cache = &setup->cache;
    bool disk = cache->disk == EMLIO_SIZE_UNSET ? cache->folder != NULL : cache->disk > 0;
    char *home = cache->folder ? strdup(cache->folder) : emlio_index_dir(setup->index_dir);
    if (!home && errno == ENOMEM)
        return emlio_fail_memory(err);
    if (!home)
        return emlio_fail(err, EMLIO_EINVAL,
                          "the cache's policies need a folder: give --cache-dir");
    commons->policy_folder = emlio_text_join_path(home, "policies");
    commons->extent_folder = disk ? emlio_text_join_path(home, "extents") : NULL;
    emlio_status rc = check_outside_sources(home, setup, err);
    free(home);
    if (rc != EMLIO_OK)
        return rc;
    if (!commons->policy_folder || (disk && !commons->extent_folder))
        return emlio_fail_memory(err);
    /* Several daemons may share a folder of indexes, but each has its own cache folder. */
    if (!cache->folder)
        emlio_socket_name(setup->listener, false, commons->address);
    return disk ? lock_folder(commons, commons->extent_folder, err) : EMLIO_OK;
}

static emlio_status open_cache(emlio_cache_node *commons, const emlio_cache_node_setup *setup,
                               emlio_error *err)
{
    const emlio_cache_settings *cache = &setup->cache;
    const emlio_eviction *eviction =
        cache->eviction ? emlio_eviction_named(cache->eviction) : &emlio_eviction_steady;
    if (!eviction)
        return emlio_fail(err, EMLIO_EINVAL, "--eviction must be steady or lru, not '%s'",
                          cache->eviction);
    emlio_status rc = choose_folders(commons, setup, err);
    if (rc != EMLIO_OK)
        return rc;
    uint64_t usual_ram = commons->extent_folder ? 0 : USUAL_RAM;
    commons->hoard = emlio_block_cache_new(&(emlio_block_cache_setup){
        cache->ram == EMLIO_SIZE_UNSET ? usual_ram : cache->ram,
        cache->disk == EMLIO_SIZE_UNSET ? EMLIO_HALF_THE_DISK : cache->disk, commons->extent_folder,
        eviction, commons->log});
    if (!commons->hoard || (cache->peers && !(commons->peers = strdup(cache->peers))))
        return emlio_fail_memory(err);
    for (int duty = EMLIO_CALL_OWNER; duty < EMLIO_CALL_CLASSES && rc == EMLIO_OK; duty++)
        rc = emlio_thread_pool_new_growing(duty == EMLIO_CALL_OWNER ? "emlio-owner" : "emlio-quick",
                                           emlio_storage_threads(), EMLIO_MAX_FETCH_THREADS,
                                           &commons->crews[duty], err);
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
    emlio_cache_node *commons = malloc(sizeof *commons);
    if (!commons)
        return emlio_fail_memory(err);
    *commons = (emlio_cache_node){.crews = {setup->crew},
                                  .listener = setup->listener,
                                  .folder_lock = -1,
                                  .files = setup->files,
                                  .front = setup->front,
                                  .sync_interval = cache->sync_interval,
                                  .log = setup->log};
    emlio_list_init(&commons->shares);
    emlio_status rc = caches ? open_cache(commons, setup, err) : EMLIO_OK;
    if (rc != EMLIO_OK) {
        emlio_cache_node_free(commons);
        return rc;
    }
    *out = commons;
    return EMLIO_OK;
}

emlio_status emlio_cache_node_add(emlio_cache_node *commons, const emlio_export *export,
                                  emlio_credentials *credentials, emlio_cached_dataset **share,
                                  emlio_error *err)
{
    emlio_status rc = emlio_cached_dataset_new(commons, export, credentials, share, err);
    if (rc == EMLIO_OK)
        emlio_list_append(&commons->shares, &(*share)->link);
    return rc;
}

emlio_status emlio_cache_node_start(emlio_cache_node *commons, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    EMLIO_LIST_EACH (link, &commons->shares) {
        emlio_cached_dataset *share = EMLIO_CONTAINER(link, emlio_cached_dataset, link);
        if (!commons->hoard || rc != EMLIO_OK)
            break;
        rc =
            emlio_thread_start(&share->steward, "emlio-steward", emlio_maintenance_run, share, err);
        if ((share->has_steward = rc == EMLIO_OK))
            rc =
                emlio_thread_start(&share->porter, "emlio-porter", emlio_preloader_run, share, err);
        share->has_porter = rc == EMLIO_OK;
    }
    return rc;
}

json_t *emlio_cache_node_usage_json(const emlio_cache_node *commons)
{
    emlio_block_cache *hoard = commons->hoard;
    return hoard ? json_pack("{sI sI}", "capacity", (json_int_t)emlio_block_cache_capacity(hoard),
                             "used", (json_int_t)emlio_block_cache_used(hoard))
                 : json_null();
}

void emlio_cache_node_stop(emlio_cache_node *commons)
{
    if (!commons)
        return;
    atomic_store(&commons->stopping, true);
    EMLIO_LIST_EACH (link, &commons->shares) {
        emlio_cached_dataset *share = EMLIO_CONTAINER(link, emlio_cached_dataset, link);
        pthread_mutex_lock(&share->lock);
        pthread_cond_broadcast(&share->changed);
        pthread_mutex_unlock(&share->lock);
        if (share->has_steward)
            pthread_join(share->steward, NULL);
        if (share->has_porter)
            pthread_join(share->porter, NULL);
    }
}

void emlio_cache_node_free(emlio_cache_node *commons)
{
    if (!commons)
        return;
    for (int duty = EMLIO_CALL_OWNER; duty < EMLIO_CALL_CLASSES; duty++)
        emlio_thread_pool_free(commons->crews[duty]);
    emlio_block_cache_free(commons->hoard);
    for (emlio_link *link; (link = emlio_list_pop(&commons->shares));)
        emlio_cached_dataset_free(EMLIO_CONTAINER(link, emlio_cached_dataset, link));
    if (commons->folder_lock >= 0)
        close(commons->folder_lock);
    free(commons->peers);
    free(commons->extent_folder);
    free(commons->policy_folder);
    free(commons);
}
