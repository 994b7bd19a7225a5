/* What is fetched ahead is claimed in the buffer at once, so a reader that gets there early waits
 * for it. A fetch ahead that fails is forgotten: the reader then asks for itself. */
#include "mount/file_reader.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/thread_pool.h"
#include "base/watch.h"
#include "cache/block_cache.h"
#include "mount/readahead.h"

#define BATCH_BYTES EMLIO_BLOCK_SIZE
/* The kernel repeats a read that has failed, which must not take another timeout. */
#define GRUDGE (500 * EMLIO_MS)
enum {
    FETCHERS = 16,
    READERS_IN_BUFFER = 4,
    GRUDGES = 256
};

typedef struct grudge {
    uint32_t node;
    int64_t until;
} grudge;

struct emlio_file_reader {
    const emlio_inode_table *nodes;
    int64_t timeout;
    emlio_block_cache *hoard;
    emlio_cache_partition *buffer;
    emlio_thread_pool *crew;
    atomic_bool stopping;

    pthread_mutex_t lock;
    emlio_readahead foresight;
    grudge grudges[GRUDGES];
};

/* A watch that ends at a deadline, and remembers the last warning as the likely cause. */
typedef struct timer {
    emlio_file_reader *reading;
    int64_t deadline;
    emlio_error cause;
} timer;

/* Claimed extents of one supply. */
typedef struct batch {
    emlio_task task;
    timer timer;
    const emlio_supply *supply;
    emlio_block_range slices[EMLIO_MAX_BLOCK_RANGES];
    emlio_cache_key keys[EMLIO_MAX_BLOCK_RANGES];
    size_t count, bytes;
} batch;

static bool in_time(void *context, const emlio_event *event)
{
    timer *t = context;
    if (event->kind == EMLIO_EVENT_WARNING)
        emlio_error_set(&t->cause, EMLIO_ESOURCE, "%s", event->text);
    return emlio_now() < t->deadline && !atomic_load(&t->reading->stopping);
}

static emlio_status fetch(const emlio_supply *supply, emlio_block_range *slices, size_t count,
                          timer *t, emlio_error *err)
{
    emlio_watch watch = {in_time, t};
    emlio_status rc = emlio_watch_waiting(&watch, err);
    return rc == EMLIO_OK ? emlio_supply_read(supply, slices, count, &watch, err) : rc;
}

/* Fetches the extents, ends their claims, and copies `asked`, if any, out of the first. */
static emlio_status bring(batch *b, timer *t, emlio_block_range *asked, emlio_error *err)
{
    uint8_t *data = malloc(b->bytes), *next = data;
    for (size_t i = 0; data && i < b->count; next += b->slices[i++].size)
        b->slices[i].into = next;
    emlio_status rc = data ? fetch(b->supply, b->slices, b->count, t, err) : emlio_fail_memory(err);
    for (size_t i = 0; i < b->count; i++)
        emlio_block_cache_fill(t->reading->buffer, b->keys[i],
                               b->slices[i].state == EMLIO_BLOCK_READ ? b->slices[i].into : NULL);
    if (data && asked && (asked->state = b->slices->state) == EMLIO_BLOCK_READ)
        memcpy(asked->into, data + asked->offset % EMLIO_BLOCK_SIZE, asked->size);
    free(data);
    return rc;
}

static void fetch_ahead(emlio_task *task, unsigned worker)
{
    (void)worker;
    batch *b = EMLIO_CONTAINER(task, batch, task);
    bring(b, &b->timer, NULL, NULL);
    free(b);
}

static emlio_claim claim(emlio_file_reader *r, batch *b, uint32_t number, uint64_t extent)
{
    const emlio_inode *node = &r->nodes->items[number];
    emlio_block_range slice = emlio_block_range_whole(node->file, extent, NULL);
    emlio_cache_key key = {number, extent};
    emlio_claim result = emlio_block_cache_claim(r->buffer, key, slice.size, slice.size, 0);
    if (result == EMLIO_CLAIM_GRANTED) {
        b->supply = node->supply;
        b->bytes += slice.size;
        b->keys[b->count] = key;
        b->slices[b->count++] = slice;
    }
    return result;
}

static void dispatch(emlio_file_reader *r, batch **b)
{
    if (*b && (*b)->count > 0) {
        (*b)->task.run = fetch_ahead;
        (*b)->timer.reading = r;
        (*b)->timer.deadline = emlio_now() + r->timeout;
        emlio_thread_pool_submit(r->crew, &(*b)->task);
    } else {
        free(*b);
    }
    *b = NULL;
}

static void ask_ahead(emlio_file_reader *r, batch **b, uint32_t number, uint64_t extent)
{
    const emlio_inode *node = &r->nodes->items[number];
    if (node->folder || extent >= emlio_block_count(node->file) ||
        (!*b && !(*b = calloc(1, sizeof **b))))
        return;
    claim(r, *b, number, extent);
    if ((*b)->count == EMLIO_MAX_BLOCK_RANGES || (*b)->bytes >= BATCH_BYTES)
        dispatch(r, b);
}

static void follow_guess(emlio_file_reader *r, uint32_t number, const emlio_readahead_range *guess)
{
    batch *b = NULL;
    for (uint64_t extent = guess->first_extent; extent < guess->end_extent; extent++)
        ask_ahead(r, &b, number, extent);
    for (uint64_t other = guess->first_node; other < guess->end_node; other++)
        if (other != number)
            ask_ahead(r, &b, (uint32_t)other, 0);
    dispatch(r, &b);
}

static emlio_status read_slice(emlio_file_reader *r, uint32_t number, emlio_block_range *slice,
                               bool in_order, timer *t, emlio_error *err)
{
    emlio_cache_key key = {number, slice->offset / EMLIO_BLOCK_SIZE};
    uint32_t within = slice->offset % EMLIO_BLOCK_SIZE;
    bool partial = slice->size < emlio_block_range_whole(slice->file, key.number, NULL).size;
    batch b;
    b.count = b.bytes = 0;
    if (in_order && partial && claim(r, &b, number, key.number) == EMLIO_CLAIM_GRANTED)
        return bring(&b, t, slice, err);
    emlio_status rc = emlio_block_cache_await(r->buffer, key, &(emlio_watch){in_time, t}, err);
    if (rc != EMLIO_OK || !emlio_block_cache_read(r->buffer, key, within, slice->size, slice->into))
        return rc == EMLIO_OK ? fetch(r->nodes->items[number].supply, slice, 1, t, err) : rc;
    slice->state = EMLIO_BLOCK_READ;
    return EMLIO_OK;
}

emlio_status emlio_file_reader_read(emlio_file_reader *r, uint32_t number, uint64_t offset,
                                    size_t size, uint8_t *into, int64_t asked_at, emlio_error *err)
{
    grudge *g = &r->grudges[number % GRUDGES];
    pthread_mutex_lock(&r->lock);
    bool failed = g->node == number && asked_at < g->until;
    emlio_readahead_range guess =
        failed ? (emlio_readahead_range){0} : emlio_readahead_note(&r->foresight, number, offset);
    pthread_mutex_unlock(&r->lock);
    follow_guess(r, number, &guess);

    timer t;
    t.reading = r;
    t.deadline = failed ? 0 : asked_at + r->timeout;
    t.cause.status = EMLIO_OK;
    const emlio_listed_file *file = r->nodes->items[number].file;
    emlio_status rc = EMLIO_OK;
    for (size_t done = 0; done < size && rc == EMLIO_OK;) {
        emlio_block_range slice =
            emlio_block_range_at(file, offset + done, size - done, into + done);
        rc = read_slice(r, number, &slice, guess.in_order, &t, err);
        if (rc == EMLIO_OK && slice.state != EMLIO_BLOCK_READ)
            rc = emlio_fail(err, EMLIO_EDATA, "it has changed or gone since it was mounted");
        done += slice.size;
    }
    if (rc == EMLIO_OK || failed)
        return rc;
    if (rc == EMLIO_ECANCELED && !atomic_load(&r->stopping))
        rc = emlio_fail(err, EMLIO_ESOURCE, "not read within %g s%s%s", emlio_seconds(r->timeout),
                        t.cause.status == EMLIO_OK ? "" : ": ",
                        t.cause.status == EMLIO_OK ? "" : t.cause.message);
    emlio_error_prefix(err, "%s", file->name);
    pthread_mutex_lock(&r->lock);
    *g = (grudge){number, emlio_now() + GRUDGE};
    pthread_mutex_unlock(&r->lock);
    return rc;
}

emlio_status emlio_file_reader_new(const emlio_inode_table *nodes, uint64_t buffer, int64_t timeout,
                                   emlio_file_reader **out, emlio_error *err)
{
    emlio_file_reader *r = calloc(1, sizeof *r);
    if (!r)
        return emlio_fail_memory(err);
    r->nodes = r->foresight.nodes = nodes;
    r->timeout = EMLIO_MIN(timeout, INT64_MAX / 2);
    r->foresight.budget = buffer / READERS_IN_BUFFER;
    pthread_mutex_init(&r->lock, NULL);
    r->hoard = emlio_block_cache_new(
        &(emlio_block_cache_setup){.ram = buffer, .eviction = &emlio_eviction_lru});
    emlio_status rc =
        r->hoard ? emlio_block_cache_add_partition(r->hoard, 0, NULL, NULL, &r->buffer, err)
                 : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = emlio_thread_pool_new("emlio-ahead", FETCHERS, &r->crew, err);
    if (rc != EMLIO_OK) {
        emlio_file_reader_free(r);
        return rc;
    }
    *out = r;
    return EMLIO_OK;
}

void emlio_file_reader_stop(emlio_file_reader *r)
{
    atomic_store(&r->stopping, true);
}

void emlio_file_reader_free(emlio_file_reader *r)
{
    if (!r)
        return;
    emlio_file_reader_stop(r);
    emlio_thread_pool_free(r->crew);
    emlio_block_cache_free(r->hoard);
    pthread_mutex_destroy(&r->lock);
    free(r);
}
