#include "rpc/peer_table.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/backoff.h"
#include "base/jansson_io.h"
#include "base/watch.h"
#include "rpc/connection.h"

/* A daemon that refuses connections costs nothing to try again. A silent one costs a reader its
 * whole timeout, so it is left alone for longer each time. */
#define QUICK_RETRY (20 * EMLIO_MS)
#define MAX_BACKOFF (60 * EMLIO_SECOND)
/* A look-up loses five seconds at each name server that is down, and may still succeed. */
#define LOOKUP_TIMEOUT (12 * EMLIO_SECOND)
#define MAX_IDLE_BYTES (2 * EMLIO_BLOCK_SIZE) /* that an idle connection keeps for answers */
enum {
    MAX_IDLE = 32
};

typedef struct emlio_blocking_conn {
    emlio_conn conn;
    emlio_endpoint endpoint;
} blocking_conn;

typedef struct table_peer {
    emlio_address address;
    uint64_t seed;
    atomic_int_fast64_t retry_at; /* 0 while it answers */
    atomic_int_fast64_t pause;

    emlio_backoff backoff; /* these are under the lock */
    int64_t failed_at;
    emlio_status failed_with;
    blocking_conn *idle[MAX_IDLE];
    size_t idle_count;
} table_peer;

struct emlio_peer_table {
    atomic_uint references;
    emlio_strvec members;
    size_t self;
    emlio_conn_setup setup;
    emlio_watch log;
    pthread_mutex_t lock;
    table_peer peers[];
};

emlio_status emlio_peer_table_new(const emlio_peer_table_setup *setup, emlio_peer_table **out,
                                  emlio_error *err)
{
    emlio_names members = setup->members;
    emlio_peer_table *table = calloc(1, sizeof *table + members.count * sizeof(table_peer));
    if (!table)
        return emlio_fail_memory(err);
    *table = (emlio_peer_table){.references = 1,
                                .self = setup->self,
                                .setup.open = {.protocol = EMLIO_PROTOCOL, .calls = true},
                                .setup.credentials = emlio_credentials_retain(setup->credentials),
                                .log = setup->log,
                                .lock = PTHREAD_MUTEX_INITIALIZER};
    snprintf(table->setup.open.dataset, sizeof table->setup.open.dataset, "%s", setup->dataset);
    emlio_status rc =
        emlio_strvec_add_all(&table->members, members) ? EMLIO_OK : emlio_fail_memory(err);
    for (size_t i = 0; i < members.count && rc == EMLIO_OK; i++) {
        table_peer *peer = &table->peers[i];
        const char *alias = setup->addresses ? setup->addresses[i] : NULL;
        peer->seed = emlio_member_seed(members.items[i]);
        peer->backoff = (emlio_backoff){.min = EMLIO_SECOND, .max = MAX_BACKOFF};
        rc = emlio_address_parse(emlio_span_of(alias ? alias : members.items[i]), &peer->address,
                                 err);
    }
    if (rc != EMLIO_OK) {
        emlio_peer_table_release(table);
        return rc;
    }
    *out = table;
    return EMLIO_OK;
}

emlio_peer_table *emlio_peer_table_retain(emlio_peer_table *table)
{
    atomic_fetch_add(&table->references, 1);
    return table;
}

static void free_conn(blocking_conn *c)
{
    emlio_conn_close(&c->conn);
    emlio_resolver_clear(&c->endpoint.resolver);
    free(c);
}

static void close_idle(table_peer *peer)
{
    while (peer->idle_count > 0)
        free_conn(peer->idle[--peer->idle_count]);
}

void emlio_peer_table_release(emlio_peer_table *table)
{
    if (!table || atomic_fetch_sub(&table->references, 1) > 1)
        return;
    for (size_t i = 0; i < table->members.count; i++)
        close_idle(&table->peers[i]);
    pthread_mutex_destroy(&table->lock);
    emlio_strvec_free(&table->members);
    emlio_credentials_release(table->setup.credentials);
    free(table);
}

emlio_names emlio_peer_table_members(const emlio_peer_table *table)
{
    return emlio_strvec_view(&table->members);
}

size_t emlio_peer_table_self(const emlio_peer_table *table)
{
    return table->self;
}

size_t emlio_peer_table_rank(const emlio_peer_table *table, uint16_t slot)
{
    if (table->self == EMLIO_NO_MEMBER)
        return table->members.count > 0 ? EMLIO_NO_MEMBER : 0;
    uint64_t own = emlio_member_score(table->peers[table->self].seed, slot);
    size_t rank = 0;
    for (size_t i = 0; i < table->members.count; i++)
        rank += emlio_member_score(table->peers[i].seed, slot) > own;
    return rank;
}

bool emlio_peer_table_may_try(emlio_peer_table *table, size_t member)
{
    table_peer *peer = &table->peers[member];
    int_fast64_t retry_at = atomic_load(&peer->retry_at);
    if (retry_at == 0)
        return true;
    int64_t now = emlio_now();
    if (now < retry_at)
        return false;
    return atomic_load(&peer->pause) == QUICK_RETRY ||
           atomic_compare_exchange_strong(&peer->retry_at, &retry_at, now + EMLIO_CALL_TIMEOUT);
}

size_t emlio_peer_table_next(emlio_peer_table *table, uint16_t slot, uint64_t *ceiling, bool force)
{
    for (;;) {
        size_t best = EMLIO_NO_MEMBER;
        uint64_t highest = 0;
        for (size_t i = 0; i < table->members.count; i++) {
            uint64_t score = emlio_member_score(table->peers[i].seed, slot);
            if (score <= *ceiling && score > highest) {
                highest = score;
                best = i;
            }
        }
        *ceiling = highest > 0 ? highest - 1 : 0;
        if (best == EMLIO_NO_MEMBER || force || emlio_peer_table_may_try(table, best))
            return best;
    }
}

static const char *name_of(const emlio_peer_call *call)
{
    return call->table->members.items[call->member];
}

/* Drives the connection until that event. With IDLE, it is until the request has gone. */
static emlio_status await(emlio_peer_call *call, unsigned kind, emlio_error *err)
{
    emlio_conn *conn = &call->conn->conn;
    for (int64_t deadline = emlio_now() + EMLIO_CALL_TIMEOUT;;) {
        emlio_conn_event event;
        emlio_status rc = emlio_channel_flush(&conn->channel, err);
        if (rc != EMLIO_OK || (kind == EMLIO_CONN_IDLE && conn->channel.out.size == 0))
            return rc;
        rc = emlio_conn_next(conn, &event, err);
        if (rc != EMLIO_OK)
            return rc;
        if (event.kind == kind && kind != EMLIO_CONN_IDLE) {
            call->result = event.body;
            return EMLIO_OK;
        }
        if (emlio_channel_readable(&conn->channel))
            continue;
        bool resolving = conn->state == EMLIO_CONN_RESOLVING;
        bool alive = resolving ||
                     emlio_transport_wait(conn->channel.transport, EMLIO_WATCH_PERIOD / EMLIO_MS);
        if (emlio_watch_waiting(call->watch, err) != EMLIO_OK)
            return EMLIO_ECANCELED;
        int64_t now = emlio_now();
        if (resolving && now - call->began_at >= LOOKUP_TIMEOUT)
            return emlio_fail(err, EMLIO_ESOURCE, "cannot resolve %s: the look-up takes too long",
                              conn->endpoint->address.host);
        if (!alive && now < deadline)
            continue;
        if (!alive && !emlio_conn_skip_address(conn))
            return emlio_fail(err, EMLIO_ESOURCE, "it does not answer");
        deadline = now + EMLIO_CALL_TIMEOUT;
    }
}

static blocking_conn *take_idle(emlio_peer_table *table, table_peer *peer)
{
    for (;;) {
        pthread_mutex_lock(&table->lock);
        blocking_conn *c = peer->idle_count > 0 ? peer->idle[--peer->idle_count] : NULL;
        pthread_mutex_unlock(&table->lock);
        /* All that a daemon sends between calls is that it is hanging up. */
        if (!c || !emlio_transport_wait(c->conn.channel.transport, 0))
            return c;
        free_conn(c);
    }
}

static emlio_status connect_to(emlio_peer_call *call, table_peer *peer, emlio_error *err)
{
    emlio_peer_table *table = call->table;
    blocking_conn *c = call->conn = calloc(1, sizeof *c);
    if (!c)
        return emlio_fail_memory(err);
    c->endpoint.address = peer->address;
    emlio_conn_open(&c->conn, &table->setup, &c->endpoint);
    emlio_status rc = await(call, EMLIO_CONN_OPENED, err);
    call->refused = c->conn.refused && rc != EMLIO_ENOMEM;
    if (rc == EMLIO_OK && atomic_exchange(&peer->retry_at, 0) != 0)
        emlio_watch_log(&table->log, EMLIO_EVENT_INFO, "%s: %s answers", table->setup.open.dataset,
                        name_of(call));
    return rc;
}

static emlio_status note_failure(emlio_peer_call *call, const emlio_error *failure,
                                 emlio_error *err)
{
    emlio_peer_table *table = call->table;
    const char *name = name_of(call);
    call->lost = failure->status != EMLIO_ECANCELED && failure->status != EMLIO_ENOMEM;
    emlio_error_set(err, failure->status, "%s: %s", name, failure->message);
    if (!call->lost)
        return failure->status;
    table_peer *peer = &table->peers[call->member];
    int64_t now = emlio_now();
    pthread_mutex_lock(&table->lock);
    bool was_up = atomic_load(&peer->retry_at) == 0, quick = now - call->began_at < EMLIO_SECOND;
    bool is_new = was_up || failure->status != peer->failed_with;
    if (was_up || quick)
        emlio_backoff_reset(&peer->backoff);
    /* Calls that were under way together count as one. */
    if (quick)
        atomic_store(&peer->pause, QUICK_RETRY);
    else if (was_up || call->began_at > peer->failed_at)
        atomic_store(&peer->pause, emlio_backoff_next(&peer->backoff));
    peer->failed_at = now;
    peer->failed_with = failure->status;
    atomic_store(&peer->retry_at, now + atomic_load(&peer->pause));
    close_idle(peer);
    pthread_mutex_unlock(&table->lock);
    if (is_new)
        emlio_watch_log(&table->log, EMLIO_EVENT_WARNING, "%s: %s is skipped: %s",
                        table->setup.open.dataset, name, failure->message);
    return failure->status;
}

emlio_status emlio_peer_call_send(emlio_peer_call *call, const emlio_bytes *request,
                                  emlio_error *err)
{
    table_peer *peer = &call->table->peers[call->member];
    emlio_error failure;
    call->began_at = emlio_now();
    call->answered = call->lost = call->refused = false;
    call->conn = take_idle(call->table, peer);
    if (!call->conn && connect_to(call, peer, &failure) != EMLIO_OK)
        return note_failure(call, &failure, err);
    emlio_bytes *out = &call->conn->conn.channel.out;
    emlio_bytes_add(out, request->data, request->size);
    out->failed |= request->failed;
    if (await(call, EMLIO_CONN_IDLE, &failure) != EMLIO_OK)
        return note_failure(call, &failure, err);
    return EMLIO_OK;
}

emlio_status emlio_peer_call_receive(emlio_peer_call *call, emlio_error *err)
{
    emlio_error failure;
    call->began_at = emlio_now();
    if (await(call, EMLIO_CONN_ANSWER, &failure) != EMLIO_OK)
        return note_failure(call, &failure, err);
    call->answered = true;
    emlio_status rc = emlio_read_answer(&call->result, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "%s", name_of(call));
    return rc;
}

void emlio_peer_call_end(emlio_peer_call *call)
{
    blocking_conn *c = call->conn;
    if (!c)
        return;
    call->conn = NULL;
    if (c->conn.channel.reader.body.capacity > MAX_IDLE_BYTES)
        emlio_bytes_free(&c->conn.channel.reader.body);
    table_peer *peer = &call->table->peers[call->member];
    pthread_mutex_lock(&call->table->lock);
    bool kept = call->answered && atomic_load(&peer->retry_at) == 0 && peer->idle_count < MAX_IDLE;
    if (kept)
        peer->idle[peer->idle_count++] = c;
    pthread_mutex_unlock(&call->table->lock);
    if (!kept)
        free_conn(c);
}

emlio_status emlio_peer_call_run(emlio_peer_call *call, emlio_op op, emlio_span argument,
                                 emlio_error *err)
{
    emlio_bytes request = {0};
    emlio_write_call(&request, op, argument);
    emlio_status rc = emlio_peer_call_send(call, &request, err);
    emlio_bytes_free(&request);
    return rc == EMLIO_OK ? emlio_peer_call_receive(call, err) : rc;
}

emlio_status emlio_peer_call_json(emlio_peer_call *call, emlio_op op, json_t **result,
                                  emlio_error *err)
{
    *result = NULL;
    emlio_status rc = emlio_peer_call_run(call, op, emlio_span_of(""), err);
    if (rc == EMLIO_OK && (rc = emlio_json_load(call->result, result, err)) == EMLIO_EINVAL)
        rc = emlio_fail(err, EMLIO_ESOURCE, "%s: its answer is malformed", name_of(call));
    emlio_peer_call_end(call);
    return rc;
}
