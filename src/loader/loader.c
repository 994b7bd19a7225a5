/* The public loader: options, ranks and passes, over a prefetch prefetcher. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/thread.h"
#include "base/watch.h"
#include "energy/monitor.h"
#include "loader/dataset.h"
#include "loader/energy_stats.h"
#include "loader/epoch_state.h"
#include "loader/launcher.h"
#include "loader/options.h"
#include "loader/prefetcher.h"
#include "loader/rank_cache.h"
#include "loader/saved_state.h"
#include "loader/stats.h"

#define LAST_EPOCH ((uint64_t)INT64_MAX) /* what saved state can hold */

struct emlio_loader {
    emlio_dataset *dataset;
    emlio_batch_schema *schema;
    emlio_pipeline_setup setup;
    uint64_t budget;
    int64_t timeout;
    bool has_ranks, has_threads, crops, served;
    emlio_weights *weights;
    emlio_rank_cache *caching; /* or NULL; it starts under the lock */

    emlio_epoch_state passes;
    emlio_epoch_logger logbook;
    uint64_t pass_errors;
    bool peeked; /* so the first step has to be the next, even if unordered */
    int64_t delivered_at, building_then; /* at this pass's latest delivery */

    pthread_mutex_t lock;         /* for what emlio_loader_stats reads */
    emlio_prefetcher *prefetcher; /* made for the first batch */
    emlio_counters counters;
    emlio_energy_stats expenses;
};

static emlio_status check_process(const emlio_loader *loader, emlio_error *err)
{
    return emlio_dataset_check_process(loader->dataset, err);
}

static emlio_status read_options(emlio_loader *loader, const char *const *options,
                                 emlio_cache_options *cache, emlio_error *err)
{
    emlio_loader_options given = {.setup = loader->setup,
                                  .rank = -1,
                                  .world_size = -1,
                                  .timeout = loader->dataset->timeout,
                                  .prefetch_bytes = EMLIO_AUTOMATIC_BUDGET,
                                  .cache = *cache,
                                  .cache_tls = -1};
    emlio_status rc = emlio_options_read(emlio_loader_option_table, options, &given, err);
    *cache = given.cache;
    if (rc != EMLIO_OK)
        return rc;
    if (given.cache_tls >= 0) {
        cache->tls = given.cache_tls;
        cache->plaintext = !given.cache_tls;
    }
    emlio_pipeline_setup *setup = &loader->setup;
    *setup = given.setup;
    loader->budget = given.prefetch_bytes;
    loader->timeout = given.timeout;
    loader->crops = given.crops;
    loader->has_threads = setup->threads > 0;
    if (!loader->has_threads)
        setup->threads = emlio_launcher_cpu_share();
    loader->counters.threads = setup->threads;
    if ((given.rank < 0) != (given.world_size < 0))
        return emlio_fail(err, EMLIO_EINVAL, "give both rank and world_size, or neither");
    if (given.rank < 0)
        return emlio_plan_check(&setup->plan, err);
    return emlio_loader_set_ranks(loader, (uint32_t)given.rank, (uint32_t)given.world_size, err);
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
    emlio_source *source = dataset->source;
    emlio_source_health health;
    emlio_source_report(source, &health);
    *loader = (emlio_loader){.dataset = emlio_dataset_retain(dataset),
                             .setup = {.source = source},
                             .passes = emlio_epoch_state_from((emlio_cursor){0, 0}),
                             .counters.reconnects_before = health.reconnects};
    loader->setup.plan = (emlio_plan){.samples = dataset->info.samples,
                                      .sampler = dataset->sampler,
                                      .batch_size = (uint32_t)EMLIO_MIN(batch_size, UINT32_MAX),
                                      .world_size = 1};
    pthread_mutex_init(&loader->lock, NULL);
    loader->logbook = (emlio_epoch_logger){.role = "loader", .name = source->name};
    emlio_cache_options cache = EMLIO_CACHE_DEFAULTS;
    cache.tls = dataset->opened->secure;
    cache.plaintext = dataset->opened->plaintext;
    rc = emlio_energy_stats_init(&loader->expenses, dataset->opened, &health, err);
    if (rc == EMLIO_OK)
        rc = read_options(loader, options, &cache, err);
    if (rc == EMLIO_OK)
        rc = emlio_batch_schema_new(fields, field_count, source->manifest, loader->crops,
                                    &loader->schema, err);
    loader->setup.schema = loader->schema;
    if (rc == EMLIO_OK)
        rc = emlio_rank_cache_new(&cache, &loader->setup, &loader->caching, err);
    emlio_strvec_free(&cache.peers);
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
    emlio_rank_cache_free(loader->caching);
    emlio_epoch_logger_set_monitor(&loader->logbook, NULL);
    emlio_energy_stats_free(&loader->expenses);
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
    loader->setup.plan = plan;
    loader->has_ranks = true;
    /* Lightning starts the other ranks after a script has made its loaders. */
    if (!loader->has_threads)
        loader->setup.threads = emlio_launcher_rank_cpus(world_size);
    pthread_mutex_lock(&loader->lock);
    loader->counters.threads = loader->setup.threads;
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

/* Points the prefetcher at what comes next, whenever that has changed other than by a delivery. */
static void aim(emlio_loader *loader)
{
    if (loader->prefetcher && check_process(loader, NULL) == EMLIO_OK)
        emlio_prefetcher_seek(loader->prefetcher,
                              emlio_epoch_state_next(&loader->passes, &loader->setup.plan));
}

static emlio_status need_window(emlio_loader *loader, emlio_error *err)
{
    emlio_status rc = check_process(loader, err);
    if (rc != EMLIO_OK || loader->prefetcher || (rc = need_plan(loader, err)) != EMLIO_OK)
        return rc;
    emlio_cpu_scope visit = emlio_cpu_account_enter(&loader->expenses.account);
    pthread_mutex_lock(&loader->lock);
    emlio_pipeline_setup setup = loader->setup;
    if (loader->caching)
        rc = emlio_rank_cache_source(loader->caching, &setup.source, err);
    if (rc == EMLIO_OK)
        rc =
            emlio_prefetcher_new(&setup, loader->budget, loader->timeout, &loader->prefetcher, err);
    pthread_mutex_unlock(&loader->lock);
    emlio_cpu_account_leave(&visit);
    aim(loader);
    return rc;
}

static emlio_status need_cache(const emlio_loader *loader, emlio_error *err)
{
    return loader->caching ? check_process(loader, err)
                           : emlio_fail(err, EMLIO_ESTATE, "the loader has no cache");
}

emlio_status emlio_loader_cache_name(emlio_loader *loader, char name[EMLIO_CACHE_NAME_SIZE],
                                     emlio_error *err)
{
    emlio_status rc = need_cache(loader, err);
    if (rc == EMLIO_OK && (rc = need_plan(loader, err)) == EMLIO_OK)
        emlio_rank_cache_name(loader->caching, name);
    return rc;
}

emlio_status emlio_loader_serve_cache(emlio_loader *loader, const char *listen, const char *secret,
                                      const char **address, emlio_error *err)
{
    emlio_status rc = need_cache(loader, err);
    if (rc != EMLIO_OK || (rc = need_plan(loader, err)) != EMLIO_OK)
        return rc;
    emlio_cpu_scope visit = emlio_cpu_account_enter(&loader->expenses.account);
    pthread_mutex_lock(&loader->lock);
    loader->served = true;
    rc = emlio_rank_cache_serve(loader->caching, listen, secret, address, err);
    pthread_mutex_unlock(&loader->lock);
    emlio_cpu_account_leave(&visit);
    return rc;
}

emlio_status emlio_loader_set_peer(emlio_loader *loader, uint32_t rank, const char *address,
                                   emlio_error *err)
{
    emlio_status rc = need_cache(loader, err);
    if (rc != EMLIO_OK)
        return rc;
    pthread_mutex_lock(&loader->lock);
    rc = emlio_rank_cache_set_peer(loader->caching, rank, address, err);
    pthread_mutex_unlock(&loader->lock);
    return rc;
}

static void count(emlio_loader *loader, const emlio_batch_result *delivery, int64_t asked_at)
{
    uint64_t budget;
    int64_t building = emlio_prefetcher_report(loader->prefetcher, &budget).building,
            now = emlio_now();
    emlio_counters *counters = &loader->counters;
    pthread_mutex_lock(&loader->lock);
    emlio_energy_stats_count(&loader->expenses, emlio_batch_size(delivery->batch));
    emlio_energy_stats_update(&loader->expenses, now);
    counters->waited += now - asked_at;
    counters->batches++;
    counters->samples += emlio_batch_size(delivery->batch);
    counters->bad_samples += delivery->replaced.count;
    if (loader->delivered_at) {
        counters->running += now - loader->delivered_at;
        counters->running_waited += now - asked_at;
        counters->running_building += building - loader->building_then;
    }
    pthread_mutex_unlock(&loader->lock);
    loader->delivered_at = now;
    loader->building_then = building;
}

static void log_epoch(emlio_loader *loader)
{
    emlio_epoch_logger *logbook = &loader->logbook;
    if (!logbook->monitor)
        return;
    logbook->rank = loader->setup.plan.rank;
    emlio_epoch_logger_begin_epoch(logbook, loader->passes.at.epoch);
    emlio_source_health health;
    emlio_source_report(loader->setup.source, &health);
    emlio_log_event offset = emlio_log_event_of(logbook->role, "clock_offset", logbook->name);
    offset.seconds = emlio_seconds(health.clock_offset);
    if (health.has_clock)
        emlio_monitor_log(logbook->monitor, &offset);
}

/* Counts the next batch as delivered. */
static void step_on(emlio_loader *loader)
{
    const emlio_plan *plan = &loader->setup.plan;
    uint64_t position = loader->passes.at.position;
    emlio_epoch_logger_batch(&loader->logbook, "batch_received",
                             position / emlio_plan_global_batch(plan),
                             emlio_plan_batch_size(plan, position), -1);
    emlio_epoch_state_deliver(&loader->passes, plan);
}

void emlio_loader_set_monitor(emlio_loader *loader, emlio_monitor *monitor)
{
    emlio_epoch_logger_set_monitor(&loader->logbook, monitor);
}

/* Begins a pass if none is running. EMLIO_END if it has no batch left. */
static emlio_status enter_pass(emlio_loader *loader)
{
    if (!loader->passes.running) {
        emlio_epoch_state_begin(&loader->passes);
        log_epoch(loader);
        loader->pass_errors = 0;
        loader->delivered_at = 0;
    }
    if (!emlio_epoch_state_exhausted(&loader->passes, &loader->setup.plan))
        return EMLIO_OK;
    emlio_loader_end_pass(loader);
    return EMLIO_END;
}

emlio_status emlio_loader_next(emlio_loader *loader, const emlio_watch *watch, emlio_batch **batch,
                               emlio_error *err)
{
    int64_t asked_at = emlio_now();
    emlio_epoch_state *passes = &loader->passes;
    const emlio_plan *plan = &loader->setup.plan;
    emlio_status rc = need_window(loader, err);
    if (rc != EMLIO_OK || (rc = enter_pass(loader)) != EMLIO_OK)
        return rc;
    emlio_batch_result delivery;
    emlio_cpu_scope visit = emlio_cpu_account_enter(&loader->expenses.account);
    rc = emlio_prefetcher_take(loader->prefetcher, loader->peeked, watch, &delivery, err);
    emlio_cpu_account_leave(&visit);
    if (loader->caching)
        emlio_rank_cache_tell(loader->caching, watch);
    if (rc != EMLIO_OK)
        return rc;
    rc = emlio_batch_result_accept(&delivery, &loader->setup, loader->pass_errors, watch, err);
    /* A signal that came during the wait must be seen before the batch counts as delivered. */
    if (rc == EMLIO_OK && (delivery.replaced.count > 0 || emlio_now() - asked_at > EMLIO_MS))
        rc = emlio_watch_waiting(watch, err);
    if (rc != EMLIO_OK) {
        emlio_prefetcher_put_back(loader->prefetcher, &delivery);
        return rc;
    }
    loader->peeked = false;
    loader->pass_errors += delivery.replaced.count;
    step_on(loader);
    if (emlio_epoch_state_exhausted(passes, plan))
        aim(loader);
    count(loader, &delivery, asked_at);
    emlio_strvec_free(&delivery.replaced);
    *batch = delivery.batch;
    return EMLIO_OK;
}

emlio_status emlio_loader_peek(emlio_loader *loader, const emlio_watch *watch, emlio_batch **batch,
                               emlio_error *err)
{
    emlio_batch_result delivery;
    emlio_status rc = need_window(loader, err);
    if (rc == EMLIO_OK)
        rc = emlio_prefetcher_take(loader->prefetcher, true, watch, &delivery, err);
    if (rc != EMLIO_OK)
        return rc;
    /* The caller may write to this batch, so the one that is delivered is made again. */
    *batch = delivery.batch;
    delivery.batch = NULL;
    emlio_prefetcher_put_back(loader->prefetcher, &delivery);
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
    if (rc != EMLIO_OK || (rc = enter_pass(loader)) != EMLIO_OK)
        return rc;
    if (loader->prefetcher && !loader->setup.ordered)
        return emlio_fail(err, EMLIO_ESTATE,
                          "with ordered=false, a loader that has fetched cannot skip a batch");
    for (; batches > 0 && emlio_epoch_state_midway(&loader->passes, &loader->setup.plan);
         batches--) {
        step_on(loader);
        loader->delivered_at = emlio_now();
    }
    aim(loader);
    return EMLIO_OK;
}

emlio_status emlio_loader_tell(emlio_loader *loader, uint64_t *epoch, uint64_t *position,
                               emlio_error *err)
{
    emlio_status rc = need_plan(loader, err);
    emlio_cursor at = emlio_epoch_state_next(&loader->passes, &loader->setup.plan);
    *epoch = at.epoch;
    *position = at.position;
    return rc;
}

emlio_status emlio_loader_seek(emlio_loader *loader, uint64_t epoch, uint64_t position,
                               emlio_error *err)
{
    if (epoch > LAST_EPOCH || position >= loader->setup.plan.samples)
        return emlio_fail(err, EMLIO_EINVAL, "there is no position %" PRIu64 " of epoch %" PRIu64,
                          position, epoch);
    loader->passes = emlio_epoch_state_from((emlio_cursor){epoch, position});
    aim(loader);
    return EMLIO_OK;
}

void emlio_loader_end_pass(emlio_loader *loader)
{
    if (!loader->passes.running)
        return;
    emlio_epoch_state_end(&loader->passes, &loader->setup.plan);
    emlio_epoch_logger_end_epoch(&loader->logbook);
    aim(loader);
}

void emlio_loader_set_epoch(emlio_loader *loader, uint64_t epoch)
{
    emlio_epoch_state *passes = &loader->passes;
    emlio_epoch_state_set_epoch(passes, &loader->setup.plan, EMLIO_MIN(epoch, LAST_EPOCH / 2));
    if (!emlio_epoch_state_midway(passes, &loader->setup.plan))
        aim(loader);
}

void emlio_loader_position(const emlio_loader *loader, uint64_t *epoch, uint64_t *step)
{
    const emlio_plan *plan = &loader->setup.plan;
    emlio_cursor at = loader->passes.describe_coming ? loader->passes.coming : loader->passes.at;
    if (epoch)
        *epoch = at.epoch;
    if (step)
        *step = at.position / emlio_plan_global_batch(plan);
}

emlio_status emlio_loader_save_state(const emlio_loader *loader, char **json, emlio_error *err)
{
    if (emlio_dataset_check_whole(loader->dataset, err) != EMLIO_OK)
        return EMLIO_ESOURCE;
    const emlio_epoch_state *passes = &loader->passes;
    emlio_cursor at = emlio_epoch_state_resume(passes, &loader->setup.plan);
    if (!loader->setup.ordered && !passes->describe_coming &&
        !emlio_epoch_state_exhausted(passes, &loader->setup.plan) && loader->delivered_at)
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
        loader->passes = emlio_epoch_state_from(at);
        aim(loader);
    }
    return rc;
}

emlio_status emlio_loader_stats(emlio_loader *loader, char **json, emlio_error *err)
{
    emlio_status rc = check_process(loader, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_source_health health;
    emlio_source_report(loader->setup.source, &health);
    emlio_pipeline_stats load = {0};
    uint64_t budget = loader->budget == EMLIO_AUTOMATIC_BUDGET ? 0 : loader->budget;
    pthread_mutex_lock(&loader->lock);
    emlio_counters counters = loader->counters;
    if (loader->prefetcher)
        load = emlio_prefetcher_report(loader->prefetcher, &budget);
    if ((counters.cached = loader->caching != NULL))
        emlio_rank_cache_report(loader->caching, counters.bytes_from);
    emlio_sample_counts work = {counters.samples, load.samples_received,
                                loader->prefetcher ? emlio_plan_rank_samples(&loader->setup.plan)
                                                   : 0};
    json_t *energy = emlio_energy_stats_json(&loader->expenses, &health, work);
    pthread_mutex_unlock(&loader->lock);
    return emlio_stats_json(&counters, &load, budget, &health, energy, json, err);
}
