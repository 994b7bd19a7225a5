#include "source/rank_peers.h"

#include <stdlib.h>
#include <sys/epoll.h>

#include "base/hash.h"
#include "base/thread.h"
#include "base/watch.h"
#include "net/resolver.h"
#include "rpc/connection.h"

#define PATIENCE (2 * EMLIO_SECOND)
/* The origin's rate may be that of a few lone reads, long ago. */
#define LONGEST_ALLOWANCE (8 * EMLIO_SECOND)
/* Ranks do not all reach their first batch at once. */
#define TIME_TO_START (5 * EMLIO_SECOND)
/* For one of several addresses, which may lead nowhere and say nothing. */
#define TIME_TO_CONNECT EMLIO_SECOND
#define KNOCK_PERIOD (25 * EMLIO_MS)
#define FIRST_BACKOFF (250 * EMLIO_MS)
#define LONGEST_BACKOFF (30 * EMLIO_SECOND)
enum {
    TICK_MS = 25,
    EVENTS_A_WAIT = 64
};

/* A query on the wire. Its reply has to be read even if the query has been canceled. */
typedef struct emlio_posting {
    emlio_link link;
    emlio_peer_query *query; /* or NULL */
    uint32_t id;
    int64_t sent_at;
} posting;

typedef struct peer {
    emlio_stream stream;
    emlio_resolver resolver;
    emlio_link queries, postings;
    bool ready, met, told; /* `met`: it has answered, or has been given up, at some time */
    int64_t connecting_since, backoff;
    uint32_t next_id;

    atomic_bool off, probe;
    atomic_int_fast64_t retry_at;
    emlio_address address; /* under the lock; the port is 0 until it is known */
} peer;

struct emlio_rank_peers {
    emlio_rank_peers_setup setup;
    emlio_stream_setup streams;
    pthread_t thread;
    bool started;
    int epoll, bell;

    pthread_mutex_t lock;
    emlio_link inbox;
    bool stopping, cancels;
    peer all[];
};

static emlio_peer_query *query_at(emlio_link *link)
{
    return EMLIO_CONTAINER(link, emlio_peer_query, request.task.link);
}

static posting *first_posting(const peer *p)
{
    return emlio_list_empty(&p->postings) ? NULL : EMLIO_CONTAINER(p->postings.next, posting, link);
}

static void finish(emlio_peer_query *query)
{
    if (query->posting)
        query->posting->query = NULL;
    emlio_list_remove(&query->request.task.link);
    query->request.complete(&query->request, NULL);
}

static void hang_up(peer *p)
{
    emlio_stream_close(&p->stream);
    p->ready = false;
    for (emlio_link *link; (link = emlio_list_pop(&p->postings));) {
        posting *sent = EMLIO_CONTAINER(link, posting, link);
        if (sent->query)
            finish(sent->query);
        free(sent);
    }
}

static void write_off(emlio_rank_peers *peers, peer *p, const char *reason)
{
    if (!p->told)
        emlio_watch_log(&peers->setup.log, EMLIO_EVENT_WARNING,
                        "the cache of rank %td is out of use, and the origin serves its share: %s",
                        p - peers->all, reason);
    p->told = p->met = true;
    p->backoff = EMLIO_CLAMP(2 * p->backoff, FIRST_BACKOFF, LONGEST_BACKOFF);
    atomic_store(&p->retry_at, emlio_now() + p->backoff);
    atomic_store(&p->probe, false);
    atomic_store(&p->off, true);
    hang_up(p);
    EMLIO_LIST_EACH (link, &p->queries)
        finish(query_at(link));
}

static void lose(emlio_rank_peers *peers, peer *p, const emlio_error *failure)
{
    bool idle = p->ready && emlio_list_empty(&p->queries);
    bool refused = p->stream.refused || emlio_channel_is_at(&p->stream.channel, EMLIO_TLS_FAILED);
    bool again = idle || (!p->ready && emlio_resolver_advance(&p->resolver));
    if (again || (!p->met && !refused)) {
        hang_up(p);
        atomic_store(&p->retry_at, emlio_now() + (again ? 0 : KNOCK_PERIOD));
    } else {
        write_off(peers, p, failure->message);
    }
}

static void knock(emlio_rank_peers *peers, peer *p, int64_t now)
{
    pthread_mutex_lock(&peers->lock);
    emlio_address address = p->address;
    pthread_mutex_unlock(&peers->lock);
    if (address.port == 0) {
        atomic_store(&p->probe, false);
        atomic_store(&p->retry_at, now + KNOCK_PERIOD);
        return;
    }
    emlio_error err;
    const struct addrinfo *found;
    int fd = -1;
    p->stream = (emlio_stream){.channel.fd = -1};
    p->connecting_since = now;
    emlio_status rc =
        emlio_resolver_get(&p->resolver, &address, peers->bell, &found, &p->stream.refused, &err);
    if (rc == EMLIO_OK && !found)
        return;
    if (rc == EMLIO_OK)
        rc = emlio_socket_connect(found, &fd, &err);
    if (rc == EMLIO_OK)
        rc = emlio_stream_open(&p->stream, fd, address.host, peers->epoll, &peers->streams, &err);
    if (rc != EMLIO_OK)
        lose(peers, p, &err);
}

static void post(peer *p, emlio_peer_query *query, int64_t now)
{
    const emlio_request *request = &query->request;
    posting *sent = malloc(sizeof *sent);
    if (!sent) {
        finish(query);
        return;
    }
    *sent = (posting){.query = query, .id = p->next_id++, .sent_at = now};
    emlio_list_append(&p->postings, &sent->link);
    query->posting = sent;
    query->excused = now - query->asked_at;
    emlio_read_head head = {sent->id, request->count, .whole = request->selection->whole};
    emlio_write_read(&p->stream.channel.out, &head, request->selection->names, request->items);
}

static emlio_status take_opened(emlio_rank_peers *peers, peer *p, emlio_span body, emlio_error *err)
{
    uint64_t snapshot;
    bool crops;
    emlio_status rc = emlio_read_opened(body, "", (emlio_windows){0}, NULL, &snapshot, &crops, err);
    if (rc == EMLIO_OK && snapshot != peers->setup.snapshot)
        rc = emlio_fail(err, EMLIO_EDATA, "it reads another version of the files");
    p->stream.refused = rc != EMLIO_OK;
    if (rc != EMLIO_OK)
        return rc;
    p->ready = p->met = true;
    atomic_store(&p->probe, false);
    atomic_store(&p->off, false);
    EMLIO_LIST_EACH (link, &p->queries)
        post(p, query_at(link), emlio_now());
    return EMLIO_OK;
}

static void take_item(emlio_request *request, emlio_sample item)
{
    item.damaged |= item.spliced;
    emlio_sample_answer(&request->items[request->answered++], item);
}

static emlio_status take_event(emlio_rank_peers *peers, peer *p, const emlio_stream_event *event,
                               emlio_error *err)
{
    posting *sent = first_posting(p);
    emlio_peer_query *query = sent ? sent->query : NULL;
    const emlio_data_head *reply = &p->stream.reply;
    if (event->kind == EMLIO_STREAM_OPENED)
        return take_opened(peers, p, event->body, err);
    if (event->kind == EMLIO_STREAM_REPLY &&
        (!sent || reply->id != sent->id || (query && reply->count > query->request.count)))
        return emlio_fail(err, EMLIO_ESOURCE, "it sent a reply that was not asked for");
    const emlio_sample *item = &event->item;
    if (event->kind == EMLIO_STREAM_ITEM && query && !item->damaged &&
        emlio_crc32c(0, item->data, item->size) != item->crc)
        return emlio_fail(err, EMLIO_ESOURCE, "a sample failed its checksum");
    if (event->kind == EMLIO_STREAM_ITEM && query)
        take_item(&query->request, event->item);
    if (event->kind == EMLIO_STREAM_LANDED && sent) {
        if (query) {
            query->excused += reply->storage_wait_us * INT64_C(1000);
            finish(query);
        }
        free(EMLIO_CONTAINER(emlio_list_pop(&p->postings), posting, link));
        p->backoff = 0;
    }
    return EMLIO_OK;
}

/* Reads up to the end of one reply, so that peers take turns. */
static emlio_status exchange(emlio_rank_peers *peers, peer *p, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (bool more = p->stream.channel.readable; more && rc == EMLIO_OK;) {
        emlio_stream_event event;
        if ((rc = emlio_stream_next(&p->stream, &event, err)) == EMLIO_OK)
            rc = take_event(peers, p, &event, err);
        more = event.kind != EMLIO_STREAM_IDLE && event.kind != EMLIO_STREAM_LANDED;
    }
    return rc == EMLIO_OK ? emlio_channel_flush(&p->stream.channel, err) : rc;
}

/* Since when the peer has owed something, or INT64_MAX. */
static int64_t owing_since(peer *p)
{
    if (first_posting(p))
        return first_posting(p)->sent_at;
    if (!emlio_list_empty(&p->queries))
        return query_at(p->queries.next)->asked_at;
    return p->stream.channel.fd >= 0 && !p->ready ? p->connecting_since : INT64_MAX;
}

static bool should_try_another_address(const peer *p, int64_t now)
{
    return p->stream.channel.fd >= 0 && !p->ready && now - p->connecting_since > TIME_TO_CONNECT &&
           emlio_resolver_has_several(&p->resolver) &&
           emlio_socket_address(p->stream.channel.fd, true).port == 0;
}

/* Returns how long the thread may sleep for this peer's sake, as epoll takes it. */
static int attend(emlio_rank_peers *peers, peer *p, int64_t now)
{
    emlio_error err;
    bool wanted = !emlio_list_empty(&p->queries) || atomic_load(&p->probe);
    if (p->stream.channel.fd < 0 && wanted && now >= atomic_load(&p->retry_at))
        knock(peers, p, now);
    if (p->stream.channel.fd >= 0 && exchange(peers, p, &err) != EMLIO_OK)
        lose(peers, p, &err);
    if (should_try_another_address(p, now)) {
        emlio_error_set(&err, EMLIO_ESOURCE, "it does not answer");
        lose(peers, p, &err);
    }
    int64_t since = owing_since(p), late = now - since - (p->met ? PATIENCE : TIME_TO_START);
    /* What waits in the socket was kept waiting by this thread. */
    if (since != INT64_MAX && late > 0 && !p->stream.channel.readable &&
        (late > LONGEST_ALLOWANCE || late > peers->setup.allowance(peers->setup.context))) {
        if (p->stream.channel.fd >= 0 && !p->ready)
            emlio_resolver_advance(&p->resolver);
        write_off(peers, p, p->met ? "it is too slow" : "it does not answer");
    }
    if (p->stream.channel.readable)
        return 0;
    return since == INT64_MAX && !atomic_load(&p->probe) ? -1 : TICK_MS;
}

/* False once the thread is to end. */
static bool take_mail(emlio_rank_peers *peers)
{
    emlio_link arrivals;
    emlio_list_init(&arrivals);
    pthread_mutex_lock(&peers->lock);
    emlio_list_move(&arrivals, &peers->inbox);
    bool cancels = peers->cancels, stopping = peers->stopping;
    peers->cancels = false;
    pthread_mutex_unlock(&peers->lock);
    for (emlio_link *link; (link = emlio_list_pop(&arrivals));) {
        peer *p = &peers->all[query_at(link)->rank];
        emlio_list_append(&p->queries, link);
        if (atomic_load(&p->off))
            finish(query_at(link));
        else if (p->ready)
            post(p, query_at(link), query_at(link)->asked_at);
    }
    for (peer *p = peers->all; cancels && p < peers->all + peers->setup.count; p++)
        EMLIO_LIST_EACH (link, &p->queries)
            if (atomic_load(&query_at(link)->request.canceled))
                finish(query_at(link));
    return !stopping;
}

static void *run(void *argument)
{
    emlio_rank_peers *peers = argument;
    while (take_mail(peers)) {
        unsigned sleep = (unsigned)-1;
        int64_t now = emlio_now();
        for (peer *p = peers->all; p < peers->all + peers->setup.count; p++) {
            unsigned allowed = (unsigned)attend(peers, p, now);
            sleep = EMLIO_MIN(sleep, allowed);
        }
        struct epoll_event events[EVENTS_A_WAIT];
        int count = epoll_wait(peers->epoll, events, EVENTS_A_WAIT, (int)sleep);
        for (int i = 0; i < count; i++) {
            emlio_stream *stream = events[i].data.ptr;
            if (stream)
                emlio_channel_note(&stream->channel, events[i].events);
            else
                emlio_wakeup_clear(peers->bell);
        }
    }
    return NULL;
}

void emlio_rank_peers_locate(emlio_rank_peers *peers, uint32_t rank, const emlio_address *address)
{
    pthread_mutex_lock(&peers->lock);
    peers->all[rank].address = *address;
    pthread_mutex_unlock(&peers->lock);
    atomic_store(&peers->all[rank].retry_at, 0);
    emlio_wakeup_signal(peers->bell);
}

bool emlio_rank_peers_usable(emlio_rank_peers *peers, uint32_t rank)
{
    peer *p = &peers->all[rank];
    if (!atomic_load(&p->off))
        return true;
    if (emlio_now() >= atomic_load(&p->retry_at) && !atomic_exchange(&p->probe, true))
        emlio_wakeup_signal(peers->bell);
    return false;
}

void emlio_rank_peers_ask(emlio_rank_peers *peers, emlio_peer_query *query)
{
    query->asked_at = emlio_now();
    pthread_mutex_lock(&peers->lock);
    bool first = emlio_list_empty(&peers->inbox);
    emlio_list_append(&peers->inbox, &query->request.task.link);
    pthread_mutex_unlock(&peers->lock);
    if (first)
        emlio_wakeup_signal(peers->bell);
}

void emlio_rank_peers_notice_cancels(emlio_rank_peers *peers)
{
    pthread_mutex_lock(&peers->lock);
    peers->cancels = true;
    pthread_mutex_unlock(&peers->lock);
    emlio_wakeup_signal(peers->bell);
}

emlio_status emlio_rank_peers_new(const emlio_rank_peers_setup *setup, emlio_rank_peers **out,
                                  emlio_error *err)
{
    emlio_rank_peers *peers = calloc(1, sizeof *peers + setup->count * sizeof(peer));
    if (!peers)
        return emlio_fail_memory(err);
    peers->setup = *setup;
    peers->streams =
        (emlio_stream_setup){{EMLIO_PROTOCOL, .has_snapshot = true, .snapshot = setup->snapshot},
                             emlio_credentials_retain(setup->credentials),
                             emlio_buffer_pool_new(EMLIO_SOURCE_IDLE_BYTES),
                             .fast = true};
    memcpy(peers->streams.open.dataset, setup->dataset, strnlen(setup->dataset, EMLIO_MAX_NAME));
    pthread_mutex_init(&peers->lock, NULL);
    emlio_list_init(&peers->inbox);
    for (peer *p = peers->all; p < peers->all + setup->count; p++) {
        p->stream.channel.fd = -1;
        emlio_list_init(&p->queries);
        emlio_list_init(&p->postings);
    }
    emlio_status rc = emlio_poller_open(&peers->epoll, &peers->bell, err);
    if (rc == EMLIO_OK)
        rc = peers->streams.pool
                 ? emlio_thread_start(&peers->thread, "emlio-peers", run, peers, err)
                 : emlio_fail_memory(err);
    peers->started = rc == EMLIO_OK;
    if (rc != EMLIO_OK) {
        emlio_rank_peers_free(peers);
        return rc;
    }
    *out = peers;
    return EMLIO_OK;
}

void emlio_rank_peers_free(emlio_rank_peers *peers)
{
    if (!peers)
        return;
    if (peers->started) {
        pthread_mutex_lock(&peers->lock);
        peers->stopping = true;
        pthread_mutex_unlock(&peers->lock);
        emlio_wakeup_signal(peers->bell);
        pthread_join(peers->thread, NULL);
    }
    for (peer *p = peers->all; p < peers->all + peers->setup.count; p++) {
        hang_up(p);
        emlio_resolver_clear(&p->resolver);
    }
    emlio_poller_close(peers->epoll, peers->bell);
    emlio_buffer_pool_close(peers->streams.pool);
    emlio_credentials_release(peers->streams.credentials);
    pthread_mutex_destroy(&peers->lock);
    free(peers);
}
