/* The store that stands in for a dataset's own, so that indexing and reading samples need know
 * nothing of the cache. What the inventory lacks is left to the real store. */
#include <stdlib.h>

#include "base/watch.h"
#include "cluster/state.h"
#include "dataset/shard_file.h"

typedef struct facade {
    emlio_store store;
    const emlio_store *inner;
    emlio_cached_dataset *share;
    emlio_file_list *inventory;
    atomic_bool indexed;
} facade;

typedef struct handle {
    emlio_object object;
    const facade *facade;
    const emlio_listed_file *file;
    emlio_object *inner; /* if there is no file, or the cache is bypassed */
    bool changed;
} handle;

/* Slices that are read together, and the ranges that they are parts of. */
typedef struct batch {
    const emlio_watch *watch;
    emlio_block_range slices[EMLIO_MAX_BLOCK_RANGES];
    emlio_range *ranges[EMLIO_MAX_BLOCK_RANGES];
    size_t count;
} batch;

static emlio_status facade_stat(const emlio_store *store, const char *path,
                                const emlio_watch *watch, emlio_stat *stat, emlio_error *err)
{
    const facade *self = (const facade *)store;
    const emlio_listed_file *file = emlio_file_list_find_path(self->inventory, path);
    if (!file)
        return emlio_store_stat(self->inner, path, watch, stat, err);
    *stat = file->stat;
    return EMLIO_OK;
}

static emlio_status facade_list(const emlio_store *store, const char *path,
                                const emlio_watch *watch, emlio_entry_visitor *visit, void *context,
                                emlio_error *err)
{
    const facade *self = (const facade *)store;
    emlio_status rc = emlio_file_list_visit_folder(self->inventory, path, visit, context, err);
    return rc == EMLIO_END ? emlio_store_list(self->inner, path, watch, visit, context, err) : rc;
}

static emlio_status facade_open(const emlio_store *store, const char *path, emlio_object **out,
                                emlio_error *err)
{
    const facade *self = (const facade *)store;
    handle *h = malloc(sizeof *h);
    if (!h)
        return emlio_fail_memory(err);
    *h = (handle){{store, -1}, self, .file = emlio_file_list_find_path(self->inventory, path)};
    emlio_status rc = h->file ? EMLIO_OK : emlio_object_open(self->inner, path, &h->inner, err);
    if (rc != EMLIO_OK) {
        free(h);
        return rc;
    }
    *out = &h->object;
    return EMLIO_OK;
}

static void facade_close(emlio_object *object)
{
    handle *h = (handle *)object;
    if (h->inner)
        emlio_object_close(h->inner);
    free(h);
}

static emlio_status facade_restat(emlio_object *object, const emlio_watch *watch, emlio_stat *stat,
                                  emlio_error *err)
{
    const handle *h = (handle *)object;
    if (h->inner)
        return emlio_object_restat(h->inner, watch, stat, err);
    *stat = h->file->stat;
    stat->version = h->changed ? ~stat->version : stat->version;
    return EMLIO_OK;
}

static emlio_status flush(batch *b, emlio_error *err)
{
    size_t count = b->count;
    if (count == 0)
        return EMLIO_OK;
    emlio_cached_dataset *share = ((handle *)b->ranges[0]->object)->facade->share;
    emlio_status rc =
        emlio_cached_dataset_fetch(share, EMLIO_OP_FETCH, b->slices, count, b->watch, err);
    if (rc != EMLIO_OK)
        return rc;
    for (size_t i = 0; i < count; i++) {
        bool sound = b->slices[i].state == EMLIO_BLOCK_READ;
        b->ranges[i]->got += sound ? b->slices[i].size : 0;
        ((handle *)b->ranges[i]->object)->changed |= !sound;
    }
    b->count = 0;
    return emlio_watch_progress(b->watch, "fetching", 0, 0, err);
}

static emlio_status add_range(batch *b, emlio_range *range, emlio_error *err)
{
    const handle *h = (handle *)range->object;
    range->got = 0;
    emlio_status rc = EMLIO_OK;
    for (size_t done = 0;
         done < range->size && range->offset + done < h->file->stat.size && rc == EMLIO_OK;) {
        b->ranges[b->count] = range;
        b->slices[b->count] = emlio_block_range_at(h->file, range->offset + done,
                                                   range->size - done, range->into + done);
        done += b->slices[b->count++].size;
        if (b->count == EMLIO_MAX_BLOCK_RANGES)
            rc = flush(b, err);
    }
    return rc;
}

/* The cache takes nothing from a local file whose ctime has moved, which a mere chmod does. Whoever
 * reads samples can tell that from a rewrite, and so gets the file itself. */
static emlio_status bypass_if_touched(handle *h, const emlio_watch *watch, emlio_error *err)
{
    const emlio_store *store = h->facade->inner;
    if (!h->changed || h->inner || !store->caps.ctime || !atomic_load(&h->facade->indexed))
        return EMLIO_OK;
    emlio_object *object;
    emlio_status rc = emlio_object_open(store, h->file->path, &object, err);
    if (rc != EMLIO_OK)
        return rc == EMLIO_EDATA ? EMLIO_OK : rc;
    emlio_stat now;
    rc = emlio_object_restat(object, watch, &now, err);
    if (rc == EMLIO_OK && now.kind == EMLIO_ENTRY_FILE && now.version == h->file->stat.version)
        h->inner = object;
    else
        emlio_object_close(object);
    return rc;
}

static emlio_status read_inner(emlio_range *range, const emlio_watch *watch, emlio_error *err)
{
    const handle *h = (handle *)range->object;
    emlio_range inner = {h->inner, range->offset, range->size, range->into, 0};
    emlio_status rc = emlio_store_read(&inner, 1, watch, &(size_t){0}, err);
    range->got = inner.got;
    return rc;
}

/* The ranges are all of one share. */
static emlio_status facade_read(emlio_range *ranges, size_t count, const emlio_watch *watch,
                                size_t *failed, emlio_error *err)
{
    batch b = {.watch = watch};
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++) {
        *failed = i;
        if (!((handle *)ranges[i].object)->inner)
            rc = add_range(&b, &ranges[i], err);
    }
    if (rc == EMLIO_OK)
        rc = flush(&b, err);
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++) {
        handle *h = (handle *)ranges[i].object;
        *failed = i;
        if ((rc = bypass_if_touched(h, watch, err)) == EMLIO_OK && h->inner)
            rc = read_inner(&ranges[i], watch, err);
    }
    return rc;
}

static void facade_free(emlio_store *store)
{
    facade *self = (facade *)store;
    emlio_store_release(self->inner);
    emlio_file_list_release(self->inventory);
    free(self);
}

static const emlio_store_ops facade_ops = {.stat = facade_stat,
                                           .list = facade_list,
                                           .open = facade_open,
                                           .restat = facade_restat,
                                           .read = facade_read,
                                           .close = facade_close,
                                           .free = facade_free};

static emlio_status wrap(void *context, const emlio_store **store, char **path, emlio_error *err)
{
    const emlio_cached_dataset_front *own = context;
    char *whole = emlio_absolute_path(*store, *path, "");
    facade *self = whole ? malloc(sizeof *self) : NULL;
    if (!self) {
        free(whole);
        return emlio_fail_memory(err);
    }
    *self = (facade){{&facade_ops, (*store)->caps, own->share, 1},
                     *store,
                     own->share,
                     emlio_file_list_retain(own->inventory),
                     .indexed = false};
    self->store.caps.cheap_reads = self->store.caps.shared_objects = false;
    *store = &self->store;
    free(*path);
    *path = whole;
    return EMLIO_OK;
}

emlio_cached_dataset_front emlio_cached_dataset_front_of(emlio_cached_dataset *share,
                                                         emlio_file_list *inventory)
{
    emlio_store_registry stores = *share->commons->front;
    stores.wrap = wrap;
    return (emlio_cached_dataset_front){stores, share, inventory};
}

void emlio_cached_dataset_front_mark_indexed(const emlio_store *store)
{
    if (store && store->ops == &facade_ops)
        atomic_store(&((facade *)store)->indexed, true);
}
