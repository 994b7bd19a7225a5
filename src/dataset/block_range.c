#include "dataset/block_range.h"

#include "base/watch.h"

typedef struct store_reads {
    emlio_block_range *blocks[EMLIO_MAX_BLOCK_RANGES];
    emlio_range ranges[EMLIO_MAX_BLOCK_RANGES];
    bool opened[EMLIO_MAX_BLOCK_RANGES];
    size_t count;
} store_reads;

/* Ranges of one file share an object, so that a remote store can merge them. EMLIO_EDATA if the
 * file has gone. */
static emlio_status add_read(store_reads *reads, emlio_block_range *block, emlio_error *err)
{
    const emlio_listed_file *file = block->file;
    if (!file->store)
        return EMLIO_EDATA;
    emlio_range range = {.offset = block->offset, .size = block->size, .into = block->into};
    for (size_t i = 0; i < reads->count; i++)
        if (reads->blocks[i]->file == file)
            range.object = reads->ranges[i].object;
    reads->opened[reads->count] = !range.object;
    emlio_status rc =
        range.object ? EMLIO_OK : emlio_object_open(file->store, file->path, &range.object, err);
    if (rc != EMLIO_OK)
        return rc;
    reads->blocks[reads->count] = block;
    reads->ranges[reads->count++] = range;
    return EMLIO_OK;
}

static emlio_status check_read(emlio_block_range *block, const emlio_range *range,
                               const emlio_watch *watch, emlio_error *err)
{
    const emlio_listed_file *file = block->file;
    emlio_stat now;
    emlio_error failure;
    emlio_status rc = emlio_object_restat(range->object, watch, &now, &failure);
    if (rc == EMLIO_EDATA)
        emlio_watch_log(watch, EMLIO_EVENT_WARNING, "%s: %s", file->path, failure.message);
    else if (rc != EMLIO_OK)
        return emlio_fail_as(err, &failure);
    bool same = rc == EMLIO_OK && range->got == block->size && now.kind == EMLIO_ENTRY_FILE &&
                now.version == file->stat.version &&
                (!file->store->caps.ctime || now.stamp == file->stat.stamp);
    block->state = same ? EMLIO_BLOCK_READ : EMLIO_BLOCK_CHANGED;
    return EMLIO_OK;
}

emlio_status emlio_block_ranges_read(void *unused, emlio_block_range *ranges, size_t count,
                                     const emlio_watch *watch, emlio_error *err)
{
    (void)unused;
    store_reads reads = {0};
    emlio_status rc;
    for (emlio_block_range *block = ranges; block < ranges + count; block++) {
        rc = block->state == EMLIO_BLOCK_WANTED ? add_read(&reads, block, err) : EMLIO_OK;
        if (rc == EMLIO_EDATA)
            block->state = EMLIO_BLOCK_CHANGED;
        else if (rc != EMLIO_OK)
            goto close_objects;
    }
    size_t failed;
    rc = emlio_store_read(reads.ranges, reads.count, watch, &failed, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "%s", reads.blocks[failed]->file->path);
    for (size_t i = 0; i < reads.count && rc == EMLIO_OK; i++)
        rc = check_read(reads.blocks[i], &reads.ranges[i], watch, err);
close_objects:
    for (size_t i = 0; i < reads.count; i++)
        if (reads.opened[i])
            emlio_object_close(reads.ranges[i].object);
    return rc;
}
