/* A receiver is a thread with streams of its own. It carries out what its scheduler decides, checks
 * what arrives and completes requests. One takes a few gigabytes a second, so the others have no
 * streams until those before them are busy.
 *
 * A request's samples are accepted strictly in order, as each arrives and passes its checksum. So
 * whatever goes wrong, what it still lacks is a suffix, and that is what is asked for again. */
#include "source/daemon_client.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/mailbox.h"
#include "rpc/connection.h"
#include "wire/stream_scheduler.h"

/* Beyond this, letting bytes gather in the socket costs more in acknowledgements than it saves. */
#define FAST_RATE 400e6
#define RECHECK_PERIOD (100 * EMLIO_MS)
#define LOAD_PERIOD (200 * EMLIO_MS)
#define MAX_SILENCE (30 * EMLIO_SECOND)
enum {
    TICK_MS = 25,
    MAX_FOREIGN_GREETINGS = 3,
    BUSY_PERCENT = 75,
    FEW_REQUESTS = 4
};

typedef struct receiver_state {
    emlio_source_health health;
    double rate;
    const emlio_manifest *manifest; /* NULL until the daemon has sent it; then constant */
    bool permanent;                 /* there is no manifest, and retrying will not bring one */
    uint64_t done, total;           /* of the daemon's indexing */
} receiver_state;

typedef struct daemon_receiver {
    struct daemon_client *client;
    pthread_t thread;
    emlio_poller poller;
    emlio_mailbox mailbox;
    atomic_size_t load;       /* requests that have not completed */
    receiver_state published; /* under the client's lock; the rest is the thread's own */

    receiver_state state;
    emlio_conn_setup setup;
    emlio_endpoint endpoint;
    emlio_scheduler *scheduler;
    emlio_link requests;
    unsigned foreign_greetings;
    /* Since the last failure no sample has passed, so mere bytes do not count as progress. */
    bool failing;
    int64_t recheck_at, period_start, period_cpu;
    unsigned used; /* the later streams have never been opened */
    emlio_conn streams[EMLIO_MAX_STREAMS];
    bool takes_crops[EMLIO_MAX_STREAMS];
} daemon_receiver;

typedef struct daemon_client {
    emlio_source source;
    emlio_url url;
    emlio_credentials *credentials;
    int64_t timeout;
    unsigned wanted;         /* receivers */
    emlio_manifest manifest; /* the first receiver fills it */

    pthread_mutex_t lock;
    pthread_cond_t opened; /* the manifest has come, or a permanent failure has */
    unsigned started, active;
    daemon_receiver *receivers[EMLIO_MAX_RECEIVERS];
} daemon_client;

/* Kept in a request's scratch space. */
typedef struct pending_request {
    emlio_scheduler_entry entry;
    bool verify; /* a sample has failed its checksum */
} pending_request;

static pending_request *pending_of(emlio_request *request)
{
    _Static_assert(sizeof(pending_request) <= sizeof request->scratch, "it must fit");
    return (pending_request *)(void *)request->scratch;
}

static emlio_request *request_of(const emlio_inflight *inflight)
{
    return inflight->entry ? EMLIO_CONTAINER(inflight->entry, emlio_request, scratch) : NULL;
}

static void finish(daemon_receiver *r, emlio_request *request, const emlio_error *failure)
{
    emlio_scheduler_remove(&pending_of(request)->entry);
    emlio_list_remove(&request->task.link);
    atomic_fetch_sub(&r->load, 1);
    request->complete(request, failure);
}

static void lose_stream(daemon_receiver *r, unsigned stream, emlio_error *failure)
{
    emlio_conn *conn = &r->streams[stream];
    bool refused = conn->refused, foreign = conn->foreign, first = !r->state.manifest;
    /* A stream that is closed while nothing is wanted is not worth a warning. */
    if (conn->state != EMLIO_CONN_READY || refused || !emlio_list_empty(&r->requests)) {
        r->state.health.failures++;
        r->state.health.last_failure = *failure;
        r->failing = true;
    }
    emlio_conn_close(conn);
    emlio_scheduler_down(r->scheduler, stream, emlio_now());
    if (emlio_scheduler_report(r->scheduler).streams > 0)
        return;
    r->foreign_greetings += foreign;
    bool permanent = first ? refused || r->foreign_greetings >= MAX_FOREIGN_GREETINGS
                           : refused && failure->status != EMLIO_ESOURCE;
    if (!permanent)
        return;
    /* Retrying will not help these requests. Later ones try afresh. */
    r->state.permanent = first;
    emlio_error_prefix(failure, "%s", r->client->url.text);
    EMLIO_LIST_EACH (link, &r->requests)
        finish(r, EMLIO_CONTAINER(link, emlio_request, task.link), failure);
}

static void adopt(daemon_receiver *r, const emlio_manifest *manifest)
{
    r->state.manifest = manifest;
    r->setup.open.has_snapshot = true;
    r->setup.open.snapshot = manifest->snapshot;
    r->setup.open.stamp = manifest->stamp;
}

/* The first OPENED brings the manifest, and every later one must agree with it. */
static emlio_status read_opened(daemon_receiver *r, emlio_span body, bool *crops, emlio_error *err)
{
    const emlio_url *url = &r->client->url;
    emlio_manifest *first = r->state.manifest ? NULL : &r->client->manifest;
    uint64_t snapshot;
    emlio_status rc =
        emlio_read_opened(body, url->text, url->windows, first, &snapshot, crops, err);
    if (rc != EMLIO_OK)
        return rc;
    if (!first && snapshot != r->setup.open.snapshot)
        return emlio_fail(err, EMLIO_EDATA, "the daemon's dataset has changed since it was opened");
    if (!first)
        return emlio_check_opened(body, r->state.manifest, err);
    if (emlio_manifest_is_empty(first) && *url->dataset)
        return emlio_fail(err, EMLIO_ESOURCE, "the daemon's dataset has no samples");
    adopt(r, first);
    return EMLIO_OK;
}

static emlio_status take_opened(daemon_receiver *r, unsigned stream, emlio_span body,
                                emlio_error *err)
{
    emlio_conn *conn = &r->streams[stream];
    emlio_status rc = read_opened(r, body, &r->takes_crops[stream], err);
    conn->refused = rc != EMLIO_OK;
    if (rc != EMLIO_OK)
        return rc;
    /* The HELLO took half a round trip. The quickest handshake was the least disturbed. */
    emlio_source_health *health = &r->state.health;
    if (conn->has_clock &&
        (!health->has_clock || conn->rtt <= emlio_scheduler_report(r->scheduler).rtt)) {
        health->has_clock = true;
        health->clock_offset = conn->clock_lead + conn->rtt / 2;
    }
    emlio_scheduler_keep_one(r->scheduler, false);
    emlio_scheduler_up(r->scheduler, stream, conn->rtt, emlio_now());
    return EMLIO_OK;
}

static emlio_status take_reply(daemon_receiver *r, const emlio_inflight *inflight,
                               const emlio_data_head *reply, emlio_error *err)
{
    r->state.health.storage_wait += reply->storage_wait_us * INT64_C(1000);
    emlio_cpu_power power = {.watts = reply->milliwatts / 1e3, .measured = reply->measured};
    emlio_cpu_energy_charge(&r->state.health.bill, reply->cpu_us / 1e6, power);
    const emlio_request *request = inflight ? request_of(inflight) : NULL;
    if (!inflight || reply->id != inflight->id ||
        (request && reply->count > request->count - inflight->first_sample))
        return emlio_fail(err, EMLIO_ESOURCE, "the daemon sent a reply that was not asked for");
    return EMLIO_OK;
}

static emlio_status take_sample(daemon_receiver *r, const emlio_inflight *inflight,
                                const emlio_conn_event *event, emlio_error *err)
{
    emlio_request *request = request_of(inflight);
    if (!request || inflight->first_sample + event->row != request->answered)
        return EMLIO_OK;
    if (emlio_crc32c(0, event->sample.data, event->sample.size) != event->sample.crc) {
        /* The first time, the daemon's copy may be the cause; it will check, and say. */
        if (pending_of(request)->verify)
            return emlio_fail(err, EMLIO_ESOURCE, "samples keep being damaged in transit");
        pending_of(request)->verify = true;
        return EMLIO_OK;
    }
    emlio_sample_answer(&request->items[request->answered++], event->sample);
    r->failing = false;
    r->state.health.progress++;
    emlio_scheduler_progressed(r->scheduler);
    if (request->answered == request->count) {
        r->state.health.samples += request->count;
        finish(r, request, NULL);
    }
    return EMLIO_OK;
}

static emlio_status take_event(daemon_receiver *r, unsigned stream, const emlio_conn_event *event,
                               emlio_error *err)
{
    const emlio_inflight *inflight = emlio_scheduler_expected(r->scheduler, stream);
    switch (event->kind) {
    case EMLIO_CONN_PROGRESS:
        r->failing = r->failing && r->state.manifest;
        r->state.done = event->done;
        r->state.total = event->total;
        r->state.health.progress += event->total > 0;
        return EMLIO_OK;
    case EMLIO_CONN_OPENED:
        return take_opened(r, stream, event->body, err);
    case EMLIO_CONN_REPLY:
        return take_reply(r, inflight, &r->streams[stream].reply, err);
    case EMLIO_CONN_SAMPLE:
        return take_sample(r, inflight, event, err);
    case EMLIO_CONN_REPLY_END:
        emlio_scheduler_replied(r->scheduler, stream, emlio_now());
        return EMLIO_OK;
    default:
        return EMLIO_OK;
    }
}

/* Reads up to the end of one reply, so that streams take turns and requests keep going out. */
static void receive(daemon_receiver *r, unsigned stream)
{
    emlio_conn *conn = &r->streams[stream];
    emlio_error err;
    emlio_conn_event event;
    emlio_status rc;
    /* A handshake is not progress: a peer that hung up after each would be waited for for ever. */
    bool owes = emlio_scheduler_expected(r->scheduler, stream) != NULL;
    do {
        rc = emlio_conn_next(conn, &event, &err);
        if (rc == EMLIO_OK)
            rc = take_event(r, stream, &event, &err);
    } while (rc == EMLIO_OK && event.kind != EMLIO_CONN_IDLE && event.kind != EMLIO_CONN_REPLY_END);
    if (conn->received > 0) {
        emlio_scheduler_received(r->scheduler, stream, conn->received, emlio_now());
        r->state.health.progress += owes && !r->failing;
        conn->received = 0;
    }
    if (rc != EMLIO_OK)
        lose_stream(r, stream, &err);
}

static void send_request(daemon_receiver *r, emlio_inflight *inflight)
{
    emlio_request *request = request_of(inflight);
    inflight->first_sample = request->answered;
    emlio_read_head head = {.id = inflight->id,
                            .count = request->count - request->answered,
                            .whole = request->selection->whole,
                            .verify = pending_of(request)->verify,
                            .windows = r->client->url.windows};
    if (r->takes_crops[inflight->stream])
        head.crops = request->selection->crops;
    emlio_write_read(&r->streams[inflight->stream].channel.out, &head, request->selection->names,
                     request->items + request->answered);
}

static void time_out(daemon_receiver *r, unsigned stream)
{
    emlio_error err = {EMLIO_ESOURCE, "the daemon does not answer"};
    if (r->streams[stream].state == EMLIO_CONN_RESOLVING)
        emlio_error_set(&err, EMLIO_ESOURCE, "cannot resolve %s: the look-up takes too long",
                        r->endpoint.address.host);
    else if (r->streams[stream].state == EMLIO_CONN_GREETING && !r->state.manifest)
        emlio_error_set(&err, EMLIO_ESOURCE,
                        "it does not answer: it is unreachable, stopped or no EMLIO daemon");
    lose_stream(r, stream, &err);
}

static void follow_scheduler(daemon_receiver *r)
{
    int64_t now = emlio_now();
    for (emlio_scheduler_action action; emlio_scheduler_step(r->scheduler, now, &action);) {
        if (action.kind == EMLIO_SEND) {
            send_request(r, action.inflight);
        } else if (action.kind == EMLIO_CONNECT) {
            r->used = EMLIO_MAX(r->used, action.stream + 1);
            emlio_conn_open(&r->streams[action.stream], &r->setup, &r->endpoint);
            receive(r, action.stream);
        } else {
            time_out(r, action.stream);
        }
    }
    emlio_error err;
    for (unsigned i = 0; i < r->used; i++)
        if (emlio_channel_flush(&r->streams[i].channel, &err) != EMLIO_OK)
            lose_stream(r, i, &err);
}

/* Sends what is due, sleeps until something happens, and deals with it. */
static void take_turn(daemon_receiver *r)
{
    uint64_t failures = r->state.health.failures;
    r->setup.fast = emlio_scheduler_report(r->scheduler).rate > FAST_RATE;
    follow_scheduler(r);
    int timeout = emlio_scheduler_active(r->scheduler) ? TICK_MS : -1;
    for (unsigned i = 0; i < r->used; i++)
        if (emlio_channel_readable(&r->streams[i].channel) || r->state.health.failures != failures)
            timeout = 0;
    emlio_poller_wait(&r->poller, timeout, NULL);

    /* On a slow link, bytes that are too few to wake a stream are still progress. */
    int64_t now = emlio_now();
    bool recheck = now >= r->recheck_at;
    if (recheck)
        r->recheck_at = now + RECHECK_PERIOD;
    for (unsigned i = 0; i < r->used; i++) {
        if (recheck)
            emlio_transport_recheck(r->streams[i].channel.transport);
        if (emlio_conn_is_due(&r->streams[i]))
            receive(r, i);
    }
}

/* False once the thread is to end. */
static bool take_mail(daemon_receiver *r)
{
    emlio_mail mail;
    emlio_mailbox_take(&r->mailbox, 0, &mail);
    for (emlio_link *link; (link = emlio_list_pop(&mail.messages));) {
        emlio_request *request = EMLIO_CONTAINER(link, emlio_request, task.link);
        uint64_t bytes = 1 + emlio_expected_bytes(r->state.manifest, request->selection,
                                                  request->items, request->count);
        *pending_of(request) = (pending_request){.entry.bytes = bytes};
        emlio_list_append(&r->requests, link);
        emlio_scheduler_add(r->scheduler, &pending_of(request)->entry);
    }
    if (!mail.cancels)
        return true;
    EMLIO_LIST_EACH (link, &r->requests) {
        emlio_request *request = EMLIO_CONTAINER(link, emlio_request, task.link);
        if (atomic_load(&request->canceled))
            finish(r, request, &(emlio_error){EMLIO_ECANCELED, "canceled"});
    }
    return !mail.stop;
}

/* Whether a period has just ended in which the thread had little time to spare. */
static bool was_busy(daemon_receiver *r)
{
    int64_t now = emlio_now(), period = now - r->period_start;
    if (period < LOAD_PERIOD)
        return false;
    int64_t cpu = emlio_read_clock(CLOCK_THREAD_CPUTIME_ID), used = cpu - r->period_cpu;
    r->period_start = now;
    r->period_cpu = cpu;
    return used > period / 100 * BUSY_PERCENT;
}

static void publish(daemon_receiver *r)
{
    emlio_scheduler_stats stats = emlio_scheduler_report(r->scheduler);
    emlio_source_health *health = &r->state.health;
    r->state.rate = stats.rate;
    health->streams = stats.streams;
    health->rtt = stats.rtt;
    health->reconnects = stats.reconnects;
    health->hedged_bytes = stats.hedged_bytes;
    health->reply_time = stats.busy;
    health->daemons_down = r->failing && stats.streams == 0;

    daemon_client *client = r->client;
    bool busy = was_busy(r);
    pthread_mutex_lock(&client->lock);
    if (r->state.manifest != r->published.manifest || r->state.permanent != r->published.permanent)
        pthread_cond_signal(&client->opened);
    r->published = r->state;
    if (busy && r == client->receivers[client->active - 1] && client->active < client->started)
        client->active++;
    pthread_mutex_unlock(&client->lock);
}

static void *run(void *receiver)
{
    while (take_mail(receiver)) {
        take_turn(receiver);
        publish(receiver);
    }
    return NULL;
}

static void free_receiver(daemon_receiver *r)
{
    for (unsigned i = 0; i < r->used; i++)
        emlio_conn_close(&r->streams[i]);
    emlio_resolver_clear(&r->endpoint.resolver);
    emlio_mailbox_destroy(&r->mailbox);
    emlio_poller_close(&r->poller);
    free(r->scheduler);
    emlio_buffer_pool_close(r->setup.pool);
    free(r);
}

/* The first one fetches the manifest. The others read the same snapshot, and connect on demand. */
static emlio_status start_receiver(daemon_client *client, emlio_error *err)
{
    daemon_receiver *r = calloc(1, sizeof *r);
    if (!r)
        return emlio_fail_memory(err);
    r->client = client;
    r->period_start = emlio_now();
    r->endpoint.address = client->url.address;
    r->setup = (emlio_conn_setup){.open.protocol = EMLIO_PROTOCOL,
                                  .credentials = client->credentials,
                                  .poller = &r->poller,
                                  .pool = emlio_buffer_pool_new(EMLIO_SOURCE_IDLE_BYTES)};
    memcpy(r->setup.open.dataset, client->url.dataset, sizeof client->url.dataset);
    r->scheduler =
        emlio_scheduler_new(EMLIO_MIN(client->timeout / 4, MAX_SILENCE), (uint64_t)emlio_now());
    emlio_list_init(&r->requests);
    emlio_status rc = emlio_poller_open(&r->poller, err);
    emlio_mailbox_init(&r->mailbox, r->poller.wakeup);
    if (rc == EMLIO_OK && (!r->scheduler || !r->setup.pool))
        rc = emlio_fail_memory(err);
    if (rc != EMLIO_OK)
        goto free_receiver;
    if (client->source.manifest)
        adopt(r, client->source.manifest);
    emlio_scheduler_keep_one(r->scheduler, !client->source.manifest);

    pthread_mutex_lock(&client->lock);
    rc = emlio_thread_start(&r->thread, "emlio-net", run, r, err);
    if (rc == EMLIO_OK)
        client->receivers[client->started++] = r;
    pthread_mutex_unlock(&client->lock);
    if (rc == EMLIO_OK)
        return EMLIO_OK;
free_receiver:
    free_receiver(r);
    return rc;
}

/* About how long a request would wait there. A receiver that has just been added starts with cold
 * streams, so it gets a few requests at a time, and more as its rate grows. */
static double delay_of(const daemon_receiver *r)
{
    size_t load = atomic_load(&r->load);
    return load < FEW_REQUESTS ? 0 : (double)load / (r->published.rate + 1);
}

static void client_submit(emlio_source *source, emlio_request *request)
{
    daemon_client *client = (daemon_client *)source;
    pthread_mutex_lock(&client->lock);
    daemon_receiver *best = client->receivers[0];
    for (unsigned i = 1; i < client->active; i++)
        if (delay_of(client->receivers[i]) < delay_of(best))
            best = client->receivers[i];
    atomic_fetch_add(&best->load, 1);
    pthread_mutex_unlock(&client->lock);
    emlio_mailbox_post(&best->mailbox, &request->task.link);
}

static void client_notice_cancels(emlio_source *source)
{
    daemon_client *client = (daemon_client *)source;
    pthread_mutex_lock(&client->lock);
    for (unsigned i = 0; i < client->active; i++)
        emlio_mailbox_post_cancels(&client->receivers[i]->mailbox, false);
    pthread_mutex_unlock(&client->lock);
}

static void client_health(emlio_source *source, emlio_source_health *health)
{
    daemon_client *client = (daemon_client *)source;
    pthread_mutex_lock(&client->lock);
    for (unsigned i = 0; i < client->active; i++)
        emlio_source_health_add(health, &client->receivers[i]->published.health);
    pthread_mutex_unlock(&client->lock);
    health->daemons = 1;
    health->daemons_down = health->daemons_down > 0 && health->streams == 0;
}

static bool client_wait_open(emlio_source *source, int64_t timeout, emlio_source_opening *opening)
{
    daemon_client *client = (daemon_client *)source;
    const receiver_state *state = &client->receivers[0]->published;
    pthread_mutex_lock(&client->lock);
    if (!state->manifest && timeout > 0)
        emlio_cond_wait_until(&client->opened, &client->lock, emlio_now() + timeout);
    *opening = (emlio_source_opening){.down = state->health.daemons_down > 0,
                                      .permanent = state->permanent,
                                      .failure = state->health.last_failure,
                                      .done = state->done,
                                      .total = state->total};
    const emlio_manifest *manifest = state->manifest;
    pthread_mutex_unlock(&client->lock);
    if (!manifest || source->manifest)
        return manifest != NULL;
    source->manifest = manifest;
    /* The first receiver can do all the work, so failing to start the others is no error. */
    while (client->started < client->wanted && start_receiver(client, NULL) == EMLIO_OK)
        continue;
    return true;
}

static void client_free(emlio_source *source)
{
    daemon_client *client = (daemon_client *)source;
    for (unsigned i = 0; i < client->started; i++) {
        emlio_mailbox_post_cancels(&client->receivers[i]->mailbox, true);
        pthread_join(client->receivers[i]->thread, NULL);
    }
    for (unsigned i = 0; i < client->started; i++)
        free_receiver(client->receivers[i]);
    emlio_manifest_free(&client->manifest);
    pthread_cond_destroy(&client->opened);
    pthread_mutex_destroy(&client->lock);
    emlio_credentials_release(client->credentials);
    free(client);
}

static const emlio_source_ops client_ops = {.submit = client_submit,
                                            .notice_cancels = client_notice_cancels,
                                            .health = client_health,
                                            .wait_open = client_wait_open,
                                            .free = client_free};

emlio_status emlio_daemon_client_start(const emlio_url *url, emlio_credentials *credentials,
                                       int64_t timeout, unsigned receivers, emlio_source **out,
                                       emlio_error *err)
{
    daemon_client *client = malloc(sizeof *client);
    if (!client)
        return emlio_fail_memory(err);
    *client = (daemon_client){.source = {.ops = &client_ops, .name = client->url.text},
                              .url = *url,
                              .credentials = emlio_credentials_retain(credentials),
                              .timeout = timeout,
                              .wanted = EMLIO_MIN(receivers, EMLIO_MAX_RECEIVERS),
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .active = 1};
    emlio_cond_init(&client->opened);
    emlio_status rc = start_receiver(client, err);
    if (rc != EMLIO_OK) {
        client_free(&client->source);
        return rc;
    }
    *out = &client->source;
    return EMLIO_OK;
}
