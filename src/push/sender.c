/* emlio_push. Each receiver has a prefetcher, as its rank's loader would, and streams, each a
 * thread with a PUSH socket. The streams take batches from the prefetcher in turn, then encode and
 * send them side by side. Receivers do not wait for each other. The caller's thread supervises the
 * connections, and is the only one that talks to the watch. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/thread.h"
#include "base/watch.h"
#include "dataset/class_folders.h"
#include "energy/monitor.h"
#include "loader/dataset.h"
#include "loader/options.h"
#include "loader/prefetcher.h"
#include "push/push_conn.h"
#include "rpc/credentials.h"

#define FAILURE_NOTICE_TIME EMLIO_SECOND /* for telling the receivers of a failure */
enum {
    MAX_STREAMS = 4096
};

typedef struct push_sender push_sender;

typedef struct destination {
    emlio_address address;
    emlio_prefetcher *prefetcher;
    pthread_cond_t changed;
    uint64_t turn;   /* the number of the message to be taken next */
    uint64_t errors; /* in that message's epoch */
    uint64_t sent;
    emlio_epoch_logger logger;
} destination;

typedef struct send_stream {
    push_sender *sender;
    destination *to;
    emlio_envelope envelope;
    uint64_t number; /* of its next message */
    emlio_push_conn *conn;
    pthread_t thread;
    bool started, open;
} send_stream;

struct push_sender {
    emlio_pipeline_setup setup;
    emlio_batch_schema *schema;
    bool has_classes;
    const char *sink;
    emlio_monitor *monitor;
    emlio_cpu_account account;
    emlio_push_auth auth;
    emlio_envelope envelope;
    int64_t timeout;
    uint64_t messages; /* to each receiver */
    void *context;
    emlio_buffer_pool *pool;
    destination *destinations;
    send_stream *streams;
    zmq_pollitem_t *poll_items;
    size_t destination_count, stream_count;

    pthread_mutex_t lock; /* for the rest, each destination's turn and each stream's `open` */
    emlio_error failure;  /* the first */
    emlio_strvec warnings;
    uint64_t batches, samples, bytes, replaced;
    int64_t began_at;
    bool stopping;
};

static void fail(push_sender *s, const emlio_error *failure)
{
    pthread_mutex_lock(&s->lock);
    if (s->failure.status == EMLIO_OK)
        s->failure = *failure;
    for (size_t i = 0; i < s->destination_count; i++)
        pthread_cond_broadcast(&s->destinations[i].changed);
    pthread_mutex_unlock(&s->lock);
}

/* The watch of a stream's prefetcher. */
static bool collect_warning(void *context, const emlio_event *event)
{
    push_sender *s = context;
    pthread_mutex_lock(&s->lock);
    if (event->kind == EMLIO_EVENT_WARNING)
        emlio_strvec_add(&s->warnings, event->text);
    bool go_on = s->failure.status == EMLIO_OK;
    pthread_mutex_unlock(&s->lock);
    return go_on;
}

static bool await_turn(send_stream *st)
{
    push_sender *s = st->sender;
    pthread_mutex_lock(&s->lock);
    while (s->failure.status == EMLIO_OK && (!st->open || st->to->turn != st->number))
        pthread_cond_wait(&st->to->changed, &s->lock);
    bool go_on = s->failure.status == EMLIO_OK;
    pthread_mutex_unlock(&s->lock);
    return go_on;
}

static emlio_status take(send_stream *st, emlio_batch_result *result, emlio_error *err)
{
    push_sender *s = st->sender;
    destination *d = st->to;
    const emlio_watch watch = {collect_warning, s};
    if (!await_turn(st))
        return emlio_fail(err, EMLIO_ECANCELED, "interrupted");
    emlio_status rc = emlio_prefetcher_take(d->prefetcher, true, &watch, result, err);
    if (rc != EMLIO_OK)
        return rc;
    if (st->envelope.step == 0)
        d->errors = 0;
    rc = emlio_batch_result_accept(result, &s->setup, d->errors, &watch, err);
    if (rc != EMLIO_OK) {
        emlio_batch_result_clear(result);
        return rc;
    }
    d->errors += result->replaced.count;
    pthread_mutex_lock(&s->lock);
    d->turn++;
    pthread_cond_broadcast(&d->changed);
    pthread_mutex_unlock(&s->lock);
    return EMLIO_OK;
}

/* With the lock. Streams finish out of turn, so an epoch begins with whichever of its batches is
 * first, and ends once as many have gone as it has. */
static void log_batch(const send_stream *st, uint64_t samples, uint64_t bytes)
{
    destination *d = st->to;
    uint64_t steps = st->envelope.steps;
    if (d->sent % steps == 0)
        emlio_epoch_logger_begin_epoch(&d->logger, d->sent / steps);
    emlio_epoch_logger_batch(&d->logger, "batch_sent", d->sent % steps, samples, (int64_t)bytes);
    if (++d->sent % steps == 0)
        emlio_epoch_logger_end_epoch(&d->logger);
}

static emlio_status send_batch(send_stream *st, emlio_error *err)
{
    push_sender *s = st->sender;
    emlio_batch_result result;
    emlio_encoded_message message;
    emlio_status rc = take(st, &result, err);
    if (rc != EMLIO_OK)
        return rc;
    uint64_t samples = result.raw->count, replaced = result.replaced.count;
    rc = emlio_message_encode(&st->envelope, s->schema->manifest, s->has_classes, result.raw,
                              s->pool, &message, err);
    emlio_batch_result_clear(&result);
    if (rc == EMLIO_OK)
        rc = emlio_push_conn_send(st->conn, message,
                                  st->number + st->envelope.streams >= s->messages, err);
    if (rc != EMLIO_OK)
        return rc;
    pthread_mutex_lock(&s->lock);
    log_batch(st, samples, message.size);
    s->batches++;
    s->samples += samples;
    s->replaced += replaced;
    s->bytes += message.size;
    pthread_mutex_unlock(&s->lock);
    return EMLIO_OK;
}

/* Only a receiver that may have the samples is told why the sender stops. */
static void send_failure(send_stream *st)
{
    push_sender *s = st->sender;
    pthread_mutex_lock(&s->lock);
    while (!st->open && !s->stopping)
        pthread_cond_wait(&st->to->changed, &s->lock);
    bool open = st->open;
    pthread_mutex_unlock(&s->lock);
    emlio_encoded_message message;
    if (open && emlio_message_encode_failure(&st->envelope, &s->failure, s->pool, &message, NULL) ==
                    EMLIO_OK)
        emlio_push_conn_send(st->conn, message, true, NULL);
}

static void *run_stream(void *argument)
{
    send_stream *st = argument;
    push_sender *s = st->sender;
    emlio_error err;
    for (; st->number < s->messages; st->number += st->envelope.streams) {
        st->envelope.epoch = st->number / st->envelope.steps;
        st->envelope.step = st->number % st->envelope.steps;
        if (send_batch(st, &err) == EMLIO_OK)
            continue;
        fail(s, &err);
        send_failure(st);
        break;
    }
    return NULL;
}

/* How many streams may still get something across. */
static size_t check_streams(push_sender *s)
{
    size_t busy = 0;
    for (send_stream *st = s->streams; st < s->streams + s->stream_count; st++) {
        emlio_error err;
        err.status = EMLIO_OK;
        emlio_push_conn_state state = emlio_push_conn_check(st->conn, &err);
        if (err.status != EMLIO_OK)
            fail(s, &err);
        busy += state == EMLIO_PUSH_CONN_CONNECTING || state == EMLIO_PUSH_CONN_OPEN;
        if (state == EMLIO_PUSH_CONN_OPEN && !st->open) {
            pthread_mutex_lock(&s->lock);
            s->began_at = s->began_at ? s->began_at : emlio_now();
            st->open = true;
            pthread_cond_broadcast(&st->to->changed);
            pthread_mutex_unlock(&s->lock);
        }
    }
    return busy;
}

/* Whether nothing has failed. */
static bool report(push_sender *s, const emlio_watch *watch)
{
    pthread_mutex_lock(&s->lock);
    emlio_strvec warnings = s->warnings;
    s->warnings = (emlio_strvec){0};
    uint64_t done = s->batches;
    bool ok = s->failure.status == EMLIO_OK;
    pthread_mutex_unlock(&s->lock);
    for (size_t i = 0; i < warnings.count; i++)
        emlio_watch_log(watch, EMLIO_EVENT_WARNING, "%s", warnings.items[i]);
    emlio_strvec_free(&warnings);
    emlio_error err;
    if (!ok || emlio_watch_progress(watch, "pushing", done, s->messages * s->destination_count,
                                    &err) == EMLIO_OK)
        return ok;
    fail(s, &err);
    return false;
}

static void supervise(push_sender *s, const emlio_watch *watch)
{
    int64_t deadline = INT64_MAX;
    for (size_t busy = s->stream_count; busy > 0 && emlio_now() < deadline;) {
        for (size_t i = 0; i < s->stream_count; i++)
            s->poll_items[i] = emlio_push_conn_poll_item(s->streams[i].conn);
        emlio_zmq.poll(s->poll_items, (int)s->stream_count, EMLIO_WATCH_PERIOD / EMLIO_MS);
        busy = check_streams(s);
        if (!report(s, watch))
            deadline = EMLIO_MIN(deadline, emlio_now() + FAILURE_NOTICE_TIME);
    }
}

#define AT(member) EMLIO_OPTION_AT(push_sender, member)
const emlio_option emlio_push_option_table[] = {
    {"epochs", EMLIO_OPTION_INT, AT(envelope.epochs), .min = 1, .max = INT32_MAX, .initial = "1",
     .help = "passes over the data"},
    {"threads", EMLIO_OPTION_INT, AT(envelope.streams), .min = 1, .max = EMLIO_PUSH_MAX_STREAMS,
     .initial = "1", .help = "sending threads, and connections, for each receiver"},
    {.type = EMLIO_OPTION_GROUP, AT(setup), .group = emlio_pipeline_option_table},
    {"energy", EMLIO_OPTION_PATH, AT(sink), .value = "SINK",
     .help = "log energy and batches to a file or InfluxDB"},
    {"timeout", EMLIO_OPTION_TIME, AT(timeout), .unset = "the dataset's",
     .help = "give up on a source or a receiver that is silent for this long"},
    {.type = EMLIO_OPTION_GROUP, AT(auth), .group = emlio_push_auth_option_table},
    {0}};

static emlio_status read_options(push_sender *s, const char *const *options, emlio_error *err)
{
    const emlio_plan *plan = &s->setup.plan;
    emlio_status rc = emlio_options_read(emlio_push_option_table, options, s, err);
    if (rc == EMLIO_OK)
        rc = emlio_push_auth_derive_keys(&s->auth, err);
    if (rc == EMLIO_OK)
        rc = emlio_plan_check(plan, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_envelope *envelope = &s->envelope;
    envelope->world_size = plan->world_size;
    envelope->batch_size = plan->batch_size;
    envelope->seed = plan->seed;
    envelope->steps = emlio_plan_steps(plan);
    if (envelope->steps > UINT32_MAX)
        return emlio_fail(err, EMLIO_EINVAL,
                          "an epoch has too many steps: use a larger batch size");
    s->messages = envelope->epochs * envelope->steps;
    envelope->streams = EMLIO_MIN(envelope->streams, s->messages);
    if (plan->world_size * s->envelope.streams > MAX_STREAMS)
        return emlio_fail(err, EMLIO_EINVAL, "receivers times threads must not exceed %d",
                          MAX_STREAMS);
    return emlio_draw_identity(&s->envelope.sender, err);
}

static emlio_status add_destination(push_sender *s, const char *endpoint, emlio_error *err)
{
    destination *d = &s->destinations[s->destination_count];
    s->setup.plan.rank = (uint32_t)s->destination_count++;
    pthread_cond_init(&d->changed, NULL);
    d->logger = (emlio_epoch_logger){.role = "push", .name = endpoint, .rank = s->setup.plan.rank};
    emlio_epoch_logger_set_monitor(&d->logger, s->monitor);
    emlio_status rc = emlio_endpoint_parse(endpoint, &d->address, err);
    if (rc != EMLIO_OK)
        return rc;
    if (!*d->address.host || !d->address.port)
        return emlio_fail(err, EMLIO_EINVAL, "%s: a receiver needs a host and a port", endpoint);
    for (const destination *other = s->destinations; other < d; other++)
        if (other->address.port == d->address.port &&
            strcmp(other->address.host, d->address.host) == 0)
            return emlio_fail(err, EMLIO_EINVAL, "the receiver %s is listed twice", endpoint);
    return emlio_prefetcher_new(&s->setup, EMLIO_AUTOMATIC_BUDGET, s->timeout, &d->prefetcher, err);
}

static emlio_status add_stream(push_sender *s, emlio_error *err)
{
    size_t rank = s->stream_count / s->envelope.streams,
           stream = s->stream_count % s->envelope.streams;
    send_stream *st = &s->streams[s->stream_count++];
    *st = (send_stream){
        .sender = s, .to = &s->destinations[rank], .envelope = s->envelope, .number = stream};
    st->envelope.rank = rank;
    emlio_status rc =
        emlio_push_conn_open(s->context, &st->to->address, &s->auth, s->timeout, &st->conn, err);
    if (rc != EMLIO_OK)
        return rc;
    rc = emlio_thread_start(&st->thread, "emlio-push", run_stream, st, err);
    st->started = rc == EMLIO_OK;
    return rc;
}

static emlio_status start(push_sender *s, emlio_names receivers, emlio_error *err)
{
    size_t streams = receivers.count * s->envelope.streams;
    s->destinations = calloc(receivers.count, sizeof *s->destinations);
    s->streams = calloc(streams, sizeof *s->streams);
    s->poll_items = calloc(streams, sizeof *s->poll_items);
    s->pool = emlio_buffer_pool_new(EMLIO_SOURCE_IDLE_BYTES);
    if (!s->destinations || !s->streams || !s->poll_items || !s->pool)
        return emlio_fail_memory(err);
    /* All of each sample is fetched, since the receivers' fields are not known here. */
    emlio_status rc = emlio_batch_schema_of_everything(s->setup.source->manifest,
                                                       EMLIO_VERIFY_NOTHING, &s->schema, err);
    s->setup.schema = s->schema;
    s->has_classes = emlio_class_folders_check(s->setup.source->manifest, NULL) == EMLIO_OK;
    if (rc == EMLIO_OK)
        rc = emlio_monitor_for_sink(s->sink, &s->monitor, err);
    emlio_cpu_scope scope = emlio_cpu_account_enter(&s->account);
    for (size_t i = 0; i < receivers.count && rc == EMLIO_OK; i++)
        rc = add_destination(s, receivers.items[i], err);
    unsigned cpus = emlio_usable_cpus();
    if (rc == EMLIO_OK)
        rc = emlio_zmq_start((unsigned)EMLIO_MIN(streams, cpus),
                             streams * EMLIO_PUSH_CONN_DESCRIPTORS, &s->context, err);
    for (size_t i = 0; i < streams && rc == EMLIO_OK; i++)
        rc = add_stream(s, err);
    emlio_cpu_account_leave(&scope);
    return rc;
}

static void stop(push_sender *s)
{
    pthread_mutex_lock(&s->lock);
    s->stopping = true;
    bool failed = s->failure.status != EMLIO_OK;
    for (size_t i = 0; i < s->destination_count; i++)
        pthread_cond_broadcast(&s->destinations[i].changed);
    pthread_mutex_unlock(&s->lock);
    if (s->context && failed)
        emlio_zmq.ctx_shutdown(s->context);
    for (size_t i = 0; i < s->stream_count; i++) {
        if (s->streams[i].started)
            pthread_join(s->streams[i].thread, NULL);
        emlio_push_conn_close(s->streams[i].conn);
    }
    emlio_zmq_end(s->context);
    for (size_t i = 0; i < s->stream_count; i++)
        free(s->streams[i].conn);
    for (size_t i = 0; i < s->destination_count; i++) {
        emlio_prefetcher_free(s->destinations[i].prefetcher);
        emlio_epoch_logger_set_monitor(&s->destinations[i].logger, NULL);
        pthread_cond_destroy(&s->destinations[i].changed);
    }
    emlio_batch_schema_free(s->schema);
    emlio_buffer_pool_close(s->pool);
    emlio_strvec_free(&s->warnings);
    free(s->poll_items);
    free(s->streams);
    free(s->destinations);
}

static emlio_status summarise(const push_sender *s, int64_t ended_at, char **json, emlio_error *err)
{
    *json =
        emlio_text_format("{\"batches\": %" PRIu64 ", \"samples\": %" PRIu64 ", \"bytes\": %" PRIu64
                          ", \"bad_samples\": %" PRIu64 ", \"seconds\": %" PRId64 "e-9}",
                          s->batches, s->samples, s->bytes, s->replaced, ended_at - s->began_at);
    return *json ? EMLIO_OK : emlio_fail_memory(err);
}

emlio_status emlio_push(emlio_dataset *dataset, const char *const *endpoints, size_t batch_size,
                        const char *const *options, const emlio_watch *watch, char **json,
                        emlio_error *err)
{
    emlio_names receivers = emlio_names_of(endpoints);
    if (receivers.count == 0)
        return emlio_fail(err, EMLIO_EINVAL, "a receiver is needed");
    push_sender s = {.setup = {dataset->source, .threads = 1, .ordered = true, .keep_raw = true},
                     .auth.plaintext = emlio_plaintext_by_default(),
                     .timeout = dataset->timeout};
    s.setup.plan = (emlio_plan){.samples = dataset->info.samples,
                                .batch_size = (uint32_t)EMLIO_MIN(batch_size, UINT32_MAX),
                                .world_size = (uint32_t)receivers.count};
    emlio_status rc = emlio_dataset_check_process(dataset, err);
    if (rc == EMLIO_OK)
        rc = emlio_dataset_check_whole(dataset, err);
    if (rc == EMLIO_OK)
        rc = read_options(&s, options, err);
    if (rc != EMLIO_OK)
        return rc;

    emlio_error failure;
    pthread_mutex_init(&s.lock, NULL);
    if (start(&s, receivers, &failure) == EMLIO_OK)
        supervise(&s, watch);
    else
        fail(&s, &failure);
    int64_t ended_at = emlio_now();
    stop(&s);
    emlio_monitor_stop(s.monitor, watch);
    emlio_monitor_free(s.monitor);
    pthread_mutex_destroy(&s.lock);
    if (s.failure.status != EMLIO_OK)
        return emlio_fail_as(err, &s.failure);
    return json ? summarise(&s, ended_at, json, err) : EMLIO_OK;
}
