/* The thread that keeps a cached dataset up to date. Once a second it asks another member for its
 * rules and listing. Nothing is ever pushed, so a token that may only read cannot change a daemon's
 * rules. */
#include <stdlib.h>

#include "base/jansson_io.h"
#include "cluster/state.h"

#define TICK EMLIO_SECOND
#define MEMBERS_PERIOD (2 * EMLIO_SECOND)
#define DISK_CHECK_PERIOD (30 * EMLIO_SECOND)

typedef struct maintenance {
    emlio_cached_dataset *dataset;
    size_t next_peer;
    int64_t tick_at, members_at, disk_check_at, may_list_at;
    int64_t catch_up_to; /* the date of a peer's listing that is newer and differs, or 0 */
    bool warned_of_rules;
} maintenance;

static bool until_stopping(void *context, const emlio_event *event)
{
    const emlio_cached_dataset *dataset = context;
    if (event->kind == EMLIO_EVENT_WARNING)
        EMLIO_DATASET_LOG(dataset, event->kind, "%s", event->text);
    return !atomic_load(&dataset->node->stopping);
}

/* A listing that is made to catch up takes the other's date. Otherwise the daemons would keep each
 * other listing for as long as the files keep changing. */
static void compare_listings(maintenance *m, const json_t *status)
{
    emlio_cached_dataset *dataset = m->dataset;
    const char *digest = emlio_text_at(status, "listing");
    int64_t date = json_integer_value(json_object_get(status, "synced"));
    pthread_mutex_lock(&dataset->lock);
    if (*digest && dataset->listing && date > dataset->sync_date) {
        if (strtoull(digest, NULL, 16) == dataset->listing->digest)
            dataset->sync_date = date;
        else
            m->catch_up_to = date;
    }
    pthread_mutex_unlock(&dataset->lock);
}

static void ask_peer(maintenance *m, emlio_peer_table *peers, size_t member)
{
    if (member == emlio_peer_table_self(peers) || !emlio_peer_table_may_try(peers, member))
        return;
    json_t *status;
    emlio_peer_call call = {peers, member, .watch = &(emlio_watch){until_stopping, m->dataset}};
    if (emlio_peer_call_json(&call, EMLIO_OP_STATUS, &status, NULL) != EMLIO_OK)
        return;
    emlio_error failure;
    emlio_status rc =
        emlio_policies_adopt(m->dataset, json_object_get(status, "policies"), false, &failure);
    if (rc != EMLIO_OK && !m->warned_of_rules)
        emlio_watch_log(call.watch, EMLIO_EVENT_WARNING, "%s: %s",
                        emlio_peer_table_members(peers).items[member], failure.message);
    m->warned_of_rules |= rc != EMLIO_OK;
    compare_listings(m, status);
    json_decref(status);
}

static void gossip(maintenance *m, bool with_all)
{
    emlio_peer_table *peers = emlio_cached_dataset_peers(m->dataset);
    size_t count = emlio_peer_table_members(peers).count;
    for (size_t i = 0; i < (with_all ? count : EMLIO_MIN(count, 1)); i++) {
        m->next_peer += !with_all && m->next_peer % count == emlio_peer_table_self(peers);
        ask_peer(m, peers, m->next_peer++ % count);
    }
    emlio_peer_table_release(peers);
}

static void tick(maintenance *m, bool first)
{
    emlio_cached_dataset *dataset = m->dataset;
    emlio_cache_partition *partition = dataset->cache.partition;
    const char *peers = dataset->node->setup.cache.peers;
    int64_t now = emlio_now();
    for (int i = 0; i < EMLIO_CALL_CLASSES; i++)
        emlio_thread_pool_grow_if_blocked(dataset->node->pools[i]);
    /* While the name cannot be looked up, the members stay as they were. */
    if (peers && emlio_peers_is_dns_name(peers) && now >= m->members_at) {
        m->members_at = now + MEMBERS_PERIOD;
        emlio_membership_refresh(dataset, NULL);
    }
    gossip(m, first);
    if (now >= m->disk_check_at) {
        m->disk_check_at = now + DISK_CHECK_PERIOD;
        emlio_block_cache_check_disk(partition);
    }
    if (emlio_block_cache_expire(partition, false))
        emlio_cached_dataset_notify(dataset);
    m->tick_at = emlio_now() + TICK;
}

/* A listing may take minutes, and the ticks go on meanwhile. */
static bool while_listing(void *context, const emlio_event *event)
{
    maintenance *m = context;
    if (emlio_now() >= m->tick_at)
        tick(m, false);
    return until_stopping(m->dataset, event);
}

static void list_if_due(maintenance *m)
{
    emlio_cached_dataset *dataset = m->dataset;
    int64_t interval = dataset->node->setup.cache.sync_interval, date = m->catch_up_to,
            now = emlio_now();
    m->catch_up_to = 0;
    pthread_mutex_lock(&dataset->lock);
    bool due = !dataset->listing || (interval > 0 && now - dataset->listed_at >= interval);
    bool behind = date > dataset->sync_date;
    pthread_mutex_unlock(&dataset->lock);
    if ((!due && !behind) || now < m->may_list_at)
        return;
    emlio_error failure;
    emlio_watch watch = {while_listing, m};
    if (emlio_listing_sync(dataset, due ? 0 : date, &watch, &failure) == EMLIO_OK)
        return;
    m->may_list_at = emlio_now() + EMLIO_LISTING_RETRY_PERIOD;
    pthread_mutex_lock(&dataset->lock);
    dataset->unlisted = failure;
    bool listed = dataset->listing != NULL;
    pthread_mutex_unlock(&dataset->lock);
    if (listed && failure.status != EMLIO_ECANCELED)
        EMLIO_DATASET_LOG(dataset, EMLIO_EVENT_WARNING, "the listing stays as it was: %s",
                          failure.message);
}

void *emlio_maintenance_run(void *dataset)
{
    maintenance m = {.dataset = dataset, .tick_at = emlio_now() + TICK};
    for (bool first = true;; first = false) {
        list_if_due(&m);
        tick(&m, first);
        list_if_due(&m);
        pthread_mutex_lock(&m.dataset->lock);
        uint64_t generation = m.dataset->generation;
        pthread_mutex_unlock(&m.dataset->lock);
        if (!emlio_cached_dataset_wait(dataset, generation, emlio_now() + TICK))
            return NULL;
    }
}
