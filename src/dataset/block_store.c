#include "dataset/block_store.h"

#include "base/watch.h"

typedef struct block_object {
    emlio_object object;
    const emlio_listed_file *file;
    emlio_object *inner; /* if there is no file, or it has been touched */
    bool changed;
} block_object;

/* Block ranges that are read together, and the ranges that they are parts of. */
typedef struct block_batch {
    const emlio_block_reader *reader;
    const emlio_watch *watch;
    emlio_block_range blocks[EMLIO_MAX_BLOCK_RANGES];
    emlio_range *ranges[EMLIO_MAX_BLOCK_RANGES];
    size_t count;
} block_batch;

static emlio_status stop_at_first(void *context, const char *name, const emlio_stat *stat,
                                  emlio_error *err)
{
    (void)context, (void)name, (void)stat, (void)err;
    return EMLIO_ECANCELED;
}

static emlio_status fail_absent(const char *path, emlio_status status, emlio_error *err)
{
    return emlio_fail(err, status, "%s: no such file or folder is listed", path);
}

static emlio_status block_stat(const emlio_store *store, const char *path, const emlio_watch *watch,
                               emlio_stat *stat, emlio_error *err)
{
    const emlio_block_store *self = (const emlio_block_store *)store;
    const emlio_listed_file *file = emlio_file_list_find_path(self->listing, path);
    if (file) {
        *stat = file->stat;
        return EMLIO_OK;
    }
    if (self->inner)
        return emlio_store_stat(self->inner, path, watch, stat, err);
    /* The listing of a pattern has no entries for the folders that lead to its matches. */
    if (emlio_file_list_visit_folder(self->listing, path, stop_at_first, NULL, NULL) == EMLIO_END)
        return fail_absent(path, EMLIO_ESOURCE, err);
    *stat = (emlio_stat){.kind = EMLIO_ENTRY_FOLDER,
                         .identity = emlio_hash_bytes(0, path, strlen(path))};
    return EMLIO_OK;
}

static emlio_status block_list(const emlio_store *store, const char *path, const emlio_watch *watch,
                               emlio_entry_visitor *visit, void *context, emlio_error *err)
{
    const emlio_block_store *self = (const emlio_block_store *)store;
    emlio_status rc = emlio_file_list_visit_folder(self->listing, path, visit, context, err);
    if (rc != EMLIO_END)
        return rc;
    return self->inner ? emlio_store_list(self->inner, path, watch, visit, context, err)
                       : fail_absent(path, EMLIO_ESOURCE, err);
}

static emlio_status block_open(const emlio_store *store, const char *path, emlio_object **out,
                               emlio_error *err)
{
    const emlio_block_store *self = (const emlio_block_store *)store;
    const emlio_listed_file *file = emlio_file_list_find_path(self->listing, path);
    if (!file && !self->inner)
        return fail_absent(path, EMLIO_EDATA, err);
    block_object *object = malloc(sizeof *object);
    if (!object)
        return emlio_fail_memory(err);
    *object = (block_object){.object = {.store = store, .fd = -1}, .file = file};
    emlio_status rc = file ? EMLIO_OK : emlio_object_open(self->inner, path, &object->inner, err);
    if (rc != EMLIO_OK) {
        free(object);
        return rc;
    }
    *out = &object->object;
    return EMLIO_OK;
}

static void block_close(emlio_object *object)
{
    emlio_object_close(((block_object *)object)->inner);
    free(object);
}

static emlio_status block_restat(emlio_object *base, const emlio_watch *watch, emlio_stat *stat,
                                 emlio_error *err)
{
    const block_object *object = (block_object *)base;
    if (object->inner)
        return emlio_object_restat(object->inner, watch, stat, err);
    *stat = object->file->stat;
    if (object->changed)
        stat->version = ~stat->version;
    return EMLIO_OK;
}

static emlio_status flush(block_batch *batch, emlio_error *err)
{
    size_t count = batch->count;
    if (count == 0)
        return EMLIO_OK;
    batch->count = 0;
    emlio_status rc =
        batch->reader->read(batch->reader->context, batch->blocks, count, batch->watch, err);
    if (rc != EMLIO_OK)
        return rc;
    for (size_t i = 0; i < count; i++) {
        const emlio_block_range *block = &batch->blocks[i];
        batch->ranges[i]->got += block->state == EMLIO_BLOCK_READ ? block->size : 0;
        ((block_object *)batch->ranges[i]->object)->changed |= block->state == EMLIO_BLOCK_CHANGED;
    }
    return emlio_watch_progress(batch->watch, "fetching", 0, 0, err);
}

static emlio_status add_range(block_batch *batch, emlio_range *range, emlio_error *err)
{
    const block_object *object = (block_object *)range->object;
    range->got = 0;
    if (object->inner || (!range->into && !((emlio_block_store *)object->object.store)->prefetches))
        return EMLIO_OK;
    for (size_t done = 0; done < range->size && range->offset + done < object->file->stat.size;) {
        batch->ranges[batch->count] = range;
        batch->blocks[batch->count] =
            emlio_block_range_at(object->file, range->offset + done, range->size - done,
                                 range->into ? range->into + done : NULL);
        done += batch->blocks[batch->count++].size;
        emlio_status rc = batch->count == EMLIO_MAX_BLOCK_RANGES ? flush(batch, err) : EMLIO_OK;
        if (rc != EMLIO_OK)
            return rc;
    }
    return EMLIO_OK;
}

static emlio_status open_if_touched(block_object *object, const emlio_watch *watch,
                                    emlio_error *err)
{
    const emlio_block_store *self = (const emlio_block_store *)object->object.store;
    if (!object->changed || object->inner || !atomic_load(&self->reads_touched))
        return EMLIO_OK;
    emlio_object *inner;
    emlio_status rc = emlio_object_open(self->inner, object->file->path, &inner, err);
    if (rc != EMLIO_OK)
        return rc == EMLIO_EDATA ? EMLIO_OK : rc;
    emlio_stat now;
    rc = emlio_object_restat(inner, watch, &now, err);
    if (rc == EMLIO_OK && now.kind == EMLIO_ENTRY_FILE && now.version == object->file->stat.version)
        object->inner = inner;
    else
        emlio_object_close(inner);
    return rc;
}

static emlio_status read_inner(emlio_range *range, const emlio_watch *watch, emlio_error *err)
{
    block_object *object = (block_object *)range->object;
    emlio_status rc = open_if_touched(object, watch, err);
    if (rc != EMLIO_OK || !object->inner || !range->into)
        return rc;
    emlio_range inner = *range;
    inner.object = object->inner;
    rc = emlio_store_read(&inner, 1, watch, NULL, err);
    range->got = inner.got;
    return rc;
}

static emlio_status block_read(emlio_range *ranges, size_t count, const emlio_watch *watch,
                               size_t *failed, emlio_error *err)
{
    const emlio_block_store *self = (const emlio_block_store *)ranges->object->store;
    block_batch batch = {.reader = &self->reader, .watch = watch};
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++) {
        *failed = i;
        rc = add_range(&batch, &ranges[i], err);
    }
    if (rc == EMLIO_OK)
        rc = flush(&batch, err);
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++) {
        *failed = i;
        rc = read_inner(&ranges[i], watch, err);
    }
    return rc;
}

static void block_free(emlio_store *store)
{
    emlio_block_store *self = (emlio_block_store *)store;
    if (self->free_context)
        self->free_context(self->reader.context);
    emlio_store_release(self->inner);
    emlio_file_list_release(self->listing);
    free(self);
}

static const emlio_store_ops block_ops = {.stat = block_stat,
                                          .list = block_list,
                                          .open = block_open,
                                          .restat = block_restat,
                                          .read = block_read,
                                          .close = block_close,
                                          .free = block_free};

emlio_block_store *emlio_block_store_new(emlio_store_caps caps, emlio_block_reader reader)
{
    emlio_block_store *self = malloc(sizeof *self);
    caps.cheap_reads = caps.shared_objects = false;
    if (self)
        *self = (emlio_block_store){.store = {.ops = &block_ops,
                                              .caps = caps,
                                              .read_group = reader.context,
                                              .references = 1},
                                    .reader = reader};
    return self;
}

void emlio_block_store_read_touched_files(const emlio_store *store)
{
    if (store && store->ops == &block_ops && store->caps.ctime)
        atomic_store(&((emlio_block_store *)store)->reads_touched, true);
}
