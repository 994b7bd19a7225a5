#include "server/client_table.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/hashmap.h"
#include "base/list.h"
#include "base/watch.h"

#define LOG_PERIOD (10 * EMLIO_SECOND)
enum {
    LINES_PER_PERIOD = 30, /* for each reason */
    /* The last part in so many of the connections is kept for addresses that have few: */
    RESERVE = 4,
    FEW = 16, /* less than one in so many */
    READ_BOUNDS = 8
};

static const int64_t read_bounds_ms[READ_BOUNDS] = {1, 4, 16, 64, 250, 1000, 4000, 16000};
static const char *const refusal_names[EMLIO_REFUSALS] = {
    "token", "tls", "connections", "request_size", "auth_timeout", "stalled", "request", "failure"};

typedef struct counters {
    atomic_int_fast64_t of[EMLIO_COUNTS];
} counters;

struct emlio_client {
    emlio_clients *clients;
    emlio_link link;
    uint64_t key;
    int64_t connections; /* under the lock */
    char host[64];
    counters datasets[];
};

typedef struct dataset_stats {
    counters counters;
    atomic_int_fast64_t reads[READ_BOUNDS + 1], read_time;
} dataset_stats;

typedef struct refusals {
    int64_t count;
    int64_t period_end, in_period;
} refusals;

struct emlio_clients {
    size_t dataset_count;
    int64_t max_connections;
    const emlio_watch *log;

    pthread_mutex_t lock;
    emlio_hashmap by_host;
    emlio_link list;
    int64_t connections, accepted;
    refusals refusals[EMLIO_REFUSALS];
    dataset_stats datasets[];
};

emlio_clients *emlio_clients_new(size_t dataset_count, int64_t max_connections,
                                 const emlio_watch *log)
{
    emlio_clients *self = calloc(1, sizeof *self + dataset_count * sizeof(dataset_stats));
    if (!self)
        return NULL;
    *self = (emlio_clients){dataset_count, max_connections, log, .lock = PTHREAD_MUTEX_INITIALIZER};
    emlio_list_init(&self->list);
    return self;
}

void emlio_clients_free(emlio_clients *self)
{
    if (!self)
        return;
    emlio_hashmap_free(&self->by_host);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static emlio_status check_room(const emlio_clients *self, const emlio_client *client,
                               emlio_error *err)
{
    if (self->connections >= self->max_connections)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "the daemon has all the %" PRId64
                          " connections that its --max-connections allows",
                          self->max_connections);
    if (client && self->connections >= self->max_connections - self->max_connections / RESERVE &&
        client->connections >= self->max_connections / FEW)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "this address has %" PRId64 " of the %" PRId64
                          " connections that the daemon's --max-connections allows, and the rest "
                          "are kept for others",
                          client->connections, self->max_connections);
    return EMLIO_OK;
}

static emlio_client *add_client(emlio_clients *self, uint64_t key, const char *host)
{
    emlio_client *client = calloc(1, sizeof *client + self->dataset_count * sizeof(counters));
    if (!client || !emlio_hashmap_put(&self->by_host, key, emlio_hashmap_pointer(client))) {
        free(client);
        return NULL;
    }
    *client = (emlio_client){.clients = self, .key = key};
    snprintf(client->host, sizeof client->host, "%s", host);
    emlio_list_append(&self->list, &client->link);
    return client;
}

emlio_status emlio_clients_admit(emlio_clients *self, const char *host, emlio_client **out,
                                 emlio_error *err)
{
    uint64_t key = emlio_hash_bytes(0, host, strlen(host));
    pthread_mutex_lock(&self->lock);
    emlio_client *client = emlio_hashmap_get(&self->by_host, key).pointer;
    emlio_status rc = check_room(self, client, err);
    if (rc == EMLIO_OK && !client && !(client = add_client(self, key, host)))
        rc = emlio_fail_memory(err);
    if (rc == EMLIO_OK) {
        client->connections++;
        self->connections++;
        self->accepted++;
        *out = client;
    }
    pthread_mutex_unlock(&self->lock);
    return rc;
}

void emlio_clients_release(emlio_client *client)
{
    emlio_clients *self = client->clients;
    pthread_mutex_lock(&self->lock);
    self->connections--;
    if (--client->connections == 0) {
        emlio_hashmap_remove(&self->by_host, client->key);
        emlio_list_remove(&client->link);
        free(client);
    }
    pthread_mutex_unlock(&self->lock);
}

int64_t emlio_clients_connections(emlio_clients *self)
{
    pthread_mutex_lock(&self->lock);
    int64_t connections = self->connections;
    pthread_mutex_unlock(&self->lock);
    return connections;
}

static void add(atomic_int_fast64_t *counter, int64_t amount)
{
    atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

void emlio_clients_add(emlio_client *client, size_t dataset, emlio_client_counter count,
                       int64_t amount)
{
    if (amount == 0)
        return;
    add(&client->datasets[dataset].of[count], amount);
    add(&client->clients->datasets[dataset].counters.of[count], amount);
}

void emlio_clients_time_read(emlio_client *client, size_t dataset, int64_t duration)
{
    dataset_stats *p = &client->clients->datasets[dataset];
    size_t bucket = 0;
    while (bucket < READ_BOUNDS && duration > read_bounds_ms[bucket] * EMLIO_MS)
        bucket++;
    add(&p->reads[bucket], 1);
    add(&p->read_time, duration);
}

void emlio_clients_refusal(emlio_clients *self, emlio_refusal_reason reason, const char *peer,
                           const char *message)
{
    int64_t now = emlio_now();
    pthread_mutex_lock(&self->lock);
    refusals *r = &self->refusals[reason];
    if (now >= r->period_end)
        *r = (refusals){r->count, now + LOG_PERIOD, 0};
    r->count++;
    int64_t lines = ++r->in_period;
    pthread_mutex_unlock(&self->lock);
    const char *fields[] = {"event",  "refusal", "reason", refusal_names[reason],
                            "client", peer,      NULL};
    if (lines <= LINES_PER_PERIOD)
        emlio_watch_record(
            self->log, EMLIO_EVENT_WARNING, fields, "%s: %s%s", peer, message,
            lines == LINES_PER_PERIOD ? "; for a while, more like it are only counted" : "");
}

json_t *emlio_clients_totals_json(emlio_clients *self)
{
    json_t *refused = json_object();
    int failed = 0;
    pthread_mutex_lock(&self->lock);
    for (int reason = 0; reason < EMLIO_REFUSALS; reason++)
        failed |= json_object_set_new(refused, refusal_names[reason],
                                      json_integer(self->refusals[reason].count));
    json_t *totals = json_pack("{sI sI sI so}", "connections", (json_int_t)self->connections,
                               "max_connections", (json_int_t)self->max_connections, "accepted",
                               (json_int_t)self->accepted, "refusals", refused);
    pthread_mutex_unlock(&self->lock);
    return emlio_json_unless(failed, totals);
}

static json_t *counters_json(const counters *c)
{
    return json_pack("{sI sI sI sI sI sf}",                                     //
                     "connections", (json_int_t)c->of[EMLIO_COUNT_CONNECTIONS], //
                     "requests", (json_int_t)c->of[EMLIO_COUNT_REQUESTS],       //
                     "samples_sent", (json_int_t)c->of[EMLIO_COUNT_SAMPLES],    //
                     "bytes_sent", (json_int_t)c->of[EMLIO_COUNT_BYTES],        //
                     "damaged", (json_int_t)c->of[EMLIO_COUNT_DAMAGED],         //
                     "storage_wait_seconds", emlio_seconds(c->of[EMLIO_COUNT_STORAGE_WAIT]));
}

json_t *emlio_clients_dataset_json(emlio_clients *self, size_t dataset)
{
    const dataset_stats *p = &self->datasets[dataset];
    json_t *row = counters_json(&p->counters), *within = json_array();
    json_int_t reads = 0;
    int failed = 0;
    for (size_t i = 0; i < READ_BOUNDS; i++)
        failed |= json_array_append_new(
            within, json_pack("[fI]", (double)read_bounds_ms[i] / 1e3, reads += p->reads[i]));
    failed |=
        json_object_set_new(row, "reads",
                            json_pack("{sI sf so}", "count", reads + p->reads[READ_BOUNDS],
                                      "seconds", emlio_seconds(p->read_time), "within", within));
    return emlio_json_unless(failed, row);
}

json_t *emlio_clients_rows_json(emlio_clients *self, size_t dataset)
{
    json_t *rows = json_object();
    int failed = 0;
    pthread_mutex_lock(&self->lock);
    EMLIO_LIST_EACH (link, &self->list) {
        const emlio_client *client = EMLIO_CONTAINER(link, emlio_client, link);
        if (client->datasets[dataset].of[EMLIO_COUNT_CONNECTIONS] > 0)
            failed |=
                json_object_set_new(rows, client->host, counters_json(&client->datasets[dataset]));
    }
    pthread_mutex_unlock(&self->lock);
    return emlio_json_unless(failed, rows);
}
