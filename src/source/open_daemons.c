#include "source/open_daemons.h"

#include <stdlib.h>

#include "base/text.h"
#include "base/thread.h"
#include "base/watch.h"
#include "source/cluster.h"
#include "source/remote.h"
#include "source/router.h"
#include "source/stall_timer.h"

/* How long a partial opening waits for a silent daemon, once another has answered. */
#define STRAGGLER_PATIENCE (2 * EMLIO_SECOND)
enum {
    LANES = 4 /* that the daemons share between them */
};

typedef struct candidate {
    emlio_stall_timer patience;
    emlio_remote_opening opening;
} candidate;

typedef struct muster {
    const emlio_urls *urls;
    const emlio_source_settings *settings;
    const emlio_watch *watch;
    size_t count;
    emlio_source **members;
    const emlio_manifest **manifests; /* NULL for each that has not answered */
    candidate *candidates;
    emlio_credentials *credentials;
} muster;

/* Whether a partial opening goes on without this daemon. */
static bool is_absent(const candidate *c)
{
    return c->opening.down || emlio_now() - c->patience.since >= STRAGGLER_PATIENCE;
}

static emlio_status check_on(muster *m, size_t i, bool excusable, emlio_error *err)
{
    candidate *c = &m->candidates[i];
    const emlio_error *failure = &c->opening.failure;
    if (c->opening.hopeless && !(excusable && failure->status == EMLIO_ESOURCE))
        return emlio_fail(err, failure->status, "%s: %s", m->members[i]->name, failure->message);
    return emlio_stall_timer_check(&c->patience, m->members[i], m->watch, err);
}

static size_t poll_all(muster *m)
{
    size_t answered = 0;
    for (size_t i = 0; i < m->count; i++) {
        if (!m->manifests[i] && emlio_remote_poll(m->members[i], 0, &m->candidates[i].opening))
            m->manifests[i] = m->members[i]->manifest;
        answered += m->manifests[i] != NULL;
    }
    return answered;
}

static bool any_hope(const muster *m)
{
    for (size_t i = 0; i < m->count; i++)
        if (m->manifests[i] || !m->candidates[i].opening.hopeless)
            return true;
    return false;
}

/* A manifest, if all that have come are from one cluster. */
static const emlio_manifest *of_cluster(const muster *m)
{
    const emlio_manifest *first = NULL;
    for (size_t i = 0; i < m->count; i++) {
        first = first ? first : m->manifests[i];
        if (m->manifests[i] && !emlio_cluster_is_same(first, m->manifests[i]))
            return NULL;
    }
    return first;
}

static emlio_status await_manifests(muster *m, emlio_error *err)
{
    for (;;) {
        bool some = poll_all(m) > 0, partial = m->settings->partial && any_hope(m);
        size_t awaited = m->count;
        uint64_t done = 0, total = 0;
        const emlio_manifest *shared = of_cluster(m);
        for (size_t i = m->count; i-- > 0;) {
            const candidate *c = &m->candidates[i];
            if (m->manifests[i] || (shared && emlio_cluster_lists(shared, &m->urls->items[i])))
                continue;
            bool refused = c->opening.hopeless && c->opening.failure.status != EMLIO_ESOURCE;
            if (partial && some && !refused && is_absent(c))
                continue;
            emlio_status rc = check_on(m, i, partial, err);
            if (rc != EMLIO_OK)
                return rc;
            if (awaited == m->count || !c->opening.down)
                awaited = i;
            done += c->opening.done;
            total += c->opening.total;
        }
        if (awaited == m->count)
            return EMLIO_OK;
        if (total > 0 &&
            emlio_watch_progress(m->watch, "the daemon is indexing", done, total, err) != EMLIO_OK)
            return EMLIO_ECANCELED;
        emlio_remote_poll(m->members[awaited], EMLIO_WATCH_PERIOD, &m->candidates[awaited].opening);
    }
}

static void gather_warnings(const muster *m, emlio_manifest *to)
{
    for (size_t i = 0; i < m->count; i++) {
        const emlio_strvec *theirs = m->manifests[i] ? &m->manifests[i]->warnings : NULL;
        for (size_t w = 0; theirs && w < theirs->count; w++)
            if (emlio_names_find(emlio_strvec_view(&to->warnings), theirs->items[w]) < 0)
                emlio_manifest_warn(to, "%s", theirs->items[w]);
    }
}

/* Who is absent and why, and every dataset that any of the others offers. */
static bool take_roll(const muster *m, emlio_manifest *to)
{
    bool noted = true;
    for (size_t i = 0; i < m->count && noted; i++) {
        const emlio_remote_opening *opening = &m->candidates[i].opening;
        const char *why = opening->down ? opening->failure.message : "it does not answer";
        noted =
            m->manifests[i]
                ? emlio_strvec_add_all(&to->datasets, emlio_strvec_view(&m->manifests[i]->datasets))
                : emlio_strvec_take(&to->absent,
                                    emlio_text_format("%s: %s", m->members[i]->name, why));
    }
    emlio_strvec_sort_unique(&to->datasets);
    return noted;
}

static emlio_status unite(const muster *m, const char *name, emlio_source **source,
                          emlio_error *err)
{
    emlio_shard_map map = {0};
    emlio_status rc = emlio_shard_map_unite(&map, name, m->manifests, m->count, err);
    if (rc == EMLIO_OK && !take_roll(m, &map.manifest))
        rc = emlio_fail_memory(err);
    if (rc == EMLIO_OK) {
        gather_warnings(m, &map.manifest);
        rc = emlio_router_new(name, &map, m->members, source, err);
    }
    emlio_shard_map_free(&map);
    return rc;
}

static emlio_status start_all(muster *m, const emlio_urls *urls, emlio_error *err)
{
    unsigned cpus = emlio_usable_cpus();
    unsigned lanes = (unsigned)emlio_div_up(EMLIO_MIN(cpus, LANES), m->count);
    const emlio_login *login = m->settings->logins;
    emlio_status rc =
        emlio_urls_credentials(urls, login->token, login->ca_file, m->watch, &m->credentials, err);
    if (rc == EMLIO_OK)
        emlio_credentials_allow_plaintext(m->credentials, login->plaintext);
    for (size_t i = 0; i < m->count && rc == EMLIO_OK; i++) {
        m->candidates[i].patience = emlio_stall_timer_start(m->settings->timeout);
        rc = emlio_remote_start(&urls->items[i], m->credentials, m->settings->timeout, lanes,
                                &m->members[i], err);
    }
    return rc;
}

emlio_status emlio_daemons_open(const emlio_urls *urls, const emlio_source_settings *settings,
                                const emlio_watch *watch, emlio_source **source, emlio_error *err)
{
    size_t count = urls->count;
    muster m = {urls,
                settings,
                watch,
                count,
                calloc(count, sizeof(emlio_source *)),
                calloc(count, sizeof(emlio_manifest *)),
                calloc(count, sizeof(candidate)),
                NULL};
    emlio_status rc = m.members && m.manifests && m.candidates ? start_all(&m, urls, err)
                                                               : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = await_manifests(&m, err);
    const emlio_manifest *shared = rc == EMLIO_OK ? of_cluster(&m) : NULL;
    if (shared)
        rc = emlio_cluster_open(urls, m.members, shared, m.credentials, settings->timeout, source,
                                err);
    else if (rc == EMLIO_OK && count == 1)
        *source = m.members[0];
    else if (rc == EMLIO_OK)
        rc = unite(&m, urls->text, source, err);
    for (size_t i = 0; rc != EMLIO_OK && m.members && i < count; i++)
        emlio_source_free(m.members[i]);
    emlio_credentials_release(m.credentials);
    free(m.members);
    free(m.manifests);
    free(m.candidates);
    return rc;
}
