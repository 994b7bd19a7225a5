/* The public loader: its options, its ranks, and which epoch it is in. It takes batches from a
 * prefetcher, which keeps a pipeline supplied with batch jobs. */
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/watch.h"
#include "energy/monitor.h"
#include "loader/launcher_env.h"
#include "loader/options.h"
#include "loader/prefetcher.h"
#include "loader/saved_state.h"
#include "loader/stats.h"

#define MAX_EPOCH ((uint64_t)INT64_MAX) /* what saved state can hold */

/* A pass is one iteration over an epoch, or over what is left of it. */
typedef struct pass_state {
    bool running;
    emlio_cursor at;      /* of the latest pass; past the epoch's end once all is delivered */
    emlio_cursor coming;  /* where the next pass begins */
    bool describe_coming; /* the latest pass has been overtaken, or there is none */
    emlio_cursor loaded;  /* from saved state; its position is 0 once it has been used */
} pass_state;

struct emlio_loader {
    emlio_dataset *dataset;
    emlio_batch_schema *schema;
    emlio_pipeline_setup setup;
    uint64_t budget;
    int64_t timeout;
    bool has_ranks, has_threads, served;
    emlio_weights *weights;
    emlio_rank_cache *cache; /* or NULL; it starts under the lock */

    pass_state pass;
    emlio_epoch_logger logger;
    uint64_t pass_errors;
    bool peeked; /* so the first job has to be the next, even if unordered */
    int64_t delivered_at, building_then; /* at this pass's latest delivery */

    pthread_mutex_t lock;         /* for what emlio_loader_stats reads */
    emlio_prefetcher *prefetcher; /* made for the first batch */
    emlio_stats stats;
};

static emlio_status check_process(const emlio_loader *loader, emlio_error *err)
{
    return emlio_dataset_check_process(loader->dataset, err);
}

static bool is_exhausted(const emlio_loader *loader)
{
    return emlio_plan_batch_size(&loader->setup.plan, loader->pass.at.position) == 0;
}

/* Whether the running pass has batches left. */
static bool is_midway(const emlio_loader *loader)
{
    return loader->pass.running && !is_exhausted(loader);
}

/* The batch that this loader will deliver next. */
static emlio_cursor next_batch(const emlio_loader *loader)
{
    emlio_cursor coming = loader->pass.coming;
    if (is_midway(loader))
        return loader->pass.at;
    /* A loaded position may leave less than a full batch, which drop_last drops. */
    bool empty = emlio_plan_batch_size(&loader->setup.plan, coming.position) == 0;
    return empty ? (emlio_cursor){coming.epoch + 1, 0} : coming;
}

/* Call it whenever the next batch has changed other than by a delivery. */
static void seek_prefetcher(emlio_loader *loader)
{
    if (loader->prefetcher && check_process(loader, NULL) == EMLIO_OK)
        emlio_prefetcher_seek(loader->prefetcher, next_batch(loader));
}

static void start_from(emlio_loader *loader, emlio_cursor at)
{
    loader->pass = (pass_state){.coming = at, .describe_coming = true, .loaded = at};
    seek_prefetcher(loader);
}

static emlio_status apply_options(emlio_loader *loader, emlio_loader_options *given,
                                  const emlio_field *fields, size_t field_count, emlio_error *err)
{
    emlio_pipeline_setup *setup = &loader->setup;
    *setup = given->setup;
    loader->budget = given->prefetch_bytes;
    loader->timeout = given->timeout;
    loader->has_threads = setup->threads > 0;
    if (!loader->has_threads)
        setup->threads = emlio_launcher_cpu_share();
    if ((given->rank < 0) != (given->world_size < 0))
        return emlio_fail(err, EMLIO_EINVAL, "give both rank and world_size, or neither");
    emlio_status rc = given->rank < 0 ? emlio_plan_check(&setup->plan, err)
                                      : emlio_loader_set_ranks(loader, (uint32_t)given->rank,
                                                               (uint32_t)given->world_size, err);
    if (rc == EMLIO_OK)
        rc = emlio_batch_schema_new(fields, field_count, setup->source->manifest, given->crops,
                                    &loader->schema, err);
    if (rc == EMLIO_OK)
        rc = emlio_batch_schema_set_repeats(loader->schema, setup->plan.repeats, err);
    if (rc != EMLIO_OK)
        return rc;
    setup->schema = loader->schema;
    const emlio_dataset *opened = loader->dataset->opened;
    given->cache.tls = given->cache_tls < 0 ? opened->secure : given->cache_tls;
    given->cache.plaintext = given->cache_tls < 0 ? opened->plaintext : !given->cache_tls;
    return emlio_rank_cache_new(&given->cache, setup, &loader->cache, err);
}

emlio_status emlio_loader_open(emlio_dataset *dataset, size_t batch_size, const emlio_field *fields,
                               size_t field_count, const char *const *options, emlio_loader **out,
                               emlio_error *err)
{
    emlio_status rc = emlio_dataset_check_process(dataset, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_loader *loader = malloc(sizeof *loader);
    if (!loader)
        return emlio_fail_memory(err);
    *loader = (emlio_loader){.dataset = emlio_dataset_retain(dataset),
                             .logger = {.role = "loader", .name = dataset->source->name}};
    pthread_mutex_init(&loader->lock, NULL);
    start_from(loader, (emlio_cursor){0, 0});
    emlio_plan plan = {.samples = dataset->info.samples,
                       .sampler = dataset->sampler,
                       .batch_size = (uint32_t)EMLIO_MIN(batch_size, UINT32_MAX),
                       .world_size = 1};
    emlio_loader_options given = {.setup = {.source = dataset->source, .plan = plan},
                                  .rank = -1,
                                  .world_size = -1,
                                  .timeout = dataset->timeout,
                                  .prefetch_bytes = EMLIO_AUTOMATIC_BUDGET,
                                  .cache = {.ram = EMLIO_SIZE_UNSET, .disk = EMLIO_SIZE_UNSET},
                                  .cache_tls = -1};
    rc = emlio_stats_init(&loader->stats, dataset->opened, err);
    if (rc == EMLIO_OK)
        rc = emlio_options_read(emlio_loader_option_table, options, &given, err);
    if (rc == EMLIO_OK)
        rc = apply_options(loader, &given, fields, field_count, err);
    emlio_strvec_free(&given.cache.peers);
    if (rc != EMLIO_OK) {
        emlio_loader_close(loader);
        return rc;
    }
    *out = loader;
    return EMLIO_OK;
}

void emlio_loader_close(emlio_loader *loader)
{
    if (!loader || check_process(loader, NULL) != EMLIO_OK)
        return;
    emlio_prefetcher_free(loader->prefetcher);
    emlio_rank_cache_free(loader->cache);
    emlio_epoch_logger_set_monitor(&loader->logger, NULL);
    emlio_power_estimator_free(loader->stats.estimator);
    emlio_batch_schema_free(loader->schema);
    free(loader->weights);
    emlio_dataset_close(loader->dataset);
    pthread_mutex_destroy(&loader->lock);
    free(loader);
}

emlio_status emlio_loader_set_ranks(emlio_loader *loader, uint32_t rank, uint32_t world_size,
                                    emlio_error *err)
{
    emlio_plan plan = loader->setup.plan;
    if (loader->has_ranks && (rank != plan.rank || world_size != plan.world_size))
        return emlio_fail(err, EMLIO_EINVAL,
                          "this loader began as rank %" PRIu32 " of %" PRIu32 ", but is now rank "
                          "%" PRIu32 " of %" PRIu32 ": start the process group before using it, "
                          "or pass rank and world_size",
                          plan.rank, plan.world_size, rank, world_size);
    plan.rank = rank;
    plan.world_size = world_size;
    emlio_status rc = emlio_plan_check(&plan, err);
    if (rc != EMLIO_OK || loader->has_ranks)
        return rc;
    /* Lightning starts the other ranks after a script has made its loaders. */
    unsigned threads =
        loader->has_threads ? loader->setup.threads : emlio_launcher_rank_cpus(world_size);
    pthread_mutex_lock(&loader->lock);
    loader->setup.plan = plan;
    loader->setup.threads = threads;
    loader->has_ranks = true;
    pthread_mutex_unlock(&loader->lock);
    return EMLIO_OK;
}

emlio_status emlio_loader_set_weights(emlio_loader *loader, const double *weights, size_t count,
                                      emlio_error *err)
{
    emlio_plan *plan = &loader->setup.plan;
    if (loader->prefetcher || loader->served || loader->weights)
        return emlio_fail(err, EMLIO_ESTATE, "weights are set once, before the first batch");
    if (plan->sampler->count > 1)
        return emlio_fail(err, EMLIO_EINVAL,
                          "weights cannot apply to a mixture, which has its own");
    if (plan->shuffle != EMLIO_SHUFFLE_GLOBAL)
        return emlio_fail(err, EMLIO_EINVAL, "weights draw at random, so they need shuffle=True");
    if (count != plan->sampler->samples)
        return emlio_fail(err, EMLIO_EINVAL, "there are %zu weights for %" PRIu64 " samples", count,
                          plan->sampler->samples);
    emlio_status rc = emlio_weights_new(weights, count, &loader->weights, err);
    plan->weights = loader->weights;
    return rc;
}

/* The plan is final once the ranks are known and the dataset is whole. */
static emlio_status need_plan(emlio_loader *loader, emlio_error *err)
{
    emlio_status rc = emlio_dataset_check_whole(loader->dataset, err);
    if (rc != EMLIO_OK || loader->has_ranks)
        return rc;
    uint32_t rank, world_size;
    rc = emlio_launcher_ranks(&rank, &world_size, NULL, err);
    return rc == EMLIO_OK ? emlio_loader_set_ranks(loader, rank, world_size, err) : rc;
}

emlio_status emlio_loader_length(emlio_loader *loader, uint64_t *batches, uint64_t *samples,
                                 emlio_error *err)
{
    emlio_status rc = need_plan(loader, err);
    if (rc == EMLIO_OK && batches)
        *batches = emlio_plan_steps(&loader->setup.plan);
    if (rc == EMLIO_OK && samples)
        *samples = emlio_plan_rank_samples(&loader->setup.plan);
    return rc;
}

static emlio_status need_prefetcher(emlio_loader *loader, emlio_error *err)
{
    emlio_status rc = check_process(loader, err);
    if (rc == EMLIO_OK && !loader->prefetcher)
        rc = need_plan(loader, err);
    if (rc != EMLIO_OK || loader->prefetcher)
        return rc;
    emlio_cpu_scope scope = emlio_cpu_account_enter(&loader->stats.account);
    pthread_mutex_lock(&loader->lock);
    emlio_pipeline_setup setup = loader->setup;
    if (loader->cache)
        rc = emlio_rank_cache_source(loader->cache, &setup.source, err);
    if (rc == EMLIO_OK)
        rc =
            emlio_prefetcher_new(&setup, loader->budget, loader->timeout, &loader->prefetcher, err);
    pthread_mutex_unlock(&loader->lock);
    emlio_cpu_account_leave(&scope);
    seek_prefetcher(loader);
    return rc;
}

static emlio_status need_cache(const emlio_loader *loader, emlio_error *err)
{
    return loader->cache ? check_process(loader, err)
                         : emlio_fail(err, EMLIO_ESTATE, "the loader has no cache");
}

emlio_status emlio_loader_cache_name(emlio_loader *loader, char name[EMLIO_CACHE_NAME_SIZE],
                                     emlio_error *err)
{
    emlio_status rc = need_cache(loader, err);
    if (rc == EMLIO_OK)
        rc = need_plan(loader, err);
    if (rc == EMLIO_OK)
        emlio_rank_cache_name(loader->cache, name);
    return rc;
}

emlio_status emlio_loader_serve_cache(emlio_loader *loader, const char *listen, const char *secret,
                                      const char **address, emlio_error *err)
{
    emlio_status rc = need_cache(loader, err);
    if (rc == EMLIO_OK)
        rc = need_plan(loader, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_cpu_scope scope = emlio_cpu_account_enter(&loader->stats.account);
    pthread_mutex_lock(&loader->lock);
    loader->served = true;
    rc = emlio_rank_cache_serve(loader->cache, listen, secret, address, err);
    pthread_mutex_unlock(&loader->lock);
    emlio_cpu_account_leave(&scope);
    return rc;
}

emlio_status emlio_loader_set_peer(emlio_loader *loader, uint32_t rank, const char *address,
                                   emlio_error *err)
{
    emlio_status rc = need_cache(loader, err);
    if (rc != EMLIO_OK)
        return rc;
    pthread_mutex_lock(&loader->lock);
    rc = emlio_rank_cache_set_peer(loader->cache, rank, address, err);
    pthread_mutex_unlock(&loader->lock);
    return rc;
}

static void count(emlio_loader *loader, const emlio_batch_result *result, int64_t asked_at)
{
    uint64_t budget;
    int64_t building = emlio_prefetcher_report(loader->prefetcher, &budget).building;
    int64_t now = emlio_now();
    emlio_timers *timers = &loader->stats.timers;
    pthread_mutex_lock(&loader->lock);
    emlio_stats_count(&loader->stats, result, now);
    timers->waited += now - asked_at;
    if (loader->delivered_at) {
        timers->running += now - loader->delivered_at;
        timers->running_waited += now - asked_at;
        timers->running_building += building - loader->building_then;
    }
    pthread_mutex_unlock(&loader->lock);
    loader->delivered_at = now;
    loader->building_then = building;
}

static void log_epoch(emlio_loader *loader)
{
    emlio_epoch_logger *logger = &loader->logger;
    if (!logger->monitor)
        return;
    logger->rank = loader->setup.plan.rank;
    emlio_epoch_logger_begin_epoch(logger, loader->pass.at.epoch);
    emlio_source_health health;
    emlio_source_report(loader->setup.source, &health);
    emlio_log_event offset = emlio_log_event_of(logger->role, "clock_offset", logger->name);
    offset.seconds = emlio_seconds(health.clock_offset);
    if (health.has_clock)
        emlio_monitor_log(logger->monitor, &offset);
}

/* Counts the next batch as delivered. */
static void advance(emlio_loader *loader)
{
    const emlio_plan *plan = &loader->setup.plan;
    uint64_t position = loader->pass.at.position;
    emlio_epoch_logger_batch(&loader->logger, "batch_received",
                             position / emlio_plan_global_batch(plan),
                             emlio_plan_batch_size(plan, position), -1);
    loader->pass.at.position += emlio_plan_global_batch(plan);
    loader->pass.loaded.position = 0;
}

void emlio_loader_set_monitor(emlio_loader *loader, emlio_monitor *monitor)
{
    emlio_epoch_logger_set_monitor(&loader->logger, monitor);
}

/* Begins a pass if none is running. EMLIO_END if it has no batch left. */
static emlio_status enter_pass(emlio_loader *loader)
{
    pass_state *pass = &loader->pass;
    if (!pass->running) {
        *pass = (pass_state){.running = true,
                             .at = pass->coming,
                             .coming.epoch = pass->coming.epoch + 1,
                             .loaded = pass->loaded};
        log_epoch(loader);
        loader->pass_errors = 0;
        loader->delivered_at = 0;
    }
    if (!is_exhausted(loader))
        return EMLIO_OK;
    emlio_loader_end_pass(loader);
    return EMLIO_END;
}

emlio_status emlio_loader_next(emlio_loader *loader, const emlio_watch *watch, emlio_batch **batch,
                               emlio_error *err)
{
    int64_t asked_at = emlio_now();
    emlio_status rc = need_prefetcher(loader, err);
    if (rc == EMLIO_OK)
        rc = enter_pass(loader);
    if (rc != EMLIO_OK)
        return rc;
    emlio_batch_result result;
    emlio_cpu_scope scope = emlio_cpu_account_enter(&loader->stats.account);
    rc = emlio_prefetcher_take(loader->prefetcher, loader->peeked, watch, &result, err);
    emlio_cpu_account_leave(&scope);
    if (loader->cache)
        emlio_rank_cache_log(loader->cache, watch);
    if (rc != EMLIO_OK)
        return rc;
    rc = emlio_batch_result_accept(&result, &loader->setup, loader->pass_errors, watch, err);
    /* A signal that came during the wait must be seen before the batch counts as delivered. */
    if (rc == EMLIO_OK && (result.replaced.count > 0 || emlio_now() - asked_at > EMLIO_MS))
        rc = emlio_watch_waiting(watch, err);
    if (rc != EMLIO_OK) {
        emlio_prefetcher_put_back(loader->prefetcher, &result);
        return rc;
    }
    loader->peeked = false;
    loader->pass_errors += result.replaced.count;
    advance(loader);
    if (is_exhausted(loader))
        seek_prefetcher(loader);
    count(loader, &result, asked_at);
    emlio_strvec_free(&result.replaced);
    *batch = result.batch;
    return EMLIO_OK;
}

emlio_status emlio_loader_peek(emlio_loader *loader, const emlio_watch *watch, emlio_batch **batch,
                               emlio_error *err)
{
    emlio_batch_result result;
    emlio_status rc = need_prefetcher(loader, err);
    if (rc == EMLIO_OK)
        rc = emlio_prefetcher_take(loader->prefetcher, true, watch, &result, err);
    if (rc != EMLIO_OK)
        return rc;
    /* The caller may write to this batch, so the one that is delivered is made again. */
    *batch = result.batch;
    result.batch = NULL;
    emlio_prefetcher_put_back(loader->prefetcher, &result);
    loader->peeked = true;
    return EMLIO_OK;
}

bool emlio_loader_ready(emlio_loader *loader)
{
    return loader->prefetcher && check_process(loader, NULL) == EMLIO_OK &&
           emlio_prefetcher_ready(loader->prefetcher);
}

emlio_status emlio_loader_skip(emlio_loader *loader, uint64_t batches, emlio_error *err)
{
    emlio_status rc = need_plan(loader, err);
    if (rc == EMLIO_OK)
        rc = enter_pass(loader);
    if (rc != EMLIO_OK)
        return rc;
    if (loader->prefetcher && !loader->setup.ordered)
        return emlio_fail(err, EMLIO_ESTATE,
                          "with ordered=false, a loader that has fetched cannot skip a batch");
    for (; batches > 0 && is_midway(loader); batches--) {
        advance(loader);
        loader->delivered_at = emlio_now();
    }
    seek_prefetcher(loader);
    return EMLIO_OK;
}

emlio_status emlio_loader_tell(emlio_loader *loader, uint64_t *epoch, uint64_t *position,
                               emlio_error *err)
{
    emlio_status rc = need_plan(loader, err);
    emlio_cursor at = next_batch(loader);
    *epoch = at.epoch;
    *position = at.position;
    return rc;
}

emlio_status emlio_loader_seek(emlio_loader *loader, uint64_t epoch, uint64_t position,
                               emlio_error *err)
{
    if (epoch > MAX_EPOCH || position >= loader->setup.plan.samples)
        return emlio_fail(err, EMLIO_EINVAL, "there is no position %" PRIu64 " of epoch %" PRIu64,
                          position, epoch);
    start_from(loader, (emlio_cursor){epoch, position});
    return EMLIO_OK;
}

void emlio_loader_end_pass(emlio_loader *loader)
{
    pass_state *pass = &loader->pass;
    if (!pass->running)
        return;
    pass->running = false;
    if (is_exhausted(loader)) {
        pass->describe_coming = true;
        pass->loaded.position = 0;
    }
    emlio_epoch_logger_end_epoch(&loader->logger);
    seek_prefetcher(loader);
}

void emlio_loader_set_epoch(emlio_loader *loader, uint64_t epoch)
{
    pass_state *pass = &loader->pass;
    epoch = EMLIO_MIN(epoch, MAX_EPOCH / 2);
    pass->coming = epoch == pass->loaded.epoch ? pass->loaded : (emlio_cursor){epoch, 0};
    pass->describe_coming = !is_midway(loader);
    if (pass->describe_coming)
        seek_prefetcher(loader);
}

void emlio_loader_position(const emlio_loader *loader, uint64_t *epoch, uint64_t *step)
{
    const emlio_plan *plan = &loader->setup.plan;
    emlio_cursor at = loader->pass.describe_coming ? loader->pass.coming : loader->pass.at;
    if (epoch)
        *epoch = at.epoch;
    if (step)
        *step = at.position / emlio_plan_global_batch(plan);
}

emlio_status emlio_loader_save_state(const emlio_loader *loader, char **json, emlio_error *err)
{
    if (emlio_dataset_check_whole(loader->dataset, err) != EMLIO_OK)
        return EMLIO_ESOURCE;
    bool between = loader->pass.describe_coming || is_exhausted(loader);
    emlio_cursor at = between ? loader->pass.coming : loader->pass.at;
    if (!loader->setup.ordered && !between && loader->delivered_at)
        return emlio_fail(err, EMLIO_ESTATE,
                          "with ordered=False there is no state in the middle of an epoch: save "
                          "it after the epoch's last batch");
    return emlio_saved_state_write(&loader->setup.plan, loader->dataset->opened->source->manifest,
                                   at, json, err);
}

emlio_status emlio_loader_load_state(emlio_loader *loader, const char *json, emlio_error *err)
{
    emlio_cursor at;
    emlio_status rc = emlio_saved_state_read(
        &loader->setup.plan, loader->dataset->opened->source->manifest, json, &at, err);
    if (rc == EMLIO_OK) {
        atomic_store(&loader->dataset->opened->whole, true);
        start_from(loader, at);
    }
    return rc;
}

emlio_status emlio_loader_stats(emlio_loader *loader, char **json, emlio_error *err)
{
    emlio_status rc = check_process(loader, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_stats_inputs inputs = {.budget =
                                     loader->budget == EMLIO_AUTOMATIC_BUDGET ? 0 : loader->budget};
    uint64_t bytes_from[EMLIO_TIERS] = {0};
    emlio_source_report(loader->setup.source, &inputs.health);
    pthread_mutex_lock(&loader->lock);
    inputs.threads = loader->setup.threads;
    if (loader->prefetcher) {
        inputs.pipeline = emlio_prefetcher_report(loader->prefetcher, &inputs.budget);
        inputs.epoch_samples = emlio_plan_rank_samples(&loader->setup.plan);
    }
    if (loader->cache) {
        emlio_rank_cache_report(loader->cache, bytes_from);
        inputs.bytes_from = bytes_from;
    }
    rc = emlio_stats_json(&loader->stats, &inputs, json, err);
    pthread_mutex_unlock(&loader->lock);
    return rc;
}
