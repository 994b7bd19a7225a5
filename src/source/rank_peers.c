#include "source/rank_peers.h"

#include "base/backoff.h"
#include "base/mailbox.h"
#include "base/watch.h"
#include "rpc/connection.h"

#define REPLY_TIMEOUT (2 * EMLIO_SECOND)
/* The origin's rate may be that of a few lone reads, long ago. */
#define MAX_ALLOWANCE (8 * EMLIO_SECOND)
/* Ranks do not all reach their first batch at once. */
#define START_TIMEOUT (5 * EMLIO_SECOND)
#define START_RETRY (25 * EMLIO_MS)
#define MIN_BACKOFF (250 * EMLIO_MS)
#define MAX_BACKOFF (30 * EMLIO_SECOND)
enum {
    TICK_MS = 25
};

/* A query on the wire. Its reply has to be read even if the query has been canceled. */
typedef struct emlio_sent_query {
    emlio_link link;
    emlio_peer_query *query; /* or NULL */
    uint32_t id;
    int64_t sent_at;
} sent_query;

typedef struct rank_peer {
    emlio_conn conn;
    emlio_endpoint endpoint;
    emlio_link queries, sent;
    bool ready, warned;
    bool started; /* it has answered, or has been marked down, at some time */
    int64_t connecting_since;
    emlio_backoff backoff;
    uint32_t next_id;

    atomic_bool down, probe;
    atomic_int_fast64_t retry_at;
    emlio_address address; /* under the lock; the port is 0 until it is known */
} rank_peer;

struct emlio_rank_peers {
    emlio_rank_peers_setup setup;
    emlio_conn_setup conn_setup;
    pthread_t thread;
    emlio_poller poller;
    emlio_mailbox mailbox;
    pthread_mutex_t lock;
    rank_peer all[];
};

static emlio_peer_query *query_at(emlio_link *link)
{
    return EMLIO_CONTAINER(link, emlio_peer_query, request.task.link);
}

static sent_query *first_sent(const rank_peer *p)
{
    return emlio_list_empty(&p->sent) ? NULL : EMLIO_CONTAINER(p->sent.next, sent_query, link);
}

static void finish(emlio_peer_query *query)
{
    if (query->sent)
        query->sent->query = NULL;
    emlio_list_remove(&query->request.task.link);
    query->request.complete(&query->request, NULL);
}

static void finish_first_sent(rank_peer *p)
{
    sent_query *sent = EMLIO_CONTAINER(emlio_list_pop(&p->sent), sent_query, link);
    if (sent->query)
        finish(sent->query);
    free(sent);
}

static void disconnect(rank_peer *p)
{
    emlio_conn_close(&p->conn);
    p->ready = false;
    while (!emlio_list_empty(&p->sent))
        finish_first_sent(p);
}

static void mark_down(emlio_rank_peers *self, rank_peer *p, const char *reason)
{
    if (!p->warned)
        emlio_watch_log(&self->setup.log, EMLIO_EVENT_WARNING,
                        "the cache of rank %td is out of use, and the origin serves its share: %s",
                        p - self->all, reason);
    p->warned = p->started = true;
    atomic_store(&p->retry_at, emlio_now() + emlio_backoff_next(&p->backoff));
    atomic_store(&p->probe, false);
    atomic_store(&p->down, true);
    disconnect(p);
    EMLIO_LIST_EACH (link, &p->queries)
        finish(query_at(link));
}

static void lose_connection(emlio_rank_peers *self, rank_peer *p, const emlio_error *failure)
{
    bool idle = p->ready && emlio_list_empty(&p->queries);
    bool refused =
        p->conn.refused || emlio_tls_stage_of(p->conn.channel.transport) == EMLIO_TLS_FAILED;
    if (!idle && (p->started || refused)) {
        mark_down(self, p, failure->message);
        return;
    }
    disconnect(p);
    atomic_store(&p->retry_at, emlio_now() + (idle ? 0 : START_RETRY));
}

static void connect_if_located(emlio_rank_peers *self, rank_peer *p, int64_t now)
{
    pthread_mutex_lock(&self->lock);
    p->endpoint.address = p->address;
    pthread_mutex_unlock(&self->lock);
    if (p->endpoint.address.port == 0) {
        atomic_store(&p->probe, false);
        atomic_store(&p->retry_at, now + START_RETRY);
        return;
    }
    p->connecting_since = now;
    emlio_conn_open(&p->conn, &self->conn_setup, &p->endpoint);
}

static void send_query(rank_peer *p, emlio_peer_query *query, int64_t now)
{
    const emlio_request *request = &query->request;
    sent_query *sent = malloc(sizeof *sent);
    if (!sent) {
        finish(query);
        return;
    }
    *sent = (sent_query){.query = query, .id = p->next_id++, .sent_at = now};
    emlio_list_append(&p->sent, &sent->link);
    query->sent = sent;
    query->excused = now - query->asked_at;
    emlio_read_head head = {
        .id = sent->id, .count = request->count, .whole = request->selection->whole};
    emlio_write_read(&p->conn.channel.out, &head, request->selection->names, request->items);
}

static emlio_status take_opened(emlio_rank_peers *self, rank_peer *p, emlio_span body,
                                emlio_error *err)
{
    uint64_t snapshot;
    bool crops;
    emlio_status rc = emlio_read_opened(body, "", (emlio_windows){0}, NULL, &snapshot, &crops, err);
    if (rc == EMLIO_OK && snapshot != self->setup.snapshot)
        rc = emlio_fail(err, EMLIO_EDATA, "it reads another version of the files");
    p->conn.refused = rc != EMLIO_OK;
    if (rc != EMLIO_OK)
        return rc;
    p->ready = p->started = true;
    atomic_store(&p->probe, false);
    atomic_store(&p->down, false);
    EMLIO_LIST_EACH (link, &p->queries)
        send_query(p, query_at(link), emlio_now());
    return EMLIO_OK;
}

static emlio_status take_sample(emlio_request *request, emlio_sample sample, emlio_error *err)
{
    if (!sample.damaged && emlio_crc32c(0, sample.data, sample.size) != sample.crc)
        return emlio_fail(err, EMLIO_ESOURCE, "a sample failed its checksum");
    sample.damaged |= sample.spliced;
    emlio_sample_answer(&request->items[request->answered++], sample);
    return EMLIO_OK;
}

static emlio_status take_event(emlio_rank_peers *self, rank_peer *p, const emlio_conn_event *event,
                               emlio_error *err)
{
    const sent_query *sent = first_sent(p);
    emlio_peer_query *query = sent ? sent->query : NULL;
    const emlio_data_head *reply = &p->conn.reply;
    if (event->kind == EMLIO_CONN_OPENED)
        return take_opened(self, p, event->body, err);
    if (event->kind == EMLIO_CONN_REPLY &&
        (!sent || reply->id != sent->id || (query && reply->count > query->request.count)))
        return emlio_fail(err, EMLIO_ESOURCE, "it sent a reply that was not asked for");
    if (event->kind == EMLIO_CONN_SAMPLE && query)
        return take_sample(&query->request, event->sample, err);
    if (event->kind == EMLIO_CONN_REPLY_END && sent) {
        if (query)
            query->excused += reply->storage_wait_us * INT64_C(1000);
        finish_first_sent(p);
        emlio_backoff_reset(&p->backoff);
    }
    return EMLIO_OK;
}

/* Reads up to the end of one reply, so that peers take turns. */
static emlio_status exchange(emlio_rank_peers *self, rank_peer *p, emlio_error *err)
{
    for (bool more = emlio_conn_is_due(&p->conn); more;) {
        emlio_conn_event event;
        emlio_status rc = emlio_conn_next(&p->conn, &event, err);
        if (rc == EMLIO_OK)
            rc = take_event(self, p, &event, err);
        if (rc != EMLIO_OK)
            return rc;
        more = event.kind != EMLIO_CONN_IDLE && event.kind != EMLIO_CONN_REPLY_END;
    }
    return emlio_channel_flush(&p->conn.channel, err);
}

/* Since when something has been awaited from the peer, or INT64_MAX. */
static int64_t awaited_since(const rank_peer *p)
{
    if (first_sent(p))
        return first_sent(p)->sent_at;
    if (!emlio_list_empty(&p->queries))
        return query_at(p->queries.next)->asked_at;
    return p->conn.state != EMLIO_CONN_CLOSED && !p->ready ? p->connecting_since : INT64_MAX;
}

/* Returns how long the thread may sleep for this peer's sake, or -1 for no limit. */
static int attend(emlio_rank_peers *self, rank_peer *p, int64_t now)
{
    emlio_error err;
    bool wanted = !emlio_list_empty(&p->queries) || atomic_load(&p->probe);
    if (p->conn.state == EMLIO_CONN_CLOSED && wanted && now >= atomic_load(&p->retry_at))
        connect_if_located(self, p, now);
    if (p->conn.state != EMLIO_CONN_CLOSED && exchange(self, p, &err) != EMLIO_OK)
        lose_connection(self, p, &err);
    /* What waits in the socket was kept waiting by this thread, so the peer is not late. */
    if (emlio_channel_readable(&p->conn.channel))
        return 0;
    int64_t since = awaited_since(p);
    if (since == INT64_MAX)
        return atomic_load(&p->probe) ? TICK_MS : -1;
    int64_t late = now - since - (p->started ? REPLY_TIMEOUT : START_TIMEOUT);
    if (late > 0 && (late > MAX_ALLOWANCE || late > self->setup.allowance(self->setup.context)))
        mark_down(self, p, p->started ? "it is too slow" : "it does not answer");
    return TICK_MS;
}

/* False once the thread is to end. */
static bool take_mail(emlio_rank_peers *self)
{
    emlio_mail mail;
    emlio_mailbox_take(&self->mailbox, 0, &mail);
    for (emlio_link *link; (link = emlio_list_pop(&mail.messages));) {
        emlio_peer_query *query = query_at(link);
        rank_peer *p = &self->all[query->rank];
        emlio_list_append(&p->queries, link);
        if (atomic_load(&p->down))
            finish(query);
        else if (p->ready)
            send_query(p, query, query->asked_at);
    }
    for (rank_peer *p = self->all; mail.cancels && p < self->all + self->setup.count; p++)
        EMLIO_LIST_EACH (link, &p->queries)
            if (atomic_load(&query_at(link)->request.canceled))
                finish(query_at(link));
    return !mail.stop;
}

static void *run(void *argument)
{
    emlio_rank_peers *self = argument;
    while (take_mail(self)) {
        unsigned sleep = (unsigned)-1;
        int64_t now = emlio_now();
        for (rank_peer *p = self->all; p < self->all + self->setup.count; p++) {
            unsigned allowed = (unsigned)attend(self, p, now);
            sleep = EMLIO_MIN(sleep, allowed);
        }
        emlio_poller_wait(&self->poller, (int)sleep, NULL);
    }
    return NULL;
}

void emlio_rank_peers_locate(emlio_rank_peers *self, uint32_t rank, const emlio_address *address)
{
    pthread_mutex_lock(&self->lock);
    self->all[rank].address = *address;
    pthread_mutex_unlock(&self->lock);
    atomic_store(&self->all[rank].retry_at, 0);
    emlio_wakeup_signal(self->poller.wakeup);
}

bool emlio_rank_peers_usable(emlio_rank_peers *self, uint32_t rank)
{
    rank_peer *p = &self->all[rank];
    if (!atomic_load(&p->down))
        return true;
    if (emlio_now() >= atomic_load(&p->retry_at) && !atomic_exchange(&p->probe, true))
        emlio_wakeup_signal(self->poller.wakeup);
    return false;
}

void emlio_rank_peers_ask(emlio_rank_peers *self, emlio_peer_query *query)
{
    query->asked_at = emlio_now();
    emlio_mailbox_post(&self->mailbox, &query->request.task.link);
}

void emlio_rank_peers_notice_cancels(emlio_rank_peers *self)
{
    emlio_mailbox_post_cancels(&self->mailbox, false);
}

static void destroy(emlio_rank_peers *self)
{
    for (rank_peer *p = self->all; p < self->all + self->setup.count; p++) {
        disconnect(p);
        emlio_resolver_clear(&p->endpoint.resolver);
    }
    emlio_mailbox_destroy(&self->mailbox);
    emlio_poller_close(&self->poller);
    emlio_buffer_pool_close(self->conn_setup.pool);
    emlio_credentials_release(self->conn_setup.credentials);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

emlio_status emlio_rank_peers_new(const emlio_rank_peers_setup *setup, emlio_rank_peers **out,
                                  emlio_error *err)
{
    emlio_rank_peers *self = calloc(1, sizeof *self + setup->count * sizeof(rank_peer));
    if (!self)
        return emlio_fail_memory(err);
    *self = (emlio_rank_peers){.setup = *setup, .lock = PTHREAD_MUTEX_INITIALIZER};
    self->conn_setup = (emlio_conn_setup){
        .open = {.protocol = EMLIO_PROTOCOL, .has_snapshot = true, .snapshot = setup->snapshot},
        .credentials = emlio_credentials_retain(setup->credentials),
        .poller = &self->poller,
        .pool = emlio_buffer_pool_new(EMLIO_SOURCE_IDLE_BYTES),
        .fast = true};
    memcpy(self->conn_setup.open.dataset, setup->dataset, strnlen(setup->dataset, EMLIO_MAX_NAME));
    for (rank_peer *p = self->all; p < self->all + setup->count; p++) {
        p->backoff = (emlio_backoff){.min = MIN_BACKOFF, .max = MAX_BACKOFF};
        emlio_list_init(&p->queries);
        emlio_list_init(&p->sent);
    }
    emlio_status rc = emlio_poller_open(&self->poller, err);
    emlio_mailbox_init(&self->mailbox, self->poller.wakeup);
    if (rc == EMLIO_OK && !self->conn_setup.pool)
        rc = emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = emlio_thread_start(&self->thread, "emlio-peers", run, self, err);
    if (rc != EMLIO_OK) {
        destroy(self);
        return rc;
    }
    *out = self;
    return EMLIO_OK;
}

void emlio_rank_peers_free(emlio_rank_peers *self)
{
    if (!self)
        return;
    emlio_mailbox_post_cancels(&self->mailbox, true);
    pthread_join(self->thread, NULL);
    destroy(self);
}
