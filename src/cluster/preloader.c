/* The thread that loads what the rules ask a daemon to cache. After every change it goes over
 * the whole listing, which costs little for blocks that are cached already. */
#include "base/parallel_for.h"
#include "cluster/state.h"

#define RETRY_PERIOD (2 * EMLIO_SECOND)
#define NO_ROOM_PERIOD (30 * EMLIO_SECOND)
#define BATCH_BYTES (4 * EMLIO_BLOCK_SIZE)
enum {
    THREADS = 8
};

/* Goes through the blocks that this daemon is to load, in the listing's order. */
typedef struct block_cursor {
    const emlio_file_list *listing;
    const emlio_peer_table *peers;
    const emlio_policy_set *rules;
    int64_t loaded;
    bool pinned; /* those that are pinned or replicated; otherwise those of `load` rules */
    size_t next_file;
    const emlio_listed_file *file;
    uint64_t block, blocks;
    unsigned copies;
} block_cursor;

typedef struct preload_pass {
    emlio_cached_dataset *dataset;
    uint64_t generation;
    int64_t began;
    pthread_mutex_t lock;
    block_cursor cursor;
} preload_pass;

static bool next_block(block_cursor *c, emlio_block_range *block)
{
    for (;;) {
        while (c->block < c->blocks) {
            *block = emlio_block_range_whole(c->file, c->block++);
            if (emlio_peer_table_rank(c->peers, emlio_block_range_slot(block)) < c->copies)
                return true;
        }
        if (c->next_file == c->listing->count || c->rules->count == 0)
            return false;
        c->file = &c->listing->files[c->next_file++];
        if (c->file->withheld)
            continue;
        emlio_file_policy policy = emlio_policy_set_lookup(c->rules, c->file->name);
        bool due =
            policy.times[EMLIO_RULE_LOAD] > EMLIO_MAX(c->loaded, policy.times[EMLIO_RULE_FREE]);
        c->copies = emlio_file_policy_copies(&policy);
        c->block = 0;
        bool pins = emlio_file_policy_pins(&policy);
        c->blocks = (c->pinned ? pins : due && !pins) ? emlio_block_count(c->file) : 0;
    }
}

uint64_t emlio_preloader_pinned_cost(const emlio_file_list *listing, const emlio_peer_table *peers,
                                     const emlio_policy_set *rules)
{
    uint64_t cost = 0;
    block_cursor c = {listing, peers, rules, .pinned = true};
    for (emlio_block_range block; next_block(&c, &block);)
        cost += emlio_block_cache_cost(block.size);
    return cost;
}

static size_t take_batch(preload_pass *p, emlio_block_range *batch)
{
    size_t count = 0;
    pthread_mutex_lock(&p->lock);
    for (uint64_t bytes = 0; count < EMLIO_MAX_BLOCK_RANGES && bytes < BATCH_BYTES &&
                             next_block(&p->cursor, &batch[count]);)
        bytes += batch[count++].size;
    pthread_mutex_unlock(&p->lock);
    return count;
}

/* Whether the pass is still wanted. */
static bool count_batch(preload_pass *p, const emlio_block_range *batch, size_t count)
{
    emlio_cached_dataset *dataset = p->dataset;
    pthread_mutex_lock(&dataset->lock);
    for (const emlio_block_range *b = batch; b < batch + count; b++) {
        dataset->work.done += b->size;
        dataset->work.unplaced += b->state == EMLIO_BLOCK_WANTED ? b->size : 0;
        dataset->work.unkept += b->state == EMLIO_BLOCK_WANTED && p->cursor.pinned ? b->size : 0;
        dataset->work.changed += b->state == EMLIO_BLOCK_CHANGED ? b->size : 0;
    }
    bool current = dataset->generation == p->generation;
    pthread_mutex_unlock(&dataset->lock);
    return current && !atomic_load(&dataset->node->stopping);
}

static emlio_status load_batches(emlio_parallel *run, void *context, size_t thread,
                                 emlio_error *err)
{
    (void)thread;
    preload_pass *p = context;
    emlio_block_range batch[EMLIO_MAX_BLOCK_RANGES];
    for (size_t count; (count = take_batch(p, batch)) > 0;) {
        emlio_status rc = emlio_block_fetch_preload(p->dataset, batch, count, p->began,
                                                    emlio_parallel_watch(run), err);
        if (rc != EMLIO_OK)
            return rc;
        if (!count_batch(p, batch, count))
            return emlio_fail(err, EMLIO_ECANCELED, "interrupted");
    }
    return EMLIO_OK;
}

static void note_failure(emlio_cached_dataset *dataset, const char *text)
{
    pthread_mutex_lock(&dataset->lock);
    bool first = dataset->work.trouble.status == EMLIO_OK;
    emlio_error_set(&dataset->work.trouble, EMLIO_ESOURCE, "%s", text);
    pthread_mutex_unlock(&dataset->lock);
    if (first)
        EMLIO_DATASET_LOG(dataset, EMLIO_EVENT_WARNING, "loading: %s", text);
}

static bool on_event(void *context, const emlio_event *event)
{
    preload_pass *p = context;
    if (event->kind == EMLIO_EVENT_WARNING)
        note_failure(p->dataset, event->text);
    return count_batch(p, NULL, 0);
}

static json_int_t bytes_of(block_cursor c)
{
    json_int_t size = 0;
    for (emlio_block_range block; next_block(&c, &block);)
        size += block.size;
    return size;
}

/* What is pinned goes first, so that a load does not take its room. EMLIO_END if some of it found
 * no room. */
static emlio_status run_pass(emlio_cached_dataset *dataset, uint64_t generation, block_cursor c,
                             emlio_error *err)
{
    preload_pass p = {dataset, generation, .began = emlio_now(), .lock = PTHREAD_MUTEX_INITIALIZER};
    emlio_cache_partition *partition = dataset->cache.partition;
    emlio_block_cache_check_disk(partition);
    emlio_block_cache_expire(partition, false);
    atomic_store(&dataset->reserved, emlio_preloader_pinned_cost(c.listing, c.peers, c.rules));
    block_cursor cursors[] = {c, c};
    cursors[0].pinned = true;
    json_int_t sizes[] = {bytes_of(cursors[0]), bytes_of(cursors[1])};
    emlio_preload_progress *work = &dataset->work;
    pthread_mutex_lock(&dataset->lock);
    work->total = sizes[0] + sizes[1];
    work->done = work->changed = work->unplaced = work->unkept = 0;
    pthread_mutex_unlock(&dataset->lock);
    for (size_t i = 0; i < EMLIO_COUNT(cursors); i++) {
        p.cursor = cursors[i];
        emlio_status rc = emlio_parallel_for(load_batches, &p, sizes[i] > 0 ? THREADS : 0,
                                             "loading", &(emlio_watch){on_event, &p}, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    emlio_policies_note_settled(dataset, generation, emlio_policy_set_latest(c.rules));
    pthread_mutex_lock(&dataset->lock);
    work->trouble = (emlio_error){0};
    pthread_mutex_unlock(&dataset->lock);
    if (work->unplaced > 0)
        EMLIO_DATASET_LOG(dataset, EMLIO_EVENT_WARNING,
                          "the cache has no room for %lld bytes that it was told to hold",
                          work->unplaced);
    return work->unkept > 0 ? EMLIO_END : EMLIO_OK;
}

void *emlio_preloader_run(void *argument)
{
    emlio_cached_dataset *dataset = argument;
    for (bool running = true; running;) {
        emlio_policy_set rules;
        pthread_mutex_lock(&dataset->lock);
        uint64_t generation = dataset->generation;
        emlio_file_list *listing = emlio_file_list_retain(dataset->listing);
        emlio_peer_table *peers = emlio_peer_table_retain(dataset->peers);
        block_cursor c = {listing, peers, &rules, .loaded = dataset->loaded};
        bool copied = emlio_policy_set_copy(&rules, &dataset->rules);
        pthread_mutex_unlock(&dataset->lock);

        emlio_error failure;
        emlio_status rc = copied ? EMLIO_OK : emlio_fail_memory(&failure);
        if (copied && listing)
            rc = run_pass(dataset, generation, c, &failure);
        if (rc != EMLIO_OK && rc != EMLIO_END && rc != EMLIO_ECANCELED)
            note_failure(dataset, failure.message);
        emlio_policy_set_free(&rules);
        emlio_peer_table_release(peers);
        emlio_file_list_release(listing);
        int64_t retry_at = emlio_now() + (rc == EMLIO_END ? NO_ROOM_PERIOD : RETRY_PERIOD);
        running =
            emlio_cached_dataset_wait(dataset, generation, rc == EMLIO_OK ? INT64_MAX : retry_at);
    }
    return NULL;
}
