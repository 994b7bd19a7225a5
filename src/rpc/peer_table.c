#include "rpc/peer_table.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/jansson_io.h"
#include "base/watch.h"

/* A daemon that refuses connections costs nothing to try again. A silent one costs a reader its
 * whole wait, so it is left alone for longer each time. */
#define SHORT_REST (20 * EMLIO_MS)
#define LONGEST_REST (60 * EMLIO_SECOND)
enum {
    MOST_IDLE = 32
};

typedef struct contact {
    emlio_address address;
    uint64_t seed;
    atomic_int_fast64_t rests_until; /* 0 while it answers */
    atomic_int_fast64_t rest;

    int64_t failed_at; /* these are under the lock */
    emlio_status failed_with;
    emlio_sync_conn *idle[MOST_IDLE];
    size_t idle_count;
} contact;

struct emlio_peer_table {
    atomic_uint references;
    emlio_strvec members;
    size_t self;
    char *dataset;
    emlio_credentials *credentials;
    emlio_watch log;
    pthread_mutex_t lock;
    contact contacts[];
};

emlio_status emlio_peer_table_new(const emlio_peer_table_setup *setup, emlio_peer_table **out,
                                  emlio_error *err)
{
    emlio_names members = setup->members;
    emlio_peer_table *roster = calloc(1, sizeof *roster + members.count * sizeof(contact));
    if (!roster)
        return emlio_fail_memory(err);
    *roster = (emlio_peer_table){1, .self = setup->self, .dataset = strdup(setup->dataset),
                                 .credentials = emlio_credentials_retain(setup->credentials),
                                 .log = setup->log};
    pthread_mutex_init(&roster->lock, NULL);
    bool copied = roster->dataset && emlio_strvec_add_all(&roster->members, members);
    emlio_status rc = copied ? EMLIO_OK : emlio_fail_memory(err);
    for (size_t i = 0; i < members.count && rc == EMLIO_OK; i++) {
        const char *alias = setup->addresses ? setup->addresses[i] : NULL;
        roster->contacts[i].seed = emlio_member_seed(members.items[i]);
        rc = emlio_address_parse(emlio_span_of(alias ? alias : members.items[i]),
                                 &roster->contacts[i].address, err);
    }
    if (rc != EMLIO_OK) {
        emlio_peer_table_release(roster);
        return rc;
    }
    *out = roster;
    return EMLIO_OK;
}

emlio_peer_table *emlio_peer_table_retain(emlio_peer_table *roster)
{
    atomic_fetch_add(&roster->references, 1);
    return roster;
}

static void hang_up(contact *c)
{
    while (c->idle_count > 0)
        emlio_sync_close(c->idle[--c->idle_count]);
}

void emlio_peer_table_release(emlio_peer_table *roster)
{
    if (!roster || atomic_fetch_sub(&roster->references, 1) > 1)
        return;
    for (size_t i = 0; i < roster->members.count; i++)
        hang_up(&roster->contacts[i]);
    pthread_mutex_destroy(&roster->lock);
    emlio_strvec_free(&roster->members);
    free(roster->dataset);
    emlio_credentials_release(roster->credentials);
    free(roster);
}

emlio_names emlio_peer_table_members(const emlio_peer_table *roster)
{
    return emlio_strvec_view(&roster->members);
}

size_t emlio_peer_table_self(const emlio_peer_table *roster)
{
    return roster->self;
}

static uint64_t score_of(const emlio_peer_table *roster, size_t member, uint16_t slot)
{
    return emlio_member_score(roster->contacts[member].seed, slot);
}

size_t emlio_peer_table_rank(const emlio_peer_table *roster, uint16_t slot)
{
    if (roster->self == EMLIO_NO_MEMBER)
        return roster->members.count > 0 ? EMLIO_NO_MEMBER : 0;
    uint64_t own = score_of(roster, roster->self, slot);
    size_t rank = 0;
    for (size_t i = 0; i < roster->members.count; i++)
        rank += score_of(roster, i, slot) > own;
    return rank;
}

bool emlio_peer_table_may_try(emlio_peer_table *roster, size_t member)
{
    contact *c = &roster->contacts[member];
    int_fast64_t until = atomic_load(&c->rests_until), now = until ? emlio_now() : 0;
    return now >= until &&
           (until == 0 || atomic_load(&c->rest) == SHORT_REST ||
            atomic_compare_exchange_strong(&c->rests_until, &until, now + EMLIO_CALL_TIMEOUT));
}

size_t emlio_peer_table_next(emlio_peer_table *roster, uint16_t slot, uint64_t *ceiling,
                             bool insist)
{
    for (;;) {
        size_t best = EMLIO_NO_MEMBER;
        uint64_t highest = 0;
        for (size_t i = 0; i < roster->members.count; i++) {
            uint64_t score = score_of(roster, i, slot);
            if (score <= *ceiling && score > highest) {
                highest = score;
                best = i;
            }
        }
        *ceiling = highest > 0 ? highest - 1 : 0;
        if (best == EMLIO_NO_MEMBER || insist || emlio_peer_table_may_try(roster, best))
            return best;
    }
}

static emlio_sync_conn *take_idle(emlio_peer_table *roster, contact *c)
{
    for (;;) {
        pthread_mutex_lock(&roster->lock);
        emlio_sync_conn *line = c->idle_count > 0 ? c->idle[--c->idle_count] : NULL;
        pthread_mutex_unlock(&roster->lock);
        if (!line || emlio_sync_is_up(line))
            return line;
        emlio_sync_close(line);
    }
}

static emlio_status lose(emlio_peer_call *d, const emlio_error *failure, emlio_error *err)
{
    emlio_peer_table *roster = d->roster;
    const char *name = roster->members.items[d->member];
    d->lost = failure->status != EMLIO_ECANCELED && failure->status != EMLIO_ENOMEM;
    emlio_error_set(err, failure->status, "%s: %s", name, failure->message);
    if (!d->lost)
        return failure->status;
    contact *c = &roster->contacts[d->member];
    int64_t now = emlio_now();
    pthread_mutex_lock(&roster->lock);
    int64_t until = atomic_load(&c->rests_until), rest = until ? atomic_load(&c->rest) : 0;
    bool news = until == 0 || failure->status != c->failed_with;
    /* Calls that were under way together count as one. */
    if (now - d->began < EMLIO_SECOND)
        rest = SHORT_REST;
    else if (d->began > c->failed_at)
        rest = EMLIO_CLAMP(2 * rest, EMLIO_SECOND, LONGEST_REST);
    c->failed_at = now;
    c->failed_with = failure->status;
    atomic_store(&c->rest, rest);
    atomic_store(&c->rests_until, now + rest);
    hang_up(c);
    pthread_mutex_unlock(&roster->lock);
    if (news)
        emlio_watch_log(&roster->log, EMLIO_EVENT_WARNING, "%s: %s is passed over: %s",
                        roster->dataset, name, failure->message);
    return failure->status;
}

static emlio_status dial(emlio_peer_call *d, contact *c, emlio_error *err)
{
    emlio_peer_table *roster = d->roster;
    emlio_status rc =
        emlio_sync_open(&c->address, roster->dataset, roster->credentials, d->watch, &d->line, err);
    if (rc == EMLIO_OK && atomic_exchange(&c->rests_until, 0) != 0)
        emlio_watch_log(&roster->log, EMLIO_EVENT_INFO, "%s: %s answers", roster->dataset,
                        roster->members.items[d->member]);
    return rc;
}

emlio_status emlio_peer_call_send(emlio_peer_call *d, const emlio_bytes *call, emlio_error *err)
{
    emlio_peer_table *roster = d->roster;
    contact *c = &roster->contacts[d->member];
    emlio_error failure;
    d->began = emlio_now();
    d->heard = d->lost = false;
    d->line = take_idle(roster, c);
    emlio_status rc = d->line ? EMLIO_OK : dial(d, c, &failure);
    if (rc == EMLIO_OK)
        rc = emlio_sync_send(d->line, call, d->watch, &failure);
    return rc == EMLIO_OK ? rc : lose(d, &failure, err);
}

emlio_status emlio_peer_call_receive(emlio_peer_call *d, emlio_error *err)
{
    emlio_peer_table *roster = d->roster;
    const char *name = roster->members.items[d->member];
    emlio_error failure;
    d->began = emlio_now();
    if (emlio_sync_receive(d->line, d->watch, &d->result, &failure) != EMLIO_OK)
        return lose(d, &failure, err);
    d->heard = true;
    emlio_status rc = emlio_read_answer(&d->result, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "%s", name);
    return rc;
}

void emlio_peer_call_end(emlio_peer_call *d)
{
    if (d->line && d->heard && atomic_load(&d->roster->contacts[d->member].rests_until) == 0) {
        contact *c = &d->roster->contacts[d->member];
        emlio_sync_trim(d->line);
        pthread_mutex_lock(&d->roster->lock);
        if (c->idle_count < MOST_IDLE) {
            c->idle[c->idle_count++] = d->line;
            d->line = NULL;
        }
        pthread_mutex_unlock(&d->roster->lock);
    }
    emlio_sync_close(d->line);
    d->line = NULL;
}

emlio_status emlio_peer_call_run(emlio_peer_call *d, emlio_op op, emlio_span argument,
                                 emlio_error *err)
{
    emlio_bytes call = {0};
    emlio_write_call(&call, op, argument);
    emlio_status rc = emlio_peer_call_send(d, &call, err);
    emlio_bytes_free(&call);
    return rc == EMLIO_OK ? emlio_peer_call_receive(d, err) : rc;
}

emlio_status emlio_peer_call_json(emlio_peer_call *d, emlio_op op, json_t **result,
                                  emlio_error *err)
{
    emlio_status rc = emlio_peer_call_run(d, op, emlio_span_of(""), err);
    *result = NULL;
    bool malformed =
        rc == EMLIO_OK && (rc = emlio_json_load(d->result, result, err)) == EMLIO_EINVAL;
    emlio_peer_call_end(d);
    return malformed ? emlio_fail(err, EMLIO_ESOURCE, "%s: its answer is malformed",
                                  d->roster->members.items[d->member])
                     : rc;
}
