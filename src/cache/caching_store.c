/* Whoever has claimed a block fetches it for everyone. A thread ends all its claims before it waits
 * for another's, so threads cannot wait for each other in a circle. */
#include "cache/caching_store.h"

#include <stdlib.h>

#include "base/watch.h"
#include "dataset/block_store.h"

#define PREFETCH_BATCH_BYTES EMLIO_BLOCK_SIZE
enum {
    MAX_CLAIMS = 2 /* after which a reader goes to the origin without the cache */
};

/* What one thread fetches at once: whole blocks that it has claimed, and ranges that are not to be
 * cached. */
typedef struct fill_batch {
    emlio_task task;
    emlio_read_through *cache;
    emlio_block_range fetched[EMLIO_MAX_BLOCK_RANGES];
    emlio_block_range *asked[EMLIO_MAX_BLOCK_RANGES]; /* NULL where nobody waits */
    size_t count;
    size_t buffer_size; /* for the blocks that do not fit where they were asked for */
} fill_batch;

/* Keys are stored on disk, so a change here empties every cache. */
emlio_cache_key emlio_read_through_key(const emlio_read_through *cache,
                                       const emlio_block_range *range)
{
    const char *path = range->file->path;
    size_t length = strlen(path);
    uint64_t seed = emlio_hash_number(cache->namespace_id, range->file->stat.stamp);
    return (emlio_cache_key){.space = emlio_hash_bytes(seed, path, length),
                             .number = emlio_hash_bytes(~seed, path, length) << 32 |
                                       range->offset / EMLIO_BLOCK_SIZE};
}

bool emlio_read_through_hit(emlio_read_through *cache, emlio_block_range *range)
{
    if (!cache->partition ||
        !emlio_block_cache_read(cache->partition, emlio_read_through_key(cache, range),
                                range->offset % EMLIO_BLOCK_SIZE, range->size, range->into))
        return false;
    atomic_fetch_add(&cache->hit_bytes, range->size);
    range->state = EMLIO_BLOCK_READ;
    return true;
}

static void add(fill_batch *batch, emlio_block_range fetched, emlio_block_range *asked)
{
    batch->buffer_size += fetched.into ? 0 : fetched.size;
    batch->asked[batch->count] = asked;
    batch->fetched[batch->count++] = fetched;
}

static emlio_claim claim(fill_batch *batch, emlio_block_range *range, int64_t evict_before)
{
    emlio_read_through *cache = batch->cache;
    if (!cache->partition || !range->file->store)
        return EMLIO_CLAIM_REFUSED;
    emlio_block_range block =
        emlio_block_range_whole(range->file, range->offset / EMLIO_BLOCK_SIZE);
    emlio_claim result =
        emlio_block_cache_claim(cache->partition, emlio_read_through_key(cache, range), block.size,
                                range->size, evict_before);
    block.into = range->size == block.size ? range->into : NULL;
    block.fills_cache = true;
    if (result == EMLIO_CLAIM_GRANTED)
        add(batch, block, range);
    return result;
}

/* Ends the block's claim, if it has one, and answers the range that it was fetched for. */
static void deliver(emlio_read_through *cache, const emlio_block_range *fetched,
                    emlio_block_range *asked)
{
    bool read = fetched->state == EMLIO_BLOCK_READ;
    bool cached = fetched->fills_cache &&
                  emlio_block_cache_fill(cache->partition, emlio_read_through_key(cache, fetched),
                                         read ? fetched->into : NULL);
    if (!asked || (read && !asked->into && !cached))
        return;
    asked->state = fetched->state;
    if (read && asked->into && asked->into != fetched->into)
        memcpy(asked->into, fetched->into + (asked->offset - fetched->offset), asked->size);
}

static emlio_status fetch_and_fill(fill_batch *batch, const emlio_watch *watch, emlio_error *err)
{
    if (batch->count == 0)
        return EMLIO_OK;
    emlio_block_reader origin = batch->cache->origin;
    if (!origin.read)
        origin.read = emlio_block_ranges_read;
    uint8_t *buffer = malloc(batch->buffer_size + 1), *next = buffer;
    for (emlio_block_range *r = batch->fetched; buffer && r < batch->fetched + batch->count; r++) {
        if (!r->into) {
            r->into = next;
            next += r->size;
        }
    }
    emlio_status rc = buffer ? emlio_watch_waiting(watch, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = origin.read(origin.context, batch->fetched, batch->count, watch, err);
    for (size_t i = 0; i < batch->count; i++)
        deliver(batch->cache, &batch->fetched[i], batch->asked[i]);
    free(buffer);
    return rc;
}

/* Answers the range from the cache, or adds it to the batch, or leaves it to whoever has claimed
 * its block. */
static void plan(fill_batch *batch, emlio_block_range *range, int round, int64_t evict_before)
{
    emlio_read_through *cache = batch->cache;
    if (!range->into) {
        if (claim(batch, range, evict_before) == EMLIO_CLAIM_CACHED)
            range->state = EMLIO_BLOCK_READ;
        return;
    }
    if (emlio_read_through_hit(cache, range))
        return;
    bool uncached = cache->prefetchers
                        ? round > 0
                        : round == MAX_CLAIMS || claim(batch, range, 0) == EMLIO_CLAIM_REFUSED;
    if (uncached)
        add(batch, *range, range);
}

emlio_status emlio_read_through_read(emlio_read_through *cache, emlio_block_range *ranges,
                                     size_t count, int64_t evict_before, const emlio_watch *watch,
                                     emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    bool wanted = true;
    for (int round = 0; wanted && round <= MAX_CLAIMS && rc == EMLIO_OK; round++) {
        fill_batch batch = {.cache = cache};
        for (emlio_block_range *r = ranges; r < ranges + count; r++)
            if (r->state == EMLIO_BLOCK_WANTED)
                plan(&batch, r, round, evict_before);
        rc = fetch_and_fill(&batch, watch, err);
        wanted = false;
        for (emlio_block_range *r = ranges; r < ranges + count && rc == EMLIO_OK; r++) {
            if (r->state != EMLIO_BLOCK_WANTED || !cache->partition)
                continue;
            wanted = true;
            rc = emlio_block_cache_await(cache->partition, emlio_read_through_key(cache, r), watch,
                                         err);
        }
    }
    return rc;
}

static bool until_stopping(void *context, const emlio_event *event)
{
    (void)event;
    return !atomic_load(&((emlio_read_through *)context)->stopping);
}

/* A failure is forgotten: the reader then fetches for itself. */
static void run_prefetch(emlio_task *task, unsigned worker)
{
    (void)worker;
    fill_batch *batch = EMLIO_CONTAINER(task, fill_batch, task);
    memset(batch->asked, 0, sizeof batch->asked);
    fetch_and_fill(batch, &(emlio_watch){until_stopping, batch->cache}, NULL);
    free(batch);
}

/* The blocks are claimed at once, so a reader that gets there early waits for them. */
static void prefetch(emlio_read_through *cache, emlio_block_range *ranges, size_t count)
{
    for (emlio_block_range *next = ranges; next < ranges + count;) {
        fill_batch *batch = malloc(sizeof *batch);
        if (!batch)
            return;
        *batch = (fill_batch){.task.run = run_prefetch, .cache = cache};
        while (next < ranges + count && batch->buffer_size < PREFETCH_BATCH_BYTES)
            claim(batch, next++, 0);
        if (batch->count > 0)
            emlio_thread_pool_submit(cache->prefetchers, &batch->task);
        else
            free(batch);
    }
}

static emlio_status read_blocks(void *context, emlio_block_range *ranges, size_t count,
                                const emlio_watch *watch, emlio_error *err)
{
    emlio_read_through *cache = context;
    for (size_t i = 0; i < count; i++)
        if (ranges[i].into)
            return emlio_read_through_read(cache, ranges, count, 0, watch, err);
    prefetch(cache, ranges, count);
    return EMLIO_OK;
}

emlio_status emlio_caching_store_new(emlio_read_through *cache, emlio_file_list *listing,
                                     const emlio_store *inner, const emlio_store **store,
                                     emlio_error *err)
{
    emlio_block_store *self = emlio_block_store_new(
        inner->caps, cache->router.read ? cache->router : (emlio_block_reader){read_blocks, cache});
    if (!self)
        return emlio_fail_memory(err);
    self->listing = emlio_file_list_retain(listing);
    self->inner = emlio_store_retain(inner);
    self->prefetches = cache->prefetchers != NULL;
    *store = &self->store;
    return EMLIO_OK;
}
