#include "source/fd_cache.h"

#include <sys/resource.h>

#include "base/thread_pool.h"

enum {
    MAX_ALLOWED = 16
};

struct emlio_fd_cache {
    const emlio_catalog *catalog;
    size_t limit, allowance;
    _Atomic(emlio_object *) objects[];
};

/* By all the caches: descriptors belong to the process. */
static atomic_size_t kept;

emlio_fd_cache *emlio_fd_cache_new(const emlio_catalog *catalog)
{
    emlio_fd_cache *fds = calloc(1, sizeof *fds + catalog->files.count * sizeof *fds->objects);
    if (!fds)
        return NULL;
    struct rlimit descriptors;
    fds->catalog = catalog;
    fds->limit = getrlimit(RLIMIT_NOFILE, &descriptors) == 0 ? descriptors.rlim_cur / 4 : 0;
    size_t each = fds->limit / emlio_storage_threads();
    fds->allowance = EMLIO_CLAMP(each, 1, MAX_ALLOWED);
    return fds;
}

size_t emlio_fd_cache_allowance(const emlio_fd_cache *fds)
{
    return fds ? fds->allowance : 1;
}

void emlio_fd_cache_free(emlio_fd_cache *fds)
{
    for (size_t i = 0; fds && i < fds->catalog->files.count; i++) {
        emlio_object *object = atomic_load(&fds->objects[i]);
        if (object) {
            emlio_object_close(object);
            atomic_fetch_sub(&kept, 1);
        }
    }
    free(fds);
}

emlio_object *emlio_fd_cache_get(emlio_fd_cache *fds, uint32_t shard)
{
    if (!fds)
        return NULL;
    emlio_object *present = atomic_load(&fds->objects[shard]), *opened;
    if (present || atomic_load(&kept) >= fds->limit)
        return present;
    const emlio_shard_file *file = fds->catalog->files.items[shard];
    const emlio_store *store = emlio_shard_data_store(file);
    if (!store->caps.shared_objects ||
        emlio_object_open(store, emlio_shard_data_path(file), &opened, NULL) != EMLIO_OK)
        return NULL;
    if (!atomic_compare_exchange_strong(&fds->objects[shard], &present, opened)) {
        emlio_object_close(opened);
        return present;
    }
    atomic_fetch_add(&kept, 1);
    return opened;
}
