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
    LINES_A_PERIOD = 30, /* for each kind of refusal */
    /* The last part in so many of the connections is kept for addresses that have few: */
    RESERVE = 4,
    FEW = 16, /* less than one in so many */
    READ_BOUNDS = 8
};

static const int64_t read_bounds_ms[READ_BOUNDS] = {1, 4, 16, 64, 250, 1000, 4000, 16000};
static const char *const refusal_names[EMLIO_REFUSALS] = {
    "token", "tls", "connections", "request_size", "auth_timeout", "stalled", "request", "failure"};

typedef struct counts {
    atomic_int_fast64_t of[EMLIO_COUNTS];
} counts;

struct emlio_guest {
    emlio_guestbook *guestbook;
    emlio_link link;
    uint64_t key;
    int64_t connections; /* under the lock */
    char host[64];
    counts datasets[];
};

typedef struct page {
    counts counts;
    atomic_int_fast64_t reads[READ_BOUNDS + 1], read_time;
} page;

typedef struct refusals {
    int64_t count;
    int64_t period_end, in_period;
} refusals;

struct emlio_guestbook {
    size_t dataset_count;
    int64_t most;
    const emlio_watch *log;

    pthread_mutex_t lock;
    emlio_table by_host;
    emlio_link guests;
    int64_t connections, accepted;
    refusals refusals[EMLIO_REFUSALS];
    page pages[];
};

emlio_guestbook *emlio_guestbook_new(size_t dataset_count, int64_t most_connections,
                                     const emlio_watch *log)
{
    emlio_guestbook *guestbook = calloc(1, sizeof *guestbook + dataset_count * sizeof(page));
    if (!guestbook)
        return NULL;
    guestbook->dataset_count = dataset_count;
    guestbook->most = most_connections;
    guestbook->log = log;
    pthread_mutex_init(&guestbook->lock, NULL);
    emlio_list_init(&guestbook->guests);
    return guestbook;
}

void emlio_guestbook_free(emlio_guestbook *guestbook)
{
    if (!guestbook)
        return;
    emlio_table_free(&guestbook->by_host);
    pthread_mutex_destroy(&guestbook->lock);
    free(guestbook);
}

static emlio_status check_room(const emlio_guestbook *guestbook, const emlio_guest *guest,
                               emlio_error *err)
{
    if (guestbook->connections >= guestbook->most)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "the daemon has all the %" PRId64
                          " connections that its --max-connections allows",
                          guestbook->most);
    if (guest && guestbook->connections >= guestbook->most - guestbook->most / RESERVE &&
        guest->connections >= guestbook->most / FEW)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "this address has %" PRId64 " of the %" PRId64
                          " connections that the daemon's --max-connections allows, and the rest "
                          "are kept for others",
                          guest->connections, guestbook->most);
    return EMLIO_OK;
}

static emlio_guest *enrol(emlio_guestbook *guestbook, uint64_t key, const char *host)
{
    emlio_guest *guest = calloc(1, sizeof *guest + guestbook->dataset_count * sizeof(counts));
    if (!guest || !emlio_table_put(&guestbook->by_host, key, emlio_cell_of(guest))) {
        free(guest);
        return NULL;
    }
    guest->guestbook = guestbook;
    guest->key = key;
    snprintf(guest->host, sizeof guest->host, "%s", host);
    emlio_list_append(&guestbook->guests, &guest->link);
    return guest;
}

emlio_status emlio_guestbook_admit(emlio_guestbook *guestbook, const char *host, emlio_guest **out,
                                   emlio_error *err)
{
    uint64_t key = emlio_hash_bytes(0, host, strlen(host));
    pthread_mutex_lock(&guestbook->lock);
    emlio_guest *guest = emlio_table_get(&guestbook->by_host, key).pointer;
    emlio_status rc = check_room(guestbook, guest, err);
    if (rc == EMLIO_OK && !guest && !(guest = enrol(guestbook, key, host)))
        rc = emlio_fail_memory(err);
    if (rc == EMLIO_OK) {
        guest->connections++;
        guestbook->connections++;
        guestbook->accepted++;
        *out = guest;
    }
    pthread_mutex_unlock(&guestbook->lock);
    return rc;
}

void emlio_guestbook_dismiss(emlio_guest *guest)
{
    emlio_guestbook *guestbook = guest->guestbook;
    pthread_mutex_lock(&guestbook->lock);
    guestbook->connections--;
    if (--guest->connections == 0) {
        emlio_table_remove(&guestbook->by_host, guest->key);
        emlio_list_remove(&guest->link);
        free(guest);
    }
    pthread_mutex_unlock(&guestbook->lock);
}

int64_t emlio_guestbook_connections(emlio_guestbook *guestbook)
{
    pthread_mutex_lock(&guestbook->lock);
    int64_t connections = guestbook->connections;
    pthread_mutex_unlock(&guestbook->lock);
    return connections;
}

static void add(atomic_int_fast64_t *counter, int64_t amount)
{
    atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

void emlio_guestbook_add(emlio_guest *guest, size_t dataset, emlio_count count, int64_t amount)
{
    if (amount == 0)
        return;
    add(&guest->datasets[dataset].of[count], amount);
    add(&guest->guestbook->pages[dataset].counts.of[count], amount);
}

void emlio_guestbook_time_read(emlio_guest *guest, size_t dataset, int64_t duration)
{
    page *p = &guest->guestbook->pages[dataset];
    size_t bucket = 0;
    while (bucket < READ_BOUNDS && duration > read_bounds_ms[bucket] * EMLIO_MS)
        bucket++;
    add(&p->reads[bucket], 1);
    add(&p->read_time, duration);
}

void emlio_guestbook_refusal(emlio_guestbook *guestbook, emlio_refusal kind, const char *peer,
                             const char *message)
{
    int64_t now = emlio_now();
    pthread_mutex_lock(&guestbook->lock);
    refusals *r = &guestbook->refusals[kind];
    if (now >= r->period_end)
        *r = (refusals){r->count, now + LOG_PERIOD, 0};
    r->count++;
    int64_t lines = ++r->in_period;
    pthread_mutex_unlock(&guestbook->lock);
    const char *fields[] = {"event",  "refusal", "reason", refusal_names[kind],
                            "client", peer,      NULL};
    if (lines <= LINES_A_PERIOD)
        emlio_watch_record(guestbook->log, EMLIO_EVENT_WARNING, fields, "%s: %s%s", peer, message,
                           lines == LINES_A_PERIOD ? "; for a while, more like it are only counted"
                                                   : "");
}

json_t *emlio_guestbook_totals_json(emlio_guestbook *guestbook)
{
    json_t *refused = json_object();
    int failed = 0;
    pthread_mutex_lock(&guestbook->lock);
    for (int kind = 0; kind < EMLIO_REFUSALS; kind++)
        failed |= json_object_set_new(refused, refusal_names[kind],
                                      json_integer(guestbook->refusals[kind].count));
    json_t *totals = json_pack("{sI sI sI so}", "connections", (json_int_t)guestbook->connections,
                               "max_connections", (json_int_t)guestbook->most, "accepted",
                               (json_int_t)guestbook->accepted, "refusals", refused);
    pthread_mutex_unlock(&guestbook->lock);
    return emlio_json_unless(failed, totals);
}

static json_t *counts_json(const counts *c)
{
    return json_pack("{sI sI sI sI sI sf}",                                     //
                     "connections", (json_int_t)c->of[EMLIO_COUNT_CONNECTIONS], //
                     "requests", (json_int_t)c->of[EMLIO_COUNT_REQUESTS],       //
                     "samples_sent", (json_int_t)c->of[EMLIO_COUNT_SAMPLES],    //
                     "bytes_sent", (json_int_t)c->of[EMLIO_COUNT_BYTES],        //
                     "damaged", (json_int_t)c->of[EMLIO_COUNT_DAMAGED],         //
                     "storage_wait_seconds", emlio_seconds(c->of[EMLIO_COUNT_STORAGE_WAIT]));
}

json_t *emlio_guestbook_dataset_json(emlio_guestbook *guestbook, size_t dataset)
{
    const page *p = &guestbook->pages[dataset];
    json_t *row = counts_json(&p->counts), *within = json_array();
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

json_t *emlio_guestbook_clients_json(emlio_guestbook *guestbook, size_t dataset)
{
    json_t *rows = json_object();
    int failed = 0;
    pthread_mutex_lock(&guestbook->lock);
    EMLIO_LIST_EACH (link, &guestbook->guests) {
        const emlio_guest *guest = EMLIO_CONTAINER(link, emlio_guest, link);
        if (guest->datasets[dataset].of[EMLIO_COUNT_CONNECTIONS] > 0)
            failed |=
                json_object_set_new(rows, guest->host, counts_json(&guest->datasets[dataset]));
    }
    pthread_mutex_unlock(&guestbook->lock);
    return emlio_json_unless(failed, rows);
}
