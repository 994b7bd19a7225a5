/* A share's listing and members, and what they and its rules mean for an extent. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/thread.h"
#include "base/watch.h"
#include "cluster/membership.h"
#include "cluster/state.h"

emlio_cache_key emlio_cached_dataset_key(const emlio_cached_dataset *share,
                                         const emlio_listed_file *file, uint64_t extent)
{
    uint64_t seed = emlio_hash_number(share->family, file->stat.stamp);
    size_t length = strlen(file->path);
    return (emlio_cache_key){emlio_hash_bytes(seed, file->path, length),
                             emlio_hash_bytes(~seed, file->path, length) << 32 | extent};
}

static emlio_retention judge(void *context, emlio_cache_key key)
{
    emlio_cached_dataset *share = context;
    pthread_mutex_lock(&share->lock);
    const emlio_listed_file *file = emlio_hashmap_get(&share->files, key.space).pointer;
    /* Only rules for the whole dataset cover a file whose name is no longer known. */
    emlio_file_policy ruling = emlio_policy_set_lookup(&share->rules, file ? file->name : "");
    emlio_retention terms = {.stale = !file,
                             .freed_at = ruling.times[EMLIO_RULE_FREE],
                             .ttl = ruling.values[EMLIO_RULE_TTL]};
    terms.kept =
        file && emlio_file_policy_pins(&ruling) &&
        emlio_peer_table_rank(share->roster, emlio_block_slot(file->name, (uint32_t)key.number)) <
            emlio_file_policy_copies(&ruling);
    pthread_mutex_unlock(&share->lock);
    return terms;
}

void emlio_cached_dataset_notify(emlio_cached_dataset *share)
{
    pthread_mutex_lock(&share->lock);
    bool listed = share->inventory != NULL;
    pthread_mutex_unlock(&share->lock);
    if (listed && share->ward)
        emlio_block_cache_expire(share->ward, true);
    pthread_mutex_lock(&share->lock);
    share->generation++;
    pthread_cond_broadcast(&share->changed);
    pthread_mutex_unlock(&share->lock);
}

bool emlio_cached_dataset_wait(emlio_cached_dataset *share, uint64_t generation, int64_t deadline)
{
    pthread_mutex_lock(&share->lock);
    while (!atomic_load(&share->commons->stopping) && share->generation == generation &&
           emlio_cond_wait_until(&share->changed, &share->lock, deadline))
        continue;
    pthread_mutex_unlock(&share->lock);
    return !atomic_load(&share->commons->stopping);
}

static bool until_stopped(void *context, const emlio_event *event)
{
    const emlio_cached_dataset *share = context;
    if (event->kind == EMLIO_EVENT_WARNING)
        emlio_watch_log(&share->commons->log, event->kind, "%s: %s", share->name, event->text);
    return !atomic_load(&share->commons->stopping);
}

emlio_watch emlio_cached_dataset_watch(emlio_cached_dataset *share)
{
    return (emlio_watch){until_stopped, share};
}

static bool index_files(const emlio_cached_dataset *share, const emlio_file_list *inventory,
                        emlio_hashmap *files)
{
    for (emlio_listed_file *file = inventory->files; file < inventory->files + inventory->count;
         file++)
        if (emlio_block_count(file) > 0 &&
            !emlio_hashmap_put(files, emlio_cached_dataset_key(share, file, 0).space,
                               emlio_hashmap_pointer(file)))
            return false;
    return true;
}

static void announce(const emlio_cached_dataset *share, const emlio_file_list *inventory,
                     bool again)
{
    uint64_t files = 0, bytes = 0;
    for (size_t i = 0; i < inventory->count; i++) {
        if (inventory->files[i].withheld)
            continue;
        files += inventory->files[i].stat.kind == EMLIO_ENTRY_FILE;
        bytes += inventory->files[i].stat.size;
    }
    emlio_watch_log(&share->commons->log, EMLIO_EVENT_INFO,
                    "%s: %s%" PRIu64 " bytes in %" PRIu64 " files", share->name,
                    again ? "the listing has changed: now " : "", bytes, files);
}

static void announce_withheld(const emlio_cached_dataset *share, const emlio_file_list *inventory)
{
    const emlio_listed_file *first = NULL;
    size_t count = 0;
    for (const emlio_listed_file *f = inventory->files; f < inventory->files + inventory->count;
         f++)
        if (f->withheld && count++ == 0)
            first = f;
    if (first)
        emlio_watch_log(
            &share->commons->log, EMLIO_EVENT_INFO,
            "%s: mounts do not see %zu entries that are no part of the dataset, such as "
            "%s; --all-files shows them",
            share->name, count, first->name);
}

/* Under `listing`. */
static emlio_status list(emlio_cached_dataset *share, int64_t date, const emlio_watch *watch,
                         emlio_error *err)
{
    int64_t began = emlio_now(), now = emlio_wall_microseconds();
    emlio_file_list *fresh, *old = share->inventory;
    emlio_status rc =
        emlio_file_list_scan(emlio_strvec_view(&share->sources), share->commons->front,
                             share->all_files, EMLIO_DAEMON_STORE_TIMEOUT, watch, &fresh, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_hashmap files = {0};
    bool news = !old || old->digest != fresh->digest;
    if (news && share->ward && !index_files(share, fresh, &files))
        rc = emlio_fail_memory(err);
    news &= rc == EMLIO_OK;
    if (news && share->ward)
        announce(share, fresh, old != NULL);
    if (news && share->commons->files)
        announce_withheld(share, fresh);

    pthread_mutex_lock(&share->lock);
    if (rc == EMLIO_OK) {
        share->listed_at = began;
        share->sync_date = EMLIO_MAX(share->sync_date + !date, date ? date : now);
    }
    if (news) {
        emlio_hashmap outdated = share->files;
        share->files = files;
        files = outdated;
        share->inventory = fresh;
    }
    pthread_mutex_unlock(&share->lock);
    emlio_hashmap_free(&files);
    emlio_file_list_release(news ? old : fresh);
    if (news)
        emlio_cached_dataset_notify(share);
    return rc;
}

static emlio_status list_unless_since(emlio_cached_dataset *share, int64_t since, int64_t date,
                                      const emlio_watch *watch, emlio_error *err)
{
    while (pthread_mutex_trylock(&share->listing) != 0) {
        nanosleep(&(struct timespec){.tv_nsec = 10 * EMLIO_MS}, NULL);
        if (emlio_watch_waiting(watch, err) != EMLIO_OK)
            return EMLIO_ECANCELED;
    }
    emlio_status rc = share->listed_at > since ? EMLIO_OK : list(share, date, watch, err);
    pthread_mutex_unlock(&share->listing);
    return rc;
}

emlio_status emlio_cached_dataset_sync(emlio_cached_dataset *share, int64_t date,
                                       const emlio_watch *watch, emlio_error *err)
{
    return list_unless_since(share, emlio_now(), date, watch, err);
}

emlio_status emlio_cached_dataset_listing(emlio_cached_dataset *share, const emlio_watch *watch,
                                          emlio_file_list **inventory, emlio_error *err)
{
    for (;;) {
        pthread_mutex_lock(&share->lock);
        *inventory = emlio_file_list_retain(share->inventory);
        pthread_mutex_unlock(&share->lock);
        emlio_status rc = *inventory ? EMLIO_OK : list_unless_since(share, 0, 0, watch, err);
        if (*inventory || rc != EMLIO_OK)
            return rc;
    }
}

uint64_t emlio_cached_dataset_digest(emlio_cached_dataset *share)
{
    pthread_mutex_lock(&share->lock);
    uint64_t digest = share->inventory ? share->inventory->digest : 0;
    pthread_mutex_unlock(&share->lock);
    return digest;
}

emlio_status emlio_cached_dataset_readiness(emlio_cached_dataset *share, emlio_error *err)
{
    pthread_mutex_lock(&share->lock);
    emlio_status rc = share->inventory                     ? EMLIO_OK
                      : share->unlisted.status == EMLIO_OK ? EMLIO_END
                                                           : emlio_fail_as(err, &share->unlisted);
    pthread_mutex_unlock(&share->lock);
    return rc;
}

void emlio_cached_dataset_offer_all_files(emlio_cached_dataset *share)
{
    share->all_files = true;
}

bool emlio_cached_dataset_caches(const emlio_cached_dataset *share)
{
    return share->ward != NULL;
}

emlio_peer_table *emlio_cached_dataset_peers(emlio_cached_dataset *share)
{
    pthread_mutex_lock(&share->lock);
    emlio_peer_table *roster = emlio_peer_table_retain(share->roster);
    pthread_mutex_unlock(&share->lock);
    return roster;
}

static bool same_names(emlio_names a, emlio_names b)
{
    for (size_t i = 0; i < a.count && a.count == b.count; i++)
        if (strcmp(a.items[i], b.items[i]) != 0)
            return false;
    return a.count == b.count;
}

static emlio_status enrol(emlio_cached_dataset *share, emlio_names members, size_t self,
                          emlio_error *err)
{
    emlio_peer_table *old = share->roster, *fresh;
    if (old && same_names(emlio_peer_table_members(old), members) &&
        emlio_peer_table_self(old) == self)
        return EMLIO_OK;
    const emlio_watch *log = &share->commons->log;
    emlio_peer_table_setup setup = {members, NULL, self, share->name, share->credentials, *log};
    emlio_status rc = emlio_peer_table_new(&setup, &fresh, err);
    if (rc != EMLIO_OK)
        return rc;
    char names[512];
    emlio_names_summary(members, names, sizeof names);
    if (members.count > 0)
        emlio_watch_log(log, self == EMLIO_NO_MEMBER ? EMLIO_EVENT_WARNING : EMLIO_EVENT_INFO,
                        "%s: the cluster is %s%s", share->name, names,
                        self == EMLIO_NO_MEMBER ? ", without this daemon" : "");
    pthread_mutex_lock(&share->lock);
    share->roster = fresh;
    pthread_mutex_unlock(&share->lock);
    emlio_peer_table_release(old);
    emlio_cached_dataset_notify(share);
    return EMLIO_OK;
}

emlio_status emlio_cached_dataset_refresh_members(emlio_cached_dataset *share, emlio_error *err)
{
    const emlio_cache_node *commons = share->commons;
    emlio_strvec members = {0};
    size_t self;
    emlio_status rc =
        emlio_membership_find(commons->peers, commons->listener, &members, &self, err);
    if (rc == EMLIO_OK)
        rc = enrol(share, emlio_strvec_view(&members), self, err);
    emlio_strvec_free(&members);
    return rc;
}

/* A name may come to exist only once its daemons are running. */
static emlio_status muster_first(emlio_cached_dataset *share, emlio_error *err)
{
    emlio_error failure;
    emlio_status rc = emlio_cached_dataset_refresh_members(share, &failure);
    if (rc == EMLIO_ESOURCE)
        emlio_watch_log(&share->commons->log, EMLIO_EVENT_WARNING, "%s: %s; alone until it can",
                        share->name, failure.message);
    return rc == EMLIO_OK || rc == EMLIO_ESOURCE ? EMLIO_OK : emlio_fail_as(err, &failure);
}

emlio_status emlio_cached_dataset_new(emlio_cache_node *commons, const emlio_export *export,
                                      emlio_credentials *credentials, emlio_cached_dataset **out,
                                      emlio_error *err)
{
    emlio_cached_dataset *share = calloc(1, sizeof *share);
    if (!share)
        return emlio_fail_memory(err);
    share->commons = commons;
    share->name = strdup(export->name);
    share->credentials = emlio_credentials_retain(credentials);
    share->family = emlio_hash_bytes(EMLIO_BLOCK_SIZE, export->name, strlen(export->name));
    pthread_mutex_init(&share->listing, NULL);
    pthread_mutex_init(&share->ruling, NULL);
    pthread_mutex_init(&share->lock, NULL);
    emlio_cond_init(&share->changed);
    bool copied =
        share->name && emlio_strvec_add_all(&share->sources, emlio_names_of(export->sources));
    emlio_status rc =
        copied ? enrol(share, (emlio_names){0}, EMLIO_NO_MEMBER, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK && commons->peers)
        rc = muster_first(share, err);
    if (rc == EMLIO_OK && commons->hoard)
        rc = emlio_policies_load(share, err);
    if (rc == EMLIO_OK && commons->hoard)
        rc = emlio_block_cache_add_partition(commons->hoard, share->family, judge, share,
                                             &share->ward, err);
    if (rc != EMLIO_OK) {
        emlio_cached_dataset_free(share);
        return rc;
    }
    *out = share;
    return EMLIO_OK;
}

void emlio_cached_dataset_free(emlio_cached_dataset *share)
{
    emlio_policy_set_free(&share->rules);
    emlio_peer_table_release(share->roster);
    emlio_hashmap_free(&share->files);
    emlio_file_list_release(share->inventory);
    pthread_cond_destroy(&share->changed);
    pthread_mutex_destroy(&share->lock);
    pthread_mutex_destroy(&share->ruling);
    pthread_mutex_destroy(&share->listing);
    emlio_strvec_free(&share->sources);
    free(share->policy_file);
    emlio_credentials_release(share->credentials);
    free(share->name);
    free(share);
}
