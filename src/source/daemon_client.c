/* A request's items are accepted strictly in order, as each arrives and passes its checksum. So
 * whatever goes wrong, what it still lacks is a suffix, and that is what is asked for again. */
#include "source/daemon_client.h"

#include <stdlib.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/thread.h"
#include "net/resolver.h"
#include "rpc/connection.h"

/* Beyond this, letting bytes gather in the socket costs more in acknowledgements than it saves. */
#define FAST_RATE 400e6
#define SWEEP_PERIOD (100 * EMLIO_MS)
enum {
    TICK_MS = 25,
    STRANGE_GREETINGS = 3
};

struct emlio_daemon_client {
    emlio_url url;
    emlio_stream_setup setup;
    emlio_resolver resolver;
    bool resolving[EMLIO_MAX_STREAMS]; /* the stream connects once the name has been looked up */
    int epoll, bell;
    emlio_scheduler *scheduler;
    emlio_stream streams[EMLIO_MAX_STREAMS];
    emlio_link requests;
    emlio_manifest manifest;
    emlio_daemon_client_state state;
    unsigned strange_greetings;
    int64_t sweep_at;
    /* Since the last failure no item has passed, so mere bytes do not count as progress. */
    bool failing;
};

/* Kept in a request's scratch space. */
typedef struct pending_request {
    emlio_scheduler_entry entry;
    bool doubted;
} pending_request;

static pending_request *pending_of(const emlio_request *request)
{
    _Static_assert(sizeof(pending_request) <= sizeof request->scratch, "it must fit");
    return (pending_request *)(void *)request->scratch;
}

static unsigned number_of(const emlio_daemon_client *client, const emlio_stream *stream)
{
    return (unsigned)(stream - client->streams);
}

static emlio_request *request_of(const emlio_inflight *inflight)
{
    return inflight->entry ? EMLIO_CONTAINER(inflight->entry, emlio_request, scratch) : NULL;
}

static void finish(emlio_daemon_client *client, emlio_request *request, const emlio_error *failure)
{
    emlio_scheduler_remove(&pending_of(request)->entry);
    emlio_list_remove(&request->task.link);
    client->state.requests--;
    request->complete(request, failure);
}

static void note_failure(emlio_daemon_client *client, const emlio_error *failure)
{
    client->state.health.failures++;
    client->state.health.last_failure = *failure;
    client->failing = true;
}

/* Retrying will not help. Requests that come later try afresh. */
static void give_up(emlio_daemon_client *client, emlio_error *failure)
{
    client->state.hopeless = !client->state.manifest;
    emlio_error_prefix(failure, "%s", client->url.text);
    EMLIO_LIST_EACH (link, &client->requests)
        finish(client, EMLIO_CONTAINER(link, emlio_request, task.link), failure);
}

static void lose(emlio_daemon_client *client, emlio_stream *stream, emlio_error *failure)
{
    unsigned number = number_of(client, stream);
    /* A stream that is closed while nothing is wanted is not worth a warning. */
    if (stream->state != EMLIO_STREAM_READY || !emlio_list_empty(&client->requests))
        note_failure(client, failure);
    client->resolving[number] = false;
    emlio_stream_close(stream);
    emlio_scheduler_down(client->scheduler, number, emlio_now());
    if (emlio_scheduler_report(client->scheduler).streams > 0)
        return;
    if (stream->state == EMLIO_STREAM_GREETING)
        emlio_resolver_advance(&client->resolver);
    client->strange_greetings += stream->foreign;
    bool first = !client->state.manifest;
    if ((stream->refused && (first || failure->status != EMLIO_ESOURCE)) ||
        (first && client->strange_greetings >= STRANGE_GREETINGS))
        give_up(client, failure);
}

/* The name is looked up again whenever all its addresses have failed: the daemon may have moved. */
static emlio_status connect_stream(emlio_daemon_client *client, emlio_stream *stream,
                                   emlio_error *err)
{
    *stream = (emlio_stream){.channel.fd = -1};
    const struct addrinfo *address;
    if (emlio_resolver_get(&client->resolver, &client->url.address, client->bell, &address,
                           &stream->refused, err) != EMLIO_OK)
        return EMLIO_ESOURCE;
    client->resolving[number_of(client, stream)] = !address;
    if (!address)
        return EMLIO_OK;
    int fd;
    emlio_status rc = emlio_socket_connect(address, &fd, err);
    return rc == EMLIO_OK ? emlio_stream_open(stream, fd, client->url.address.host, client->epoll,
                                              &client->setup, err)
                          : rc;
}

static void send_request(const emlio_daemon_client *client, emlio_stream *stream,
                         emlio_inflight *inflight)
{
    const emlio_request *request = request_of(inflight);
    inflight->first_sample = request->answered;
    emlio_read_head head = {inflight->id,
                            request->count - request->answered,
                            request->selection->whole,
                            pending_of(request)->doubted,
                            client->url.windows,
                            stream->crops ? request->selection->crops : (emlio_span){0}};
    emlio_write_read(&stream->channel.out, &head, request->selection->names,
                     request->items + request->answered);
}

static void act(emlio_daemon_client *client)
{
    emlio_error err;
    for (size_t i = 0; i < EMLIO_MAX_STREAMS; i++)
        if (client->resolving[i] && connect_stream(client, &client->streams[i], &err) != EMLIO_OK)
            lose(client, &client->streams[i], &err);
    int64_t now = emlio_now();
    for (emlio_scheduler_action action; emlio_scheduler_step(client->scheduler, now, &action);) {
        emlio_stream *stream = &client->streams[action.stream];
        emlio_status rc = EMLIO_OK;
        if (action.kind == EMLIO_SEND)
            send_request(client, stream, action.inflight);
        else if (action.kind == EMLIO_CONNECT)
            rc = connect_stream(client, stream, &err);
        else if (client->resolving[action.stream])
            rc = emlio_fail(&err, EMLIO_ESOURCE, "cannot resolve %s: the look-up takes too long",
                            client->url.address.host);
        else if (client->state.manifest || stream->state != EMLIO_STREAM_GREETING)
            rc = emlio_fail(&err, EMLIO_ESOURCE, "the daemon does not answer");
        else
            rc = emlio_fail(&err, EMLIO_ESOURCE,
                            "it does not answer: it is unreachable, stopped or no EMLIO daemon");
        if (rc != EMLIO_OK)
            lose(client, stream, &err);
    }
    for (emlio_stream *s = client->streams; s < client->streams + EMLIO_MAX_STREAMS; s++)
        if ((s->channel.out.size > 0 || s->channel.out.failed) &&
            emlio_channel_flush(&s->channel, &err) != EMLIO_OK)
            lose(client, s, &err);
}

static void adopt(emlio_daemon_client *client, const emlio_manifest *manifest)
{
    client->state.manifest = manifest;
    client->setup.open.has_snapshot = true;
    client->setup.open.snapshot = manifest->snapshot;
    client->setup.open.stamp = manifest->stamp;
}

/* The greeting took half a round trip. The quickest handshake was the least disturbed. */
static void compare_clocks(emlio_daemon_client *client, const emlio_stream *stream)
{
    emlio_source_health *health = &client->state.health;
    if (!stream->has_clock ||
        (health->has_clock && stream->rtt > emlio_scheduler_report(client->scheduler).rtt))
        return;
    health->has_clock = true;
    health->clock_offset = stream->clock_lead + stream->rtt / 2;
}

static emlio_status take_opened(emlio_daemon_client *client, emlio_stream *stream, emlio_span body,
                                emlio_error *err)
{
    const emlio_open *open = &client->setup.open;
    emlio_manifest *wanted = open->has_snapshot ? NULL : &client->manifest;
    uint64_t snapshot;
    emlio_status rc = emlio_read_opened(body, client->url.text, client->url.windows, wanted,
                                        &snapshot, &stream->crops, err);
    if (rc == EMLIO_OK && wanted && emlio_manifest_is_empty(wanted) && *open->dataset)
        rc = emlio_fail(err, EMLIO_ESOURCE, "the daemon's dataset has no samples");
    if (rc == EMLIO_OK && !wanted && snapshot != open->snapshot)
        rc = emlio_fail(err, EMLIO_EDATA, "the daemon's dataset has changed since it was opened");
    if (rc == EMLIO_OK && !wanted)
        rc = emlio_check_opened(body, client->state.manifest, err);
    if (rc != EMLIO_OK) {
        stream->state = EMLIO_STREAM_OPENING;
        stream->refused = true;
        return rc;
    }
    if (wanted)
        adopt(client, wanted);
    compare_clocks(client, stream);
    emlio_scheduler_keep_one(client->scheduler, false);
    emlio_scheduler_up(client->scheduler, number_of(client, stream), stream->rtt, emlio_now());
    return EMLIO_OK;
}

static emlio_status check_reply(const emlio_data_head *reply, const emlio_inflight *inflight,
                                emlio_error *err)
{
    const emlio_request *request = inflight ? request_of(inflight) : NULL;
    if (!inflight || reply->id != inflight->id ||
        (request && reply->count > request->count - inflight->first_sample))
        return emlio_fail(err, EMLIO_ESOURCE, "the daemon sent a reply that was not asked for");
    return EMLIO_OK;
}

static emlio_status take_item(emlio_daemon_client *client, const emlio_inflight *inflight,
                              const emlio_stream_event *event, emlio_error *err)
{
    emlio_request *request = request_of(inflight);
    if (!request || inflight->first_sample + event->row != request->answered)
        return EMLIO_OK;
    emlio_sample item = event->item;
    if (emlio_crc32c(0, item.data, item.size) != item.crc) {
        /* The first time, the daemon's copy may be the cause; it will check, and say. */
        if (pending_of(request)->doubted)
            return emlio_fail(err, EMLIO_ESOURCE, "samples keep being damaged in transit");
        pending_of(request)->doubted = true;
        return EMLIO_OK;
    }
    emlio_sample_answer(&request->items[request->answered++], item);
    client->failing = false;
    client->state.health.progress++;
    emlio_scheduler_progressed(client->scheduler);
    if (request->answered == request->count) {
        client->state.health.samples += request->count;
        finish(client, request, NULL);
    }
    return EMLIO_OK;
}

static emlio_status take_event(emlio_daemon_client *client, emlio_stream *stream,
                               const emlio_stream_event *event, emlio_error *err)
{
    unsigned number = number_of(client, stream);
    switch (event->kind) {
    case EMLIO_STREAM_IDLE:
        break;
    case EMLIO_STREAM_INDEXING:
        client->failing = client->failing && client->state.manifest;
        client->state.done = event->done;
        client->state.total = event->total;
        client->state.health.progress += event->total > 0;
        break;
    case EMLIO_STREAM_OPENED:
        return take_opened(client, stream, event->body, err);
    case EMLIO_STREAM_REPLY:
        client->state.health.storage_wait += stream->reply.storage_wait_us * INT64_C(1000);
        emlio_cpu_energy_charge(
            &client->state.health.bill, stream->reply.cpu_us / 1e6,
            (emlio_cpu_power){stream->reply.milliwatts / 1e3, stream->reply.measured});
        return check_reply(&stream->reply, emlio_scheduler_expected(client->scheduler, number),
                           err);
    case EMLIO_STREAM_ITEM:
        return take_item(client, emlio_scheduler_expected(client->scheduler, number), event, err);
    case EMLIO_STREAM_LANDED:
        emlio_scheduler_replied(client->scheduler, number, emlio_now());
        break;
    }
    return EMLIO_OK;
}

/* Reads up to the end of one reply, so that streams take turns and requests keep going out. */
static void serve(emlio_daemon_client *client, emlio_stream *stream)
{
    emlio_error err;
    emlio_stream_event event;
    emlio_status rc;
    /* A handshake is not progress: a peer that hung up after each would be waited for for ever. */
    bool owes = emlio_scheduler_expected(client->scheduler, number_of(client, stream)) != NULL;
    do {
        rc = emlio_stream_next(stream, &event, &err);
        if (rc == EMLIO_OK)
            rc = take_event(client, stream, &event, &err);
    } while (rc == EMLIO_OK && event.kind != EMLIO_STREAM_IDLE &&
             event.kind != EMLIO_STREAM_LANDED);
    if (stream->heard > 0) {
        emlio_scheduler_received(client->scheduler, number_of(client, stream), stream->heard,
                                 emlio_now());
        client->state.health.progress += owes && !client->failing;
        stream->heard = 0;
    }
    if (rc != EMLIO_OK)
        lose(client, stream, &err);
}

/* Takes what has arrived without being enough to wake a stream: on a slow link, it is progress. */
static void sweep(emlio_daemon_client *client)
{
    int64_t now = emlio_now();
    if (now < client->sweep_at)
        return;
    client->sweep_at = now + SWEEP_PERIOD;
    for (emlio_stream *s = client->streams; s < client->streams + EMLIO_MAX_STREAMS; s++)
        s->channel.readable |= s->channel.wake_bytes > 1;
}

void emlio_daemon_client_turn(emlio_daemon_client *client)
{
    uint64_t failures = client->state.health.failures;
    client->setup.fast = emlio_scheduler_report(client->scheduler).rate > FAST_RATE;
    act(client);
    int timeout = emlio_scheduler_active(client->scheduler) ? TICK_MS : -1;
    for (size_t i = 0; i < EMLIO_MAX_STREAMS; i++)
        if (client->streams[i].channel.readable || client->state.health.failures != failures)
            timeout = 0;

    struct epoll_event events[EMLIO_MAX_STREAMS + 1];
    int count = epoll_wait(client->epoll, events, EMLIO_COUNT(events), timeout);
    for (int i = 0; i < count; i++) {
        emlio_stream *stream = events[i].data.ptr;
        if (stream)
            emlio_channel_note(&stream->channel, events[i].events);
        else
            emlio_wakeup_clear(client->bell);
    }
    sweep(client);
    for (size_t i = 0; i < EMLIO_MAX_STREAMS; i++)
        if (client->streams[i].channel.readable)
            serve(client, &client->streams[i]);
}

void emlio_daemon_client_add(emlio_daemon_client *client, emlio_request *request)
{
    pending_of(request)->doubted = false;
    pending_of(request)->entry.bytes = 1;
    for (uint32_t i = 0; i < request->count; i++)
        pending_of(request)->entry.bytes +=
            emlio_shard_mean_size(&client->state.manifest->shards[request->items[i].shard]);
    client->state.requests++;
    emlio_list_append(&client->requests, &request->task.link);
    emlio_scheduler_add(client->scheduler, &pending_of(request)->entry);
}

void emlio_daemon_client_drop_canceled(emlio_daemon_client *client)
{
    static const emlio_error canceled = {EMLIO_ECANCELED, "canceled"};
    EMLIO_LIST_EACH (link, &client->requests) {
        emlio_request *request = EMLIO_CONTAINER(link, emlio_request, task.link);
        if (atomic_load(&request->canceled))
            finish(client, request, &canceled);
    }
}

void emlio_daemon_client_wake(emlio_daemon_client *client)
{
    emlio_wakeup_signal(client->bell);
}

void emlio_daemon_client_report(const emlio_daemon_client *client, emlio_daemon_client_state *state)
{
    *state = client->state;
    emlio_scheduler_stats stats = emlio_scheduler_report(client->scheduler);
    state->rate = stats.rate;
    state->health.streams = stats.streams;
    state->health.rtt = stats.rtt;
    state->health.reconnects = stats.reconnects;
    state->health.hedged_bytes = stats.hedged_bytes;
    state->health.reply_time = stats.busy;
    state->health.daemons_down = client->failing && state->health.streams == 0;
}

emlio_status emlio_daemon_client_new(const emlio_url *url, emlio_credentials *credentials,
                                     int64_t timeout, const emlio_manifest *manifest,
                                     emlio_daemon_client **out, emlio_error *err)
{
    emlio_daemon_client *client = calloc(1, sizeof *client);
    if (!client)
        return emlio_fail_memory(err);
    client->url = *url;
    client->setup.open.protocol = EMLIO_PROTOCOL;
    memcpy(client->setup.open.dataset, url->dataset, sizeof url->dataset);
    client->setup.credentials = emlio_credentials_retain(credentials);
    client->setup.pool = emlio_buffer_pool_new(EMLIO_SOURCE_IDLE_BYTES);
    client->scheduler = emlio_scheduler_new(EMLIO_MIN(timeout / 4, 30 * EMLIO_SECOND));
    emlio_list_init(&client->requests);
    for (size_t i = 0; i < EMLIO_MAX_STREAMS; i++)
        client->streams[i].channel.fd = -1;

    emlio_status rc = emlio_poller_open(&client->epoll, &client->bell, err);
    if (rc == EMLIO_OK && (!client->scheduler || !client->setup.pool))
        rc = emlio_fail_memory(err);
    if (rc != EMLIO_OK) {
        emlio_daemon_client_free(client);
        return rc;
    }
    if (manifest)
        adopt(client, manifest);
    else
        emlio_scheduler_keep_one(client->scheduler, true);
    *out = client;
    return EMLIO_OK;
}

void emlio_daemon_client_free(emlio_daemon_client *client)
{
    for (size_t i = 0; i < EMLIO_MAX_STREAMS; i++)
        emlio_stream_close(&client->streams[i]);
    emlio_resolver_clear(&client->resolver);
    emlio_poller_close(client->epoll, client->bell);
    emlio_manifest_free(&client->manifest);
    emlio_scheduler_free(client->scheduler);
    emlio_buffer_pool_close(client->setup.pool);
    emlio_credentials_release(client->setup.credentials);
    free(client);
}
