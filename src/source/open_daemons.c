#include "source/open_daemons.h"

#include "base/text.h"
#include "base/thread.h"
#include "base/watch.h"
#include "source/daemon_client.h"
#include "source/router.h"
#include "source/stall_timer.h"

/* How long a partial opening waits for a silent daemon, once another has answered. */
#define STRAGGLER_TIMEOUT (2 * EMLIO_SECOND)

typedef struct listed_daemon {
    emlio_stall_timer timer;
    emlio_source_opening opening;
} listed_daemon;

typedef struct daemon_set {
    const emlio_urls *urls;
    const emlio_source_settings *settings;
    const emlio_watch *watch;
    emlio_credentials *credentials;
    size_t count; /* that the URL lists */
    listed_daemon *daemons;
    const emlio_manifest **manifests; /* NULL for each that has not answered */
    emlio_source **members;           /* those, and then the rest of their cluster */
    size_t started;
} daemon_set;

/* Whether a partial opening goes on without this daemon. */
static bool is_absent(const listed_daemon *listed)
{
    return listed->opening.down || emlio_now() - listed->timer.since >= STRAGGLER_TIMEOUT;
}

static emlio_status check_on(daemon_set *set, size_t i, bool optional, emlio_error *err)
{
    listed_daemon *listed = &set->daemons[i];
    const emlio_error *failure = &listed->opening.failure;
    if (listed->opening.permanent && !(optional && failure->status == EMLIO_ESOURCE))
        return emlio_fail(err, failure->status, "%s: %s", set->members[i]->name, failure->message);
    return emlio_stall_timer_check(&listed->timer, set->members[i], set->watch, err);
}

/* True if any has answered. */
static bool poll_all(daemon_set *set)
{
    bool any = false;
    for (size_t i = 0; i < set->count; i++) {
        if (!set->manifests[i] &&
            emlio_source_wait_open(set->members[i], 0, &set->daemons[i].opening))
            set->manifests[i] = set->members[i]->manifest;
        any |= set->manifests[i] != NULL;
    }
    return any;
}

static bool any_may_answer(const daemon_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->manifests[i] || !set->daemons[i].opening.permanent)
            return true;
    return false;
}

/* The daemon's place among the members that a manifest lists, or -1. */
static ptrdiff_t place_of(const emlio_manifest *manifest, const emlio_url *url)
{
    char address[EMLIO_ADDRESS_TEXT];
    emlio_address_format(&url->address, address);
    return emlio_names_find(emlio_strvec_view(&manifest->members), address);
}

static bool is_same_cluster(const emlio_manifest *a, const emlio_manifest *b)
{
    const char *name = emlio_manifest_member(b);
    return a->members.count > 0 && b->members.count > 0 &&
           (a->snapshot == b->snapshot ||
            (name && emlio_names_find(emlio_strvec_view(&a->members), name) >= 0));
}

/* A manifest, if all that have come are from one cluster. */
static const emlio_manifest *of_cluster(const daemon_set *set)
{
    const emlio_manifest *first = NULL;
    for (size_t i = 0; i < set->count; i++) {
        first = first ? first : set->manifests[i];
        if (set->manifests[i] && !is_same_cluster(first, set->manifests[i]))
            return NULL;
    }
    return first;
}

static emlio_status await_manifests(daemon_set *set, emlio_error *err)
{
    for (;;) {
        bool some = poll_all(set), partial = set->settings->partial && any_may_answer(set);
        size_t awaited = set->count;
        uint64_t done = 0, total = 0;
        const emlio_manifest *cluster = of_cluster(set);
        for (size_t i = set->count; i-- > 0;) {
            const listed_daemon *listed = &set->daemons[i];
            if (set->manifests[i] || (cluster && place_of(cluster, &set->urls->items[i]) >= 0))
                continue;
            bool refused =
                listed->opening.permanent && listed->opening.failure.status != EMLIO_ESOURCE;
            if (partial && some && !refused && is_absent(listed))
                continue;
            emlio_status rc = check_on(set, i, partial, err);
            if (rc != EMLIO_OK)
                return rc;
            if (awaited == set->count || !listed->opening.down)
                awaited = i;
            done += listed->opening.done;
            total += listed->opening.total;
        }
        if (awaited == set->count)
            return EMLIO_OK;
        if (total > 0 && emlio_watch_progress(set->watch, "the daemon is indexing", done, total,
                                              err) != EMLIO_OK)
            return EMLIO_ECANCELED;
        emlio_source_wait_open(set->members[awaited], EMLIO_WATCH_PERIOD,
                               &set->daemons[awaited].opening);
    }
}

/* It also notes who is absent and why, and every dataset that any of the others offers. */
static emlio_status map_union(const daemon_set *set, emlio_shard_map *map, emlio_error *err)
{
    emlio_status rc = emlio_shard_map_unite(map, set->urls->text, set->manifests, set->count, err);
    emlio_manifest *to = &map->manifest;
    for (size_t i = 0; i < set->count && rc == EMLIO_OK; i++) {
        const emlio_manifest *theirs = set->manifests[i];
        const emlio_source_opening *opening = &set->daemons[i].opening;
        const char *why = opening->down ? opening->failure.message : "it does not answer";
        bool noted =
            theirs ? emlio_strvec_add_all(&to->datasets, emlio_strvec_view(&theirs->datasets))
                   : emlio_strvec_take(&to->absent,
                                       emlio_text_format("%s: %s", set->members[i]->name, why));
        rc = noted ? EMLIO_OK : emlio_fail_memory(err);
    }
    emlio_strvec_sort_unique(&to->datasets);
    return rc;
}

static emlio_status start_client(daemon_set *set, const emlio_url *url, unsigned receivers,
                                 emlio_error *err)
{
    emlio_status rc = emlio_daemon_client_start(url, set->credentials, set->settings->timeout,
                                                receivers, &set->members[set->started], err);
    set->started += rc == EMLIO_OK;
    return rc;
}

static bool is_listed(const daemon_set *set, const emlio_manifest *cluster, size_t member)
{
    for (size_t i = 0; i < set->count; i++) {
        const char *name = set->manifests[i] ? emlio_manifest_member(set->manifests[i]) : NULL;
        if (place_of(cluster, &set->urls->items[i]) == (ptrdiff_t)member ||
            (name && strcmp(name, cluster->members.items[member]) == 0))
            return true;
    }
    return false;
}

/* Any daemon of a cluster can serve every sample, so one manifest is enough to begin. The others
 * are connected to because asking each sample's owner saves a hop. */
static emlio_status map_cluster(daemon_set *set, const emlio_manifest *cluster,
                                emlio_shard_map *map, emlio_error *err)
{
    emlio_source **all =
        reallocarray(set->members, set->count + cluster->members.count, sizeof(emlio_source *));
    if (!all)
        return emlio_fail_memory(err);
    set->members = all;
    for (size_t i = 0; i < cluster->members.count; i++) {
        if (is_listed(set, cluster, i))
            continue;
        emlio_url url = set->urls->items[0];
        emlio_status rc = emlio_url_move(&url, cluster->members.items[i], err);
        if (rc == EMLIO_OK)
            rc = start_client(set, &url, 1, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    return emlio_shard_map_for_cluster(map, set->urls->text, cluster, set->started, err);
}

static emlio_status combine(daemon_set *set, emlio_source **source, emlio_error *err)
{
    const emlio_manifest *cluster = of_cluster(set);
    if (!cluster && set->count == 1) {
        *source = set->members[0];
        return EMLIO_OK;
    }
    emlio_shard_map map = {0};
    emlio_status rc = cluster ? map_cluster(set, cluster, &map, err) : map_union(set, &map, err);
    if (rc == EMLIO_OK)
        rc = emlio_router_new(set->urls->text, &map, set->members, source, err);
    emlio_shard_map_free(&map);
    return rc;
}

static emlio_status start_listed(daemon_set *set, emlio_error *err)
{
    if (!set->members || !set->manifests || !set->daemons)
        return emlio_fail_memory(err);
    const emlio_login *login = set->settings->logins;
    emlio_status rc = emlio_urls_credentials(set->urls, login->token, login->ca_file, set->watch,
                                             &set->credentials, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_credentials_allow_plaintext(set->credentials, login->plaintext);
    unsigned cpus = emlio_usable_cpus();
    unsigned receivers = (unsigned)emlio_div_up(EMLIO_MIN(cpus, EMLIO_MAX_RECEIVERS), set->count);
    for (size_t i = 0; i < set->count && rc == EMLIO_OK; i++) {
        set->daemons[i].timer = emlio_stall_timer_start(set->settings->timeout);
        rc = start_client(set, &set->urls->items[i], receivers, err);
    }
    return rc;
}

emlio_status emlio_daemons_open(const emlio_urls *urls, const emlio_source_settings *settings,
                                const emlio_watch *watch, emlio_source **source, emlio_error *err)
{
    daemon_set set = {.urls = urls,
                      .settings = settings,
                      .watch = watch,
                      .count = urls->count,
                      .daemons = calloc(urls->count, sizeof(listed_daemon)),
                      .manifests = calloc(urls->count, sizeof(emlio_manifest *)),
                      .members = calloc(urls->count, sizeof(emlio_source *))};
    emlio_status rc = start_listed(&set, err);
    if (rc == EMLIO_OK)
        rc = await_manifests(&set, err);
    if (rc == EMLIO_OK)
        rc = combine(&set, source, err);
    for (size_t i = 0; rc != EMLIO_OK && i < set.started; i++)
        emlio_source_free(set.members[i]);
    emlio_credentials_release(set.credentials);
    free(set.members);
    free(set.manifests);
    free(set.daemons);
    return rc;
}
