/* The thread that keeps a share up to date. Once a second it asks another daemon for its rules and
 * listing. Nothing is ever pushed, so a token that may only read cannot change a daemon's rules. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/watch.h"
#include "cluster/membership.h"
#include "cluster/state.h"
#include "store/outage_watch.h"

#define TICK EMLIO_SECOND
#define MUSTER_PERIOD (2 * EMLIO_SECOND)
#define AUDIT_PERIOD (30 * EMLIO_SECOND)
#define RETRY_PERIOD (10 * EMLIO_SECOND)
#define OLDEST_LISTING (60 * EMLIO_SECOND) /* that a new job is shown */

typedef struct steward {
    emlio_cached_dataset *share;
    emlio_watch watch;
    size_t turn;
    int64_t chores_at, muster_at, audit_at, may_list_at;
    int64_t catch_up_to; /* the date of a peer's listing that is newer and differs, or 0 */
    bool told_of_rules;
} steward;

bool emlio_cached_dataset_is_stale(emlio_cached_dataset *share)
{
    int64_t now = emlio_now();
    pthread_mutex_lock(&share->lock);
    bool stale = share->inventory && now - share->listed_at >= OLDEST_LISTING &&
                 (!share->found_down_at || now - share->found_down_at >= RETRY_PERIOD);
    pthread_mutex_unlock(&share->lock);
    return stale;
}

/* An origin that answers that the files are gone or forbidden is not down. */
emlio_status emlio_cached_dataset_refresh(emlio_cached_dataset *share, const emlio_watch *watch,
                                          emlio_error *err)
{
    if (!emlio_cached_dataset_is_stale(share))
        return EMLIO_OK;
    emlio_outage outage;
    emlio_outage_begin(&outage, watch);
    emlio_status rc = emlio_cached_dataset_sync(share, 0, &outage.watch, err);
    if (rc == EMLIO_OK || !emlio_outage_is_cause(&outage))
        return rc;
    pthread_mutex_lock(&share->lock);
    share->found_down_at = emlio_now();
    pthread_mutex_unlock(&share->lock);
    emlio_watch_log(&share->commons->log, EMLIO_EVENT_WARNING,
                    "%s: the origin is down, so new jobs get the listing as it was", share->name);
    return EMLIO_OK;
}

static void do_chores(steward *s, bool first);

/* A listing may take minutes, and the chores go on meanwhile. */
static bool while_listing(void *context, const emlio_event *event)
{
    steward *s = context;
    if (emlio_now() >= s->chores_at)
        do_chores(s, false);
    return s->watch.notify(s->watch.context, event);
}

static void sync_or_warn(steward *s, int64_t date)
{
    emlio_cached_dataset *share = s->share;
    emlio_error failure;
    if (emlio_now() < s->may_list_at ||
        emlio_cached_dataset_sync(share, date, &(emlio_watch){while_listing, s}, &failure) ==
            EMLIO_OK)
        return;
    s->may_list_at = emlio_now() + RETRY_PERIOD;
    pthread_mutex_lock(&share->lock);
    share->unlisted = failure;
    bool listed = share->inventory != NULL;
    pthread_mutex_unlock(&share->lock);
    if (listed && failure.status != EMLIO_ECANCELED)
        emlio_watch_log(&s->watch, EMLIO_EVENT_WARNING, "the listing stays as it was: %s",
                        failure.message);
}

/* A listing that is made to catch up takes the other's date. Otherwise the daemons would keep each
 * other listing for as long as the files keep changing. */
static void compare_listings(steward *s, const json_t *status)
{
    emlio_cached_dataset *share = s->share;
    const char *digest = json_string_value(json_object_get(status, "listing"));
    int64_t date = json_integer_value(json_object_get(status, "synced"));
    pthread_mutex_lock(&share->lock);
    bool behind = digest && share->inventory && date > share->sync_date;
    bool same = behind && strtoull(digest, NULL, 16) == share->inventory->digest;
    if (same)
        share->sync_date = date;
    pthread_mutex_unlock(&share->lock);
    if (behind && !same)
        s->catch_up_to = date;
}

static void consult(steward *s, emlio_peer_table *roster, size_t member)
{
    json_t *status;
    emlio_error failure;
    if (member == emlio_peer_table_self(roster) || !emlio_peer_table_may_try(roster, member) ||
        emlio_peer_call_json(&(emlio_peer_call){roster, member, .watch = &s->watch},
                             EMLIO_OP_STATUS, &status, NULL) != EMLIO_OK)
        return;
    if (emlio_policies_adopt(s->share, json_object_get(status, "policies"), false, &failure) !=
            EMLIO_OK &&
        !s->told_of_rules) {
        s->told_of_rules = true;
        emlio_watch_log(&s->watch, EMLIO_EVENT_WARNING, "%s: %s",
                        emlio_peer_table_members(roster).items[member], failure.message);
    }
    compare_listings(s, status);
    json_decref(status);
}

static void gossip(steward *s, bool with_all)
{
    emlio_peer_table *roster = emlio_cached_dataset_peers(s->share);
    size_t count = emlio_peer_table_members(roster).count;
    for (size_t i = 0; i < (with_all ? count : EMLIO_MIN(count, 1)); i++) {
        s->turn += !with_all && s->turn % count == emlio_peer_table_self(roster);
        consult(s, roster, s->turn++ % count);
    }
    emlio_peer_table_release(roster);
}

static void do_chores(steward *s, bool first)
{
    emlio_cached_dataset *share = s->share;
    const emlio_cache_node *commons = share->commons;
    int64_t now = emlio_now();
    for (int duty = 0; duty < EMLIO_CALL_CLASSES; duty++)
        emlio_thread_pool_grow_if_blocked(commons->crews[duty]);
    /* While the name cannot be looked up, the members stay as they were. */
    if (commons->peers && emlio_membership_is_dynamic(commons->peers) && now >= s->muster_at) {
        s->muster_at = now + MUSTER_PERIOD;
        emlio_cached_dataset_refresh_members(share, NULL);
    }
    gossip(s, first);
    if (now >= s->audit_at) {
        s->audit_at = now + AUDIT_PERIOD;
        emlio_block_cache_check_disk(share->ward);
    }
    emlio_block_cache_expire(share->ward, false);
    if (emlio_block_cache_lost_pinned(share->ward))
        emlio_cached_dataset_notify(share);
    s->chores_at = emlio_now() + TICK;
}

static void list_if_due(steward *s)
{
    emlio_cached_dataset *share = s->share;
    int64_t interval = share->commons->sync_interval, date = s->catch_up_to;
    s->catch_up_to = 0;
    pthread_mutex_lock(&share->lock);
    bool due = !share->inventory || (interval > 0 && emlio_now() - share->listed_at >= interval);
    bool behind = date > share->sync_date;
    pthread_mutex_unlock(&share->lock);
    if (due || behind)
        sync_or_warn(s, due ? 0 : date);
}

void *emlio_maintenance_run(void *argument)
{
    steward s = {argument, .watch = emlio_cached_dataset_watch(argument),
                 .chores_at = emlio_now() + TICK};
    for (bool first = true;; first = false) {
        list_if_due(&s);
        do_chores(&s, first);
        list_if_due(&s);
        pthread_mutex_lock(&s.share->lock);
        uint64_t generation = s.share->generation;
        pthread_mutex_unlock(&s.share->lock);
        if (!emlio_cached_dataset_wait(s.share, generation, emlio_now() + TICK))
            return NULL;
    }
}
