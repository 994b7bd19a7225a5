/* The thread that makes a daemon hold what the rules ask of it. After every change it goes over
 * the whole listing, which costs little for extents that are held already. */
#include "base/parallel_for.h"
#include "base/watch.h"
#include "cluster/state.h"

#define RETRY_PERIOD (2 * EMLIO_SECOND)
#define ROOM_PERIOD (30 * EMLIO_SECOND)
#define BATCH_BYTES (4 * EMLIO_BLOCK_SIZE)
enum {
    HANDS = 8
};

/* The extents that are this daemon's to bring, in the listing's order. */
typedef struct tour {
    const emlio_file_list *inventory;
    const emlio_peer_table *roster;
    const emlio_policy_set *rules;
    int64_t loaded;
    bool kept; /* it is of those that must be kept; otherwise of those that are only loaded */
    size_t next_file;
    const emlio_listed_file *file;
    uint64_t extent, extents;
    unsigned copies;
} tour;

typedef struct pass {
    emlio_cached_dataset *share;
    uint64_t generation;
    int64_t began;
    pthread_mutex_t lock;
    tour tour;
} pass;

static bool next_extent(tour *t, emlio_block_range *slice)
{
    for (;;) {
        while (t->extent < t->extents) {
            *slice = emlio_block_range_whole(t->file, t->extent++, NULL);
            if (emlio_peer_table_rank(t->roster, emlio_block_range_slot(slice)) < t->copies)
                return true;
        }
        if (t->next_file == t->inventory->count || t->rules->count == 0)
            return false;
        t->file = &t->inventory->files[t->next_file++];
        if (t->file->withheld)
            continue;
        emlio_file_policy ruling = emlio_policy_set_lookup(t->rules, t->file->name);
        bool due =
            ruling.times[EMLIO_RULE_LOAD] > EMLIO_MAX(t->loaded, ruling.times[EMLIO_RULE_FREE]);
        t->copies = emlio_file_policy_copies(&ruling);
        t->extent = 0;
        bool keeps = emlio_file_policy_pins(&ruling);
        t->extents = (t->kept ? keeps : due && !keeps) ? emlio_block_count(t->file) : 0;
    }
}

uint64_t emlio_preloader_pinned_cost(const emlio_file_list *inventory,
                                     const emlio_peer_table *roster, const emlio_policy_set *rules)
{
    uint64_t cost = 0;
    tour t = {inventory, roster, rules, .kept = true};
    for (emlio_block_range extent; next_extent(&t, &extent);)
        cost += emlio_block_cache_cost(extent.size);
    return cost;
}

static size_t take_batch(pass *p, emlio_block_range *batch)
{
    size_t count = 0;
    pthread_mutex_lock(&p->lock);
    for (uint64_t bytes = 0; count < EMLIO_MAX_BLOCK_RANGES && bytes < BATCH_BYTES &&
                             next_extent(&p->tour, &batch[count]);)
        bytes += batch[count++].size;
    pthread_mutex_unlock(&p->lock);
    return count;
}

/* Whether the pass is still wanted. */
static bool tally(pass *p, const emlio_block_range *batch, size_t count)
{
    emlio_cached_dataset *share = p->share;
    pthread_mutex_lock(&share->lock);
    for (const emlio_block_range *e = batch; e < batch + count; e++) {
        share->work.done += e->size;
        share->work.unplaced += e->state == EMLIO_BLOCK_WANTED ? e->size : 0;
        share->work.unkept += e->state == EMLIO_BLOCK_WANTED && p->tour.kept ? e->size : 0;
        share->work.changed += e->state == EMLIO_BLOCK_CHANGED ? e->size : 0;
    }
    bool current = share->generation == p->generation;
    pthread_mutex_unlock(&share->lock);
    return current && !atomic_load(&share->commons->stopping);
}

static emlio_status carry(emlio_parallel *run, void *context, size_t hand, emlio_error *err)
{
    (void)hand;
    pass *p = context;
    emlio_block_range batch[EMLIO_MAX_BLOCK_RANGES];
    for (size_t count; (count = take_batch(p, batch)) > 0;) {
        emlio_status rc = emlio_cached_dataset_load(p->share, batch, count, p->began,
                                                    emlio_parallel_watch(run), err);
        if (rc != EMLIO_OK)
            return rc;
        if (!tally(p, batch, count))
            return emlio_fail(err, EMLIO_ECANCELED, "interrupted");
    }
    return EMLIO_OK;
}

static void note_trouble(emlio_cached_dataset *share, const char *text)
{
    pthread_mutex_lock(&share->lock);
    bool news = share->work.trouble.status == EMLIO_OK;
    emlio_error_set(&share->work.trouble, EMLIO_ESOURCE, "%s", text);
    pthread_mutex_unlock(&share->lock);
    if (news)
        emlio_watch_log(&share->commons->log, EMLIO_EVENT_WARNING, "%s: loading: %s", share->name,
                        text);
}

static bool follow(void *context, const emlio_event *event)
{
    pass *p = context;
    if (event->kind == EMLIO_EVENT_WARNING)
        note_trouble(p->share, event->text);
    return tally(p, NULL, 0);
}

/* EMLIO_END if some that must be kept found no room. */
static emlio_status settle(emlio_cached_dataset *share, uint64_t generation,
                           const emlio_policy_set *rules)
{
    emlio_policies_note_settled(share, generation, emlio_policy_set_latest(rules));
    pthread_mutex_lock(&share->lock);
    share->work.trouble.status = EMLIO_OK;
    uint64_t unplaced = share->work.unplaced, unkept = share->work.unkept;
    pthread_mutex_unlock(&share->lock);
    if (unplaced > 0)
        emlio_watch_log(&share->commons->log, EMLIO_EVENT_WARNING,
                        "%s: the cache has no room for %llu bytes that it was told to hold",
                        share->name, (unsigned long long)unplaced);
    return unkept > 0 ? EMLIO_END : EMLIO_OK;
}

static uint64_t size_of(tour t)
{
    uint64_t size = 0;
    for (emlio_block_range extent; next_extent(&t, &extent);)
        size += extent.size;
    return size;
}

/* What must be kept goes first, so that a load does not take its room. */
static emlio_status make_pass(emlio_cached_dataset *share, uint64_t generation, tour t,
                              emlio_error *err)
{
    pass p = {share, generation, emlio_now(), PTHREAD_MUTEX_INITIALIZER, t};
    emlio_block_cache_check_disk(share->ward);
    emlio_block_cache_lost_pinned(share->ward);
    emlio_block_cache_reserve(share->ward,
                              emlio_preloader_pinned_cost(t.inventory, t.roster, t.rules), false);
    tour tours[] = {t, t};
    tours[0].kept = true;
    uint64_t sizes[] = {size_of(tours[0]), size_of(tours[1])};
    pthread_mutex_lock(&share->lock);
    share->work = (emlio_preload_progress){share->work.settled, sizes[0] + sizes[1],
                                           .trouble = share->work.trouble};
    pthread_mutex_unlock(&share->lock);
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < EMLIO_COUNT(tours) && rc == EMLIO_OK; i++) {
        p.tour = tours[i];
        rc = emlio_parallel_for(carry, &p, sizes[i] > 0 ? HANDS : 0, "loading",
                                &(emlio_watch){follow, &p}, err);
    }
    pthread_mutex_destroy(&p.lock);
    return rc == EMLIO_OK ? settle(share, generation, t.rules) : rc;
}

void *emlio_preloader_run(void *argument)
{
    emlio_cached_dataset *share = argument;
    for (bool running = true; running;) {
        pthread_mutex_lock(&share->lock);
        uint64_t generation = share->generation;
        emlio_file_list *inventory = emlio_file_list_retain(share->inventory);
        emlio_peer_table *roster = emlio_peer_table_retain(share->roster);
        pthread_mutex_unlock(&share->lock);

        emlio_error failure;
        emlio_policy_set rules;
        tour t = {inventory, roster, .rules = &rules};
        emlio_status rc = emlio_policies_copy(share, &rules, &t.loaded, &failure);
        if (rc == EMLIO_OK && inventory)
            rc = make_pass(share, generation, t, &failure);
        if (rc != EMLIO_OK && rc != EMLIO_END && rc != EMLIO_ECANCELED)
            note_trouble(share, failure.message);
        emlio_policy_set_free(&rules);
        emlio_peer_table_release(roster);
        emlio_file_list_release(inventory);
        running = emlio_cached_dataset_wait(
            share, generation,
            rc == EMLIO_OK ? INT64_MAX
                           : emlio_now() + (rc == EMLIO_END ? ROOM_PERIOD : RETRY_PERIOD));
    }
    return NULL;
}
