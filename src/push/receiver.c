/* The public receiver. Each connection's thread holds one message until it is due and the pipeline
 * has room, and reads nothing meanwhile. That is the whole of flow control: it bounds memory, puts
 * batches in order, and holds back a sender that is ahead without holding back the others. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/thread.h"
#include "base/watch.h"
#include "energy/monitor.h"
#include "loader/launcher_env.h"
#include "loader/prefetcher.h"
#include "push/listener.h"
#include "push/merge.h"
#include "rpc/credentials.h"

#define BUDGET_FLOOR (32 * EMLIO_MIB)
enum {
    MAX_ZMQ_THREADS = 4,
    MAX_STEPS = 4096
};

struct emlio_receiver {
    unsigned forks, senders, threads;
    emlio_push_auth auth;
    uint64_t budget;
    int64_t timeout;
    /* The caller's fields, kept until there is a dataset to check them against. */
    emlio_field fields[EMLIO_MAX_FIELDS];
    emlio_strvec options[EMLIO_MAX_FIELDS], texts;
    size_t field_count;
    emlio_buffer_pool *pool;
    emlio_listener *listener;

    uint64_t epoch, step;
    emlio_batch *next;  /* taken, and not yet delivered */
    emlio_error damage; /* why this pass cannot go on */
    bool announced, warned;
    emlio_cpu_account account;
    emlio_epoch_logger logger;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t changed;
    emlio_merge *merge;
    emlio_batch_schema *schema;
    emlio_pipeline *pipeline; /* made once the senders are known */
    emlio_error failure;      /* why no pass can */
    emlio_error refusal;      /* of the latest sender that was not admitted */
};

static void fail(void *context, const emlio_error *failure)
{
    emlio_receiver *r = context;
    pthread_mutex_lock(&r->lock);
    if (r->failure.status == EMLIO_OK)
        r->failure = *failure;
    pthread_cond_broadcast(&r->changed);
    pthread_mutex_unlock(&r->lock);
}

/* A stranger must not end the run, but may be the sender that it waits for. */
static void refuse(void *context, const emlio_error *refusal)
{
    emlio_receiver *r = context;
    pthread_mutex_lock(&r->lock);
    if (refusal->status == EMLIO_EAUTH || r->refusal.status != EMLIO_EAUTH)
        r->refusal = *refusal;
    pthread_mutex_unlock(&r->lock);
}

static emlio_status make_pipeline(emlio_receiver *r, emlio_error *err)
{
    emlio_status rc = emlio_batch_schema_new(
        r->fields, r->field_count, emlio_merge_manifest(r->merge), false, &r->schema, err);
    emlio_pipeline_setup setup = {.schema = r->schema, .threads = r->threads, .ordered = true};
    const emlio_receiver_info *info = emlio_merge_info(r->merge);
    setup.plan = (emlio_plan){.batch_size = (uint32_t)info->batch_size,
                              .rank = info->rank,
                              .world_size = info->world_size};
    return rc == EMLIO_OK ? emlio_pipeline_new(&setup, &r->pipeline, err) : rc;
}

static bool has_room(emlio_receiver *r, uint64_t bytes)
{
    emlio_pipeline_stats load = emlio_pipeline_report(r->pipeline);
    uint64_t budget = r->budget == EMLIO_AUTOMATIC_BUDGET ? BUDGET_FLOOR + 2 * bytes : r->budget;
    return load.jobs == 0 ||
           (load.jobs < MAX_STEPS && load.bytes - load.first_bytes + bytes <= budget);
}

/* With the lock. EMLIO_END if the connection has no more to give. */
static emlio_status submit(emlio_receiver *r, emlio_message *message, const char *peer,
                           emlio_merge_stream **stream, emlio_error *err)
{
    if (r->failure.status != EMLIO_OK)
        return EMLIO_END;
    emlio_status rc = emlio_merge_add(r->merge, message, peer, stream, err);
    if (rc != EMLIO_OK || !message->raw)
        return rc == EMLIO_OK ? EMLIO_END : rc;
    if (!r->pipeline && emlio_merge_info(r->merge)) {
        make_pipeline(r, &r->failure);
        pthread_cond_broadcast(&r->changed);
    }
    for (; r->failure.status == EMLIO_OK; pthread_cond_wait(&r->changed, &r->lock)) {
        emlio_merge_turn turn = emlio_merge_turn_of(r->merge, &message->envelope);
        if (turn == EMLIO_MERGE_SKIPPED)
            return EMLIO_OK;
        if (turn == EMLIO_MERGE_EARLY || !has_room(r, message->bytes))
            continue;
        emlio_cursor at;
        if ((rc = emlio_merge_accept(r->merge, message, &at, err)) == EMLIO_OK)
            rc = emlio_pipeline_adopt(r->pipeline, message->raw, message->envelope.seed, at, err);
        pthread_cond_broadcast(&r->changed);
        return rc;
    }
    return EMLIO_END;
}

static emlio_status receive(emlio_receiver *r, emlio_pull_conn *conn, const char *peer,
                            emlio_merge_stream **stream, emlio_error *err)
{
    zmq_msg_t bytes;
    emlio_message message = {0};
    emlio_zmq.msg_init(&bytes);
    emlio_status rc = emlio_pull_conn_receive(conn, &bytes, err);
    if (rc == EMLIO_OK)
        rc = emlio_message_decode(
            (emlio_span){emlio_zmq.msg_data(&bytes), emlio_zmq.msg_size(&bytes)}, r->pool, &message,
            err);
    emlio_zmq.msg_close(&bytes);

    pthread_mutex_lock(&r->lock);
    if (rc == EMLIO_OK)
        rc = submit(r, &message, peer, stream, err);
    /* Before the lock is given up, so that no later batch can take the place of this one. */
    if (rc != EMLIO_OK && rc != EMLIO_END && r->failure.status == EMLIO_OK) {
        emlio_error_prefix(err, "the sender at %s", peer);
        r->failure = *err;
    }
    if (rc != EMLIO_OK) {
        emlio_merge_hang_up(*stream);
        pthread_cond_broadcast(&r->changed);
    }
    pthread_mutex_unlock(&r->lock);
    emlio_message_clear(&message);
    return rc;
}

static void serve(void *context, emlio_pull_conn *conn, const char *peer)
{
    emlio_merge_stream *stream = NULL;
    emlio_error err;
    while (receive(context, conn, peer, &stream, &err) == EMLIO_OK)
        continue;
}

static const char *keep_text(emlio_receiver *r, const char *text)
{
    return text && emlio_strvec_add(&r->texts, text) ? r->texts.items[r->texts.count - 1] : NULL;
}

static emlio_status keep_fields(emlio_receiver *r, const emlio_field *fields, size_t count,
                                emlio_error *err)
{
    if (count < 1 || count > EMLIO_MAX_FIELDS)
        return emlio_fail(err, EMLIO_EINVAL, "give from 1 to %d fields", EMLIO_MAX_FIELDS);
    for (const emlio_field *given = fields; given < fields + count; given++) {
        emlio_status rc = emlio_field_check(given, err);
        if (rc != EMLIO_OK)
            return rc;
        emlio_strvec *options = &r->options[r->field_count];
        emlio_field *kept = &r->fields[r->field_count++];
        kept->kind = keep_text(r, given->kind);
        kept->name = keep_text(r, given->name);
        if (!kept->kind || (given->name && !kept->name) ||
            !emlio_strvec_add_all(options, emlio_names_of(given->options)))
            return emlio_fail_memory(err);
        kept->options = emlio_strvec_view(options).items;
    }
    return EMLIO_OK;
}

#define AT(member) EMLIO_OPTION_AT(emlio_receiver, member)
const emlio_option emlio_receiver_option_table[] = {
    {"senders", EMLIO_OPTION_INT, AT(senders), .min = 1, .max = 1024, .initial = "1",
     .help = "how many senders list this receiver"},
    {"threads", EMLIO_OPTION_INT, AT(threads), .min = 1, .max = 1024,
     .unset = "this rank's share of the CPUs", .help = "threads that build batches"},
    {"prefetch_bytes", EMLIO_OPTION_SIZE, AT(budget), .unset = "automatic",
     .help = "take in at most this much ahead of the trainer"},
    {"timeout", EMLIO_OPTION_TIME, AT(timeout), .initial = "60s",
     .help = "give up after this long in which nothing comes"},
    {.type = EMLIO_OPTION_GROUP, AT(auth), .group = emlio_push_auth_option_table},
    {0}};

emlio_status emlio_receiver_open(const char *endpoint, const emlio_field *fields,
                                 size_t field_count, const char *const *options,
                                 emlio_receiver **out, emlio_error *err)
{
    emlio_receiver *r = calloc(1, sizeof *r);
    if (!r)
        return emlio_fail_memory(err);
    r->forks = emlio_fork_count();
    pthread_mutex_init(&r->lock, NULL);
    emlio_cond_init(&r->changed);
    r->auth.plaintext = emlio_plaintext_by_default();
    r->threads = emlio_launcher_cpu_share();
    r->budget = EMLIO_AUTOMATIC_BUDGET;
    emlio_status rc = emlio_options_read(emlio_receiver_option_table, options, r, err);
    if (rc == EMLIO_OK)
        rc = emlio_push_auth_derive_keys(&r->auth, err);
    if (rc == EMLIO_OK && r->auth.token && r->auth.has_token && r->auth.anonymous)
        rc = emlio_fail(err, EMLIO_EINVAL, "give token or allow_anonymous, not both");
    if (rc == EMLIO_OK)
        rc = keep_fields(r, fields, field_count, err);
    if (rc == EMLIO_OK && (!(r->pool = emlio_buffer_pool_new(EMLIO_SOURCE_IDLE_BYTES)) ||
                           !(r->merge = emlio_merge_new(r->senders))))
        rc = emlio_fail_memory(err);
    emlio_cpu_scope scope = emlio_cpu_account_enter(&r->account);
    if (rc == EMLIO_OK)
        rc = emlio_listener_open(endpoint, &r->auth, EMLIO_MIN(r->threads, MAX_ZMQ_THREADS),
                                 (emlio_listener_hooks){serve, refuse, fail, r}, &r->listener, err);
    emlio_cpu_account_leave(&scope);
    if (rc != EMLIO_OK) {
        emlio_receiver_close(r);
        return rc;
    }
    r->logger = (emlio_epoch_logger){.role = "receiver", .name = emlio_receiver_endpoint(r)};
    *out = r;
    return EMLIO_OK;
}

void emlio_receiver_close(emlio_receiver *r)
{
    if (!r || r->forks != emlio_fork_count())
        return;
    fail(r, &(emlio_error){EMLIO_ECANCELED, "closed"});
    emlio_epoch_logger_set_monitor(&r->logger, NULL);
    emlio_listener_close(r->listener);
    emlio_batch_free(r->next);
    emlio_pipeline_free(r->pipeline);
    emlio_batch_schema_free(r->schema);
    emlio_merge_free(r->merge);
    emlio_buffer_pool_close(r->pool);
    for (size_t i = 0; i < r->field_count; i++)
        emlio_strvec_free(&r->options[i]);
    emlio_strvec_free(&r->texts);
    pthread_cond_destroy(&r->changed);
    pthread_mutex_destroy(&r->lock);
    free(r);
}

const char *emlio_receiver_endpoint(const emlio_receiver *r)
{
    return emlio_listener_endpoint(r->listener);
}

static bool knows_senders(emlio_receiver *r)
{
    return r->pipeline != NULL;
}

static bool has_batch(emlio_receiver *r)
{
    return emlio_pipeline_report(r->pipeline).jobs > 0;
}

/* Waits for something that only a message can bring about. */
static emlio_status await(emlio_receiver *r, bool (*came)(emlio_receiver *),
                          const emlio_watch *watch, emlio_error *err)
{
    uint64_t progress = emlio_listener_progress(r->listener);
    for (int64_t since = emlio_now();;) {
        emlio_error awaited;
        int64_t deadline = emlio_now() + EMLIO_WATCH_PERIOD;
        pthread_mutex_lock(&r->lock);
        while (r->failure.status == EMLIO_OK && !came(r) &&
               emlio_cond_wait_until(&r->changed, &r->lock, deadline))
            continue;
        emlio_status rc = EMLIO_OK;
        if (r->failure.status != EMLIO_OK)
            rc = emlio_fail_as(err, &r->failure);
        else if (!came(r))
            rc = emlio_merge_awaits(r->merge, &awaited) ? EMLIO_END : emlio_fail_as(err, &awaited);
        emlio_error refusal;
        refusal.status = EMLIO_OK;
        if (rc == EMLIO_END && !knows_senders(r))
            refusal = r->refusal;
        pthread_mutex_unlock(&r->lock);
        if (refusal.status == EMLIO_EAUTH && !r->warned) {
            r->warned = true;
            emlio_watch_log(watch, EMLIO_EVENT_WARNING, "%s: %s", emlio_receiver_endpoint(r),
                            refusal.message);
        }
        if (rc != EMLIO_END || (rc = emlio_watch_waiting(watch, err)) != EMLIO_OK)
            return rc;
        if (progress != emlio_listener_progress(r->listener)) {
            progress = emlio_listener_progress(r->listener);
            since = emlio_now();
        } else if (emlio_now() - since >= r->timeout) {
            bool refused = refusal.status != EMLIO_OK;
            return emlio_fail(err, EMLIO_ESOURCE, "%s: nothing came for %g s: %s%s%s",
                              emlio_receiver_endpoint(r), emlio_seconds(r->timeout),
                              awaited.message, refused ? "; " : "", refused ? refusal.message : "");
        }
    }
}

static void announce(const emlio_receiver *r, const emlio_receiver_info *info,
                     const emlio_watch *watch)
{
    const emlio_manifest *manifest = r->schema->manifest;
    const char *endpoint = emlio_receiver_endpoint(r);
    emlio_watch_log(watch, EMLIO_EVENT_INFO,
                    "%s: rank %" PRIu32 " of %" PRIu32 "; %" PRIu64 " samples; steps an epoch: "
                    "%" PRIu64 "; epochs: %" PRIu64,
                    endpoint, info->rank, info->world_size, manifest->samples, info->steps,
                    info->epochs);
    for (size_t i = 0; i < manifest->warnings.count; i++)
        emlio_watch_log(watch, EMLIO_EVENT_WARNING, "%s: %s", endpoint,
                        manifest->warnings.items[i]);
}

emlio_status emlio_receiver_describe(emlio_receiver *r, const emlio_watch *watch,
                                     const emlio_receiver_info **info, emlio_error *err)
{
    if (r->forks != emlio_fork_count())
        return emlio_fail(err, EMLIO_ESTATE,
                          "a receiver cannot be used after fork: its threads stayed in the parent");
    emlio_status rc = await(r, knows_senders, watch, err);
    if (rc != EMLIO_OK)
        return rc;
    pthread_mutex_lock(&r->lock);
    *info = emlio_merge_info(r->merge);
    pthread_mutex_unlock(&r->lock);
    if (!r->announced)
        announce(r, *info, watch);
    r->announced = true;
    return EMLIO_OK;
}

static emlio_status take(emlio_receiver *r, const emlio_watch *watch, emlio_error *err)
{
    emlio_status rc = await(r, has_batch, watch, err);
    while (rc == EMLIO_OK) {
        emlio_batch_result result;
        rc = emlio_pipeline_take(r->pipeline, true, emlio_now() + EMLIO_WATCH_PERIOD, &result,
                                 &r->damage);
        if (rc == EMLIO_END) {
            rc = emlio_watch_waiting(watch, err);
            continue;
        }
        r->next = result.batch;
        pthread_mutex_lock(&r->lock);
        pthread_cond_broadcast(&r->changed);
        pthread_mutex_unlock(&r->lock);
        return rc == EMLIO_OK ? rc : emlio_fail_as(err, &r->damage);
    }
    return rc;
}

emlio_status emlio_receiver_next(emlio_receiver *r, const emlio_watch *watch, emlio_batch **batch,
                                 emlio_error *err)
{
    int64_t asked_at = emlio_now();
    const emlio_receiver_info *info;
    emlio_status rc = emlio_receiver_describe(r, watch, &info, err);
    if (rc != EMLIO_OK)
        return rc;
    if (r->epoch == info->epochs)
        return emlio_fail(err, EMLIO_ESTATE,
                          "%s: there is no epoch %" PRIu64 ": `emlio push` was given --epochs "
                          "%" PRIu64,
                          emlio_receiver_endpoint(r), r->epoch, info->epochs);
    if (r->damage.status != EMLIO_OK)
        return emlio_fail_as(err, &r->damage);
    if (r->step == info->steps) {
        emlio_receiver_end_pass(r);
        return EMLIO_END;
    }
    r->logger.rank = info->rank;
    if (r->step == 0 && !r->logger.within_epoch)
        emlio_epoch_logger_begin_epoch(&r->logger, r->epoch);
    if (!r->next)
        rc = take(r, watch, err);
    /* A signal that came during the wait must be seen before the batch counts as delivered. */
    if (rc == EMLIO_OK && emlio_now() - asked_at > EMLIO_MS)
        rc = emlio_watch_waiting(watch, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_epoch_logger_batch(&r->logger, "batch_received", r->step, emlio_batch_size(r->next), -1);
    *batch = r->next;
    r->next = NULL;
    r->step++;
    return EMLIO_OK;
}

void emlio_receiver_end_pass(emlio_receiver *r)
{
    if (r->forks != emlio_fork_count() || (r->step == 0 && r->damage.status == EMLIO_OK))
        return;
    emlio_batch_free(r->next);
    r->next = NULL;
    r->damage.status = EMLIO_OK;
    emlio_epoch_logger_end_epoch(&r->logger);
    r->step = 0;
    r->epoch++;
    pthread_mutex_lock(&r->lock);
    emlio_merge_skip_to(r->merge, r->epoch);
    emlio_pipeline_drop(r->pipeline, &(emlio_cursor){r->epoch, 0});
    pthread_cond_broadcast(&r->changed);
    pthread_mutex_unlock(&r->lock);
}

void emlio_receiver_set_monitor(emlio_receiver *r, emlio_monitor *monitor)
{
    emlio_epoch_logger_set_monitor(&r->logger, monitor);
}

void emlio_receiver_position(const emlio_receiver *r, uint64_t *epoch, uint64_t *step)
{
    if (epoch)
        *epoch = r->epoch;
    if (step)
        *step = r->step;
}
