#include "source/fd_cache.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "base/thread_pool.h"

enum {
    MOST_ALLOWED = 16
};

struct emlio_shelf {
    const emlio_catalog *catalog;
    size_t limit, allowance;
    _Atomic(emlio_object *) objects[];
};

/* By all shelves: descriptors belong to the process. */
static atomic_size_t kept;

emlio_shelf *emlio_shelf_new(const emlio_catalog *catalog)
{
    emlio_shelf *shelf = calloc(1, sizeof *shelf + catalog->parts.count * sizeof *shelf->objects);
    if (!shelf)
        return NULL;
    struct rlimit descriptors;
    shelf->catalog = catalog;
    shelf->limit = getrlimit(RLIMIT_NOFILE, &descriptors) == 0 ? descriptors.rlim_cur / 4 : 0;
    size_t each = shelf->limit / emlio_storage_threads();
    shelf->allowance = EMLIO_CLAMP(each, 1, MOST_ALLOWED);
    return shelf;
}

size_t emlio_shelf_allowance(const emlio_shelf *shelf)
{
    return shelf ? shelf->allowance : 1;
}

void emlio_shelf_free(emlio_shelf *shelf)
{
    for (size_t i = 0; shelf && i < shelf->catalog->parts.count; i++) {
        emlio_object *object = atomic_load(&shelf->objects[i]);
        if (object) {
            emlio_part_data_store(shelf->catalog->parts.items[i])->close(object);
            atomic_fetch_sub(&kept, 1);
        }
    }
    free(shelf);
}

emlio_object *emlio_shelf_get(emlio_shelf *shelf, uint32_t shard)
{
    if (!shelf)
        return NULL;
    emlio_object *present = atomic_load(&shelf->objects[shard]), *opened;
    if (present || atomic_load(&kept) >= shelf->limit)
        return present;
    const emlio_part *part = shelf->catalog->parts.items[shard];
    const emlio_store *store = emlio_part_data_store(part);
    if (store->far || store->cached ||
        store->open(store, emlio_part_data_path(part), &opened, NULL) != EMLIO_OK)
        return NULL;
    if (!atomic_compare_exchange_strong(&shelf->objects[shard], &present, opened)) {
        store->close(opened);
        return present;
    }
    atomic_fetch_add(&kept, 1);
    return opened;
}
