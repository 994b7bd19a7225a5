#include "dataset/block_range.h"

#include "base/watch.h"

/* The slices that one kind of store can read together. */
typedef struct round {
    const emlio_store *store;
    emlio_block_range *slices[EMLIO_MAX_BLOCK_RANGES];
    emlio_range ranges[EMLIO_MAX_BLOCK_RANGES];
    bool opened[EMLIO_MAX_BLOCK_RANGES];
    size_t count;
} round;

/* Slices of one file share an object, so that a far store can merge them. */
static emlio_status join(round *r, emlio_block_range *slice, emlio_error *err)
{
    const emlio_listed_file *file = slice->file;
    emlio_range range = {NULL, slice->offset, slice->size, slice->into, 0};
    for (size_t i = 0; i < r->count; i++)
        if (r->slices[i]->file == file)
            range.object = r->ranges[i].object;
    r->opened[r->count] = !range.object;
    emlio_status rc = range.object  ? EMLIO_OK
                      : file->store ? emlio_object_open(file->store, file->path, &range.object, err)
                                    : EMLIO_EDATA;
    if (rc == EMLIO_EDATA)
        slice->state = EMLIO_BLOCK_CHANGED;
    if (rc != EMLIO_OK)
        return rc == EMLIO_EDATA ? EMLIO_OK : rc;
    r->store = file->store;
    r->slices[r->count] = slice;
    r->ranges[r->count++] = range;
    return EMLIO_OK;
}

static emlio_status read_round(round *r, const emlio_watch *watch, emlio_error *err)
{
    size_t failed = 0;
    emlio_status rc = emlio_store_read(r->ranges, r->count, watch, &failed, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "%s", r->slices[failed]->file->path);
    for (size_t i = 0; i < r->count && rc == EMLIO_OK; i++) {
        emlio_block_range *slice = r->slices[i];
        emlio_stat now;
        emlio_error fault;
        emlio_status seen = emlio_object_restat(r->ranges[i].object, watch, &now, &fault);
        if (seen == EMLIO_EDATA)
            emlio_watch_log(watch, EMLIO_EVENT_WARNING, "%s: %s", slice->file->path, fault.message);
        else if (seen != EMLIO_OK)
            return emlio_fail_as(err, &fault);
        bool same = seen == EMLIO_OK && r->ranges[i].got == slice->size &&
                    now.kind == EMLIO_ENTRY_FILE && now.version == slice->file->stat.version &&
                    (!slice->file->store->caps.ctime || now.stamp == slice->file->stat.stamp);
        slice->state = same ? EMLIO_BLOCK_READ : EMLIO_BLOCK_CHANGED;
    }
    return rc;
}

emlio_status emlio_block_ranges_read(emlio_block_range *slices, size_t count,
                                     const emlio_watch *watch, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (bool more = true; more && rc == EMLIO_OK;) {
        round r = {0};
        for (emlio_block_range *s = slices; s < slices + count && rc == EMLIO_OK; s++)
            if (s->state == EMLIO_BLOCK_WANTED)
                rc = join(&r, s, err);
        more = r.store != NULL;
        if (more && rc == EMLIO_OK)
            rc = read_round(&r, watch, err);
        for (size_t i = 0; i < r.count; i++)
            if (r.opened[i])
                emlio_object_close(r.ranges[i].object);
    }
    return rc;
}
