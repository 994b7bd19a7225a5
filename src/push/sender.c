/* emlio_push. Each receiver has a feed: a prefetch prefetcher as its rank's loader would have, and
 * lanes, each a thread with a PUSH socket. The lanes take batches from the prefetcher in turn, then
 * pack and send them side by side. Feeds do not wait for each other. The caller's thread oversees
 * the connections, and is the only one that talks to the watch. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/thread.h"
#include "base/watch.h"
#include "dataset/class_folders.h"
#include "energy/monitor.h"
#include "loader/dataset.h"
#include "loader/prefetcher.h"
#include "push/options.h"
#include "push/push_conn.h"
#include "rpc/credentials.h"

#define FAREWELL_TIME EMLIO_SECOND /* for telling the receivers of a failure */
enum {
    MOST_LANES = 4096
};

typedef struct sender sender;

typedef struct feed {
    emlio_address address;
    emlio_prefetcher *prefetcher;
    pthread_cond_t changed;
    uint64_t turn;   /* the number of the message to be taken next */
    uint64_t errors; /* in that message's epoch */
    uint64_t sent;
    emlio_epoch_logger logbook;
} feed;

typedef struct lane {
    sender *sender;
    feed *feed;
    emlio_envelope envelope;
    uint64_t number; /* of its next message */
    emlio_push_conn *outlet;
    pthread_t thread;
    bool started, open;
} lane;

struct sender {
    emlio_pipeline_setup setup;
    emlio_batch_schema *schema;
    bool has_classes;
    const char *sink;
    emlio_monitor *monitor;
    emlio_cpu_account account;
    emlio_push_auth access;
    emlio_envelope envelope;
    int64_t timeout;
    uint64_t messages; /* to each receiver */
    void *context;
    emlio_buffer_pool *pool;
    feed *feeds;
    lane *lanes;
    zmq_pollitem_t *news;
    size_t feed_count, lane_count;

    pthread_mutex_t lock; /* for the rest, each feed's turn and each lane's `open` */
    emlio_error failure;  /* the first */
    emlio_strvec warnings;
    uint64_t batches, samples, bytes, replaced;
    int64_t began_at;
    bool stopping;
};

static void fail(sender *s, const emlio_error *failure)
{
    pthread_mutex_lock(&s->lock);
    if (s->failure.status == EMLIO_OK)
        s->failure = *failure;
    for (size_t i = 0; i < s->feed_count; i++)
        pthread_cond_broadcast(&s->feeds[i].changed);
    pthread_mutex_unlock(&s->lock);
}

/* The watch of a lane's prefetcher. */
static bool pass_on(void *context, const emlio_event *event)
{
    sender *s = context;
    pthread_mutex_lock(&s->lock);
    if (event->kind == EMLIO_EVENT_WARNING)
        emlio_strvec_add(&s->warnings, event->text);
    bool go_on = s->failure.status == EMLIO_OK;
    pthread_mutex_unlock(&s->lock);
    return go_on;
}

static bool await_turn(lane *l)
{
    sender *s = l->sender;
    pthread_mutex_lock(&s->lock);
    while (s->failure.status == EMLIO_OK && (!l->open || l->feed->turn != l->number))
        pthread_cond_wait(&l->feed->changed, &s->lock);
    bool go_on = s->failure.status == EMLIO_OK;
    pthread_mutex_unlock(&s->lock);
    return go_on;
}

static emlio_status take(lane *l, emlio_batch_result *delivery, emlio_error *err)
{
    sender *s = l->sender;
    feed *f = l->feed;
    const emlio_watch watch = {pass_on, s};
    if (!await_turn(l))
        return emlio_fail(err, EMLIO_ECANCELED, "interrupted");
    emlio_status rc = emlio_prefetcher_take(f->prefetcher, true, &watch, delivery, err);
    if (rc != EMLIO_OK)
        return rc;
    if (l->envelope.step == 0)
        f->errors = 0;
    rc = emlio_batch_result_accept(delivery, &s->setup, f->errors, &watch, err);
    if (rc != EMLIO_OK) {
        emlio_batch_result_clear(delivery);
        return rc;
    }
    f->errors += delivery->replaced.count;
    pthread_mutex_lock(&s->lock);
    f->turn++;
    pthread_cond_broadcast(&f->changed);
    pthread_mutex_unlock(&s->lock);
    return EMLIO_OK;
}

/* With the lock. Lanes finish out of turn, so an epoch begins with whichever of its batches is
 * first, and ends once as many have gone as it has. */
static void log_batch(const lane *l, uint64_t samples, uint64_t bytes)
{
    feed *f = l->feed;
    uint64_t steps = l->envelope.steps;
    if (f->sent % steps == 0)
        emlio_epoch_logger_begin_epoch(&f->logbook, f->sent / steps);
    emlio_epoch_logger_batch(&f->logbook, "batch_sent", f->sent % steps, samples, (int64_t)bytes);
    if (++f->sent % steps == 0)
        emlio_epoch_logger_end_epoch(&f->logbook);
}

static emlio_status send_batch(lane *l, emlio_error *err)
{
    sender *s = l->sender;
    emlio_batch_result delivery;
    emlio_encoded_message message;
    emlio_status rc = take(l, &delivery, err);
    if (rc != EMLIO_OK)
        return rc;
    uint64_t samples = delivery.raw->count, replaced = delivery.replaced.count;
    rc = emlio_message_encode(&l->envelope, s->schema->manifest, s->has_classes, delivery.raw,
                              s->pool, &message, err);
    emlio_batch_result_clear(&delivery);
    if (rc == EMLIO_OK)
        rc = emlio_push_conn_send(l->outlet, message,
                                  l->number + l->envelope.streams >= s->messages, err);
    if (rc != EMLIO_OK)
        return rc;
    pthread_mutex_lock(&s->lock);
    log_batch(l, samples, message.size);
    s->batches++;
    s->samples += samples;
    s->replaced += replaced;
    s->bytes += message.size;
    pthread_mutex_unlock(&s->lock);
    return EMLIO_OK;
}

/* Why the sender stops is for a receiver that may have the samples, like them. */
static void say_farewell(lane *l)
{
    sender *s = l->sender;
    pthread_mutex_lock(&s->lock);
    while (!l->open && !s->stopping)
        pthread_cond_wait(&l->feed->changed, &s->lock);
    bool open = l->open;
    pthread_mutex_unlock(&s->lock);
    emlio_encoded_message message;
    if (open && emlio_message_encode_failure(&l->envelope, &s->failure, s->pool, &message, NULL) ==
                    EMLIO_OK)
        emlio_push_conn_send(l->outlet, message, true, NULL);
}

static void *run_lane(void *argument)
{
    lane *l = argument;
    sender *s = l->sender;
    emlio_error err;
    for (; l->number < s->messages; l->number += l->envelope.streams) {
        l->envelope.epoch = l->number / l->envelope.steps;
        l->envelope.step = l->number % l->envelope.steps;
        if (send_batch(l, &err) == EMLIO_OK)
            continue;
        fail(s, &err);
        say_farewell(l);
        break;
    }
    return NULL;
}

/* How many lanes may still get something across. */
static size_t check_lanes(sender *s)
{
    size_t busy = 0;
    for (lane *l = s->lanes; l < s->lanes + s->lane_count; l++) {
        emlio_error err;
        err.status = EMLIO_OK;
        emlio_push_conn_state state = emlio_push_conn_check(l->outlet, &err);
        if (err.status != EMLIO_OK)
            fail(s, &err);
        busy += state == EMLIO_PUSH_CONN_CONNECTING || state == EMLIO_PUSH_CONN_OPEN;
        if (state == EMLIO_PUSH_CONN_OPEN && !l->open) {
            pthread_mutex_lock(&s->lock);
            s->began_at = s->began_at ? s->began_at : emlio_now();
            l->open = true;
            pthread_cond_broadcast(&l->feed->changed);
            pthread_mutex_unlock(&s->lock);
        }
    }
    return busy;
}

/* Whether all is well. */
static bool report(sender *s, const emlio_watch *watch)
{
    pthread_mutex_lock(&s->lock);
    emlio_strvec warnings = s->warnings;
    s->warnings = (emlio_strvec){0};
    uint64_t done = s->batches;
    bool well = s->failure.status == EMLIO_OK;
    pthread_mutex_unlock(&s->lock);
    for (size_t i = 0; i < warnings.count; i++)
        emlio_watch_log(watch, EMLIO_EVENT_WARNING, "%s", warnings.items[i]);
    emlio_strvec_free(&warnings);
    emlio_error err;
    if (!well ||
        emlio_watch_progress(watch, "pushing", done, s->messages * s->feed_count, &err) == EMLIO_OK)
        return well;
    fail(s, &err);
    return false;
}

static void oversee(sender *s, const emlio_watch *watch)
{
    int64_t deadline = INT64_MAX;
    for (size_t busy = s->lane_count; busy > 0 && emlio_now() < deadline;) {
        for (size_t i = 0; i < s->lane_count; i++)
            s->news[i] = emlio_push_conn_poll_item(s->lanes[i].outlet);
        emlio_zmq.poll(s->news, (int)s->lane_count, EMLIO_WATCH_PERIOD / EMLIO_MS);
        busy = check_lanes(s);
        if (!report(s, watch))
            deadline = EMLIO_MIN(deadline, emlio_now() + FAREWELL_TIME);
    }
}

static emlio_status read_options(sender *s, const char *const *options, emlio_error *err)
{
    emlio_push_options given = {s->setup, .auth.plaintext = emlio_plaintext_by_default(),
                                .timeout = s->timeout};
    emlio_status rc = emlio_options_read(emlio_push_option_table, options, &given, err);
    if (rc == EMLIO_OK)
        rc = emlio_push_auth_derive_keys(&given.auth, err);
    if (rc == EMLIO_OK)
        rc = emlio_plan_check(&given.setup.plan, err);
    if (rc != EMLIO_OK)
        return rc;
    s->setup = given.setup;
    s->access = given.auth;
    s->timeout = given.timeout;
    s->sink = given.sink;
    const emlio_plan *plan = &s->setup.plan;
    uint64_t steps = emlio_plan_steps(plan);
    if (steps > UINT32_MAX)
        return emlio_fail(err, EMLIO_EINVAL,
                          "an epoch has too many steps: use a larger batch size");
    s->messages = given.epochs * steps;
    s->envelope = (emlio_envelope){.world_size = plan->world_size,
                                   .batch_size = plan->batch_size,
                                   .seed = plan->seed,
                                   .epochs = given.epochs,
                                   .steps = steps,
                                   .streams = EMLIO_MIN(given.threads, s->messages)};
    if (plan->world_size * s->envelope.streams > MOST_LANES)
        return emlio_fail(err, EMLIO_EINVAL, "receivers times threads must not exceed %d",
                          MOST_LANES);
    return emlio_draw_identity(&s->envelope.sender, err);
}

/* A schema that fetches all of each sample, since the receivers' fields are not known here. */
static emlio_status make_recipe(sender *s, emlio_error *err)
{
    emlio_status rc = emlio_batch_schema_of_everything(s->setup.source->manifest,
                                                       EMLIO_VERIFY_NOTHING, &s->schema, err);
    s->setup.schema = s->schema;
    s->has_classes = emlio_class_folders_check(s->setup.source->manifest, NULL) == EMLIO_OK;
    return rc;
}

static emlio_status add_feed(sender *s, const char *endpoint, emlio_error *err)
{
    feed *f = &s->feeds[s->feed_count];
    s->setup.plan.rank = (uint32_t)s->feed_count++;
    pthread_cond_init(&f->changed, NULL);
    f->logbook = (emlio_epoch_logger){.role = "push", .name = endpoint, .rank = s->setup.plan.rank};
    emlio_epoch_logger_set_monitor(&f->logbook, s->monitor);
    emlio_status rc = emlio_endpoint_parse(endpoint, &f->address, err);
    if (rc != EMLIO_OK)
        return rc;
    if (!*f->address.host || !f->address.port)
        return emlio_fail(err, EMLIO_EINVAL, "%s: a receiver needs a host and a port", endpoint);
    for (const feed *other = s->feeds; other < f; other++)
        if (other->address.port == f->address.port &&
            strcmp(other->address.host, f->address.host) == 0)
            return emlio_fail(err, EMLIO_EINVAL, "the receiver %s is listed twice", endpoint);
    return emlio_prefetcher_new(&s->setup, EMLIO_AUTOMATIC_BUDGET, s->timeout, &f->prefetcher, err);
}

static emlio_status add_lane(sender *s, emlio_error *err)
{
    size_t rank = s->lane_count / s->envelope.streams, stream = s->lane_count % s->envelope.streams;
    lane *l = &s->lanes[s->lane_count++];
    *l = (lane){s, &s->feeds[rank], s->envelope, .number = stream};
    l->envelope.rank = rank;
    emlio_status rc = emlio_push_conn_open(s->context, &l->feed->address, &s->access, s->timeout,
                                           &l->outlet, err);
    if (rc != EMLIO_OK)
        return rc;
    rc = emlio_thread_start(&l->thread, "emlio-push", run_lane, l, err);
    l->started = rc == EMLIO_OK;
    return rc;
}

static emlio_status start(sender *s, emlio_names receivers, emlio_error *err)
{
    size_t lanes = receivers.count * s->envelope.streams;
    s->feeds = calloc(receivers.count, sizeof *s->feeds);
    s->lanes = calloc(lanes, sizeof *s->lanes);
    s->news = calloc(lanes, sizeof *s->news);
    s->pool = emlio_buffer_pool_new(EMLIO_SOURCE_IDLE_BYTES);
    emlio_status rc =
        s->feeds && s->lanes && s->news && s->pool ? make_recipe(s, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = emlio_monitor_for_sink(s->sink, &s->monitor, err);
    emlio_cpu_scope visit = emlio_cpu_account_enter(&s->account);
    for (size_t i = 0; i < receivers.count && rc == EMLIO_OK; i++)
        rc = add_feed(s, receivers.items[i], err);
    unsigned cpus = emlio_usable_cpus();
    if (rc == EMLIO_OK)
        rc = emlio_zmq_start((unsigned)EMLIO_MIN(lanes, cpus), lanes * EMLIO_PUSH_CONN_DESCRIPTORS,
                             &s->context, err);
    for (size_t i = 0; i < lanes && rc == EMLIO_OK; i++)
        rc = add_lane(s, err);
    emlio_cpu_account_leave(&visit);
    return rc;
}

static void stop(sender *s)
{
    pthread_mutex_lock(&s->lock);
    s->stopping = true;
    bool failed = s->failure.status != EMLIO_OK;
    for (size_t i = 0; i < s->feed_count; i++)
        pthread_cond_broadcast(&s->feeds[i].changed);
    pthread_mutex_unlock(&s->lock);
    if (s->context && failed)
        emlio_zmq.ctx_shutdown(s->context);
    for (size_t i = 0; i < s->lane_count; i++) {
        if (s->lanes[i].started)
            pthread_join(s->lanes[i].thread, NULL);
        emlio_push_conn_close(s->lanes[i].outlet);
    }
    emlio_zmq_end(s->context);
    for (size_t i = 0; i < s->lane_count; i++)
        emlio_push_conn_free(s->lanes[i].outlet);
    for (size_t i = 0; i < s->feed_count; i++) {
        emlio_prefetcher_free(s->feeds[i].prefetcher);
        emlio_epoch_logger_set_monitor(&s->feeds[i].logbook, NULL);
        pthread_cond_destroy(&s->feeds[i].changed);
    }
    emlio_batch_schema_free(s->schema);
    emlio_buffer_pool_close(s->pool);
    emlio_strvec_free(&s->warnings);
    free(s->news);
    free(s->lanes);
    free(s->feeds);
}

static emlio_status summarise(const sender *s, int64_t ended_at, char **json, emlio_error *err)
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
    sender s = {.setup = {dataset->source, .threads = 1, .ordered = true, .keep_raw = true},
                .timeout = dataset->timeout};
    s.setup.plan = (emlio_plan){.samples = dataset->info.samples,
                                .batch_size = (uint32_t)EMLIO_MIN(batch_size, UINT32_MAX),
                                .world_size = (uint32_t)receivers.count};
    emlio_status rc = emlio_dataset_check_process(dataset, err);
    if (rc == EMLIO_OK)
        rc = emlio_dataset_check_whole(dataset, err);
    if (rc != EMLIO_OK || (rc = read_options(&s, options, err)) != EMLIO_OK)
        return rc;

    emlio_error failure;
    pthread_mutex_init(&s.lock, NULL);
    if (start(&s, receivers, &failure) == EMLIO_OK)
        oversee(&s, watch);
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
