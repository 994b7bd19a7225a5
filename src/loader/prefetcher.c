#include "loader/prefetcher.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/watch.h"
#include "source/stall_timer.h"

/* The automatic budget is a floor that rides out a disk's hiccups, two batches, and several round
 * trips of what the trainer consumes: a stream that has been idle needs that many to reopen its
 * TCP window. While the network is the limit, a larger budget raises the rate and so itself. */
#define BUDGET_FLOOR (32 * EMLIO_MIB)
#define BUDGET_CEILING EMLIO_GIB
#define INITIAL_RATE 100e6
#define NO_EPOCH UINT64_MAX
enum {
    ROUND_TRIPS = 6,
    SHARE_OF_MEMORY = 8,
    MAX_JOBS = 4096,
    JOBS_A_FILL = 64
};

struct emlio_prefetcher {
    emlio_pipeline *pipeline;
    emlio_source *source;
    emlio_plan plan;
    int64_t timeout;

    emlio_cursor tail; /* the next batch to start */
    bool put_back;     /* a batch was put back, and is to be started before all others */
    emlio_cursor put_back_at;
    uint64_t gapped_epoch; /* in which batches have been taken out of turn, or NO_EPOCH */

    bool automatic;
    atomic_uint_fast64_t budget;
    uint64_t ceiling, batch_bytes;
    double rate; /* of delivery, in bytes a second */
    uint64_t period_bytes;
    int64_t period_start, rtt;
    unsigned daemons_down; /* that the user has been told of */
    emlio_status loss;
};

static void set_budget(emlio_prefetcher *self, const emlio_source_health *health)
{
    self->rtt = health->rtt;
    if (!self->automatic)
        return;
    double in_flight = ROUND_TRIPS * self->rate * emlio_seconds(self->rtt);
    uint64_t budget = BUDGET_FLOOR + (uint64_t)EMLIO_MIN(in_flight, (double)self->ceiling);
    atomic_store(&self->budget, EMLIO_MIN(budget, self->ceiling) + 2 * self->batch_bytes);
}

/* With replicas, a lost daemon stalls nothing, and would otherwise go unnoticed. */
static void log_lost_daemons(emlio_prefetcher *self, const emlio_source_health *health,
                             const emlio_watch *watch)
{
    bool news = health->daemons_down > self->daemons_down ||
                (health->daemons_down > 0 && health->last_failure.status != self->loss);
    if (health->daemons > 1 && news)
        emlio_watch_log(watch, EMLIO_EVENT_WARNING, "%u of %u daemons are out of use: %s",
                        health->daemons_down, health->daemons, health->last_failure.message);
    self->daemons_down = health->daemons_down;
    self->loss = health->last_failure.status;
}

static void note_delivery(emlio_prefetcher *self, uint64_t bytes, const emlio_watch *watch)
{
    int64_t now = emlio_now(), period = now - self->period_start;
    self->period_bytes += bytes;
    if (period < EMLIO_MAX(2 * self->rtt, 100 * EMLIO_MS))
        return;
    double rate = (double)self->period_bytes / emlio_seconds(period);
    self->rate = EMLIO_MAX(rate, 0.95 * self->rate);
    self->period_bytes = 0;
    self->period_start = now;
    emlio_source_health health;
    emlio_source_report(self->source, &health);
    set_budget(self, &health);
    log_lost_daemons(self, &health, watch);
}

/* Only so many batches at a time, so that filling a deep pipeline does not hold up the first. */
static emlio_status fill(emlio_prefetcher *self, emlio_error *err)
{
    if (self->put_back) {
        emlio_status rc = emlio_pipeline_add(self->pipeline, self->put_back_at, true, 0, err);
        if (rc != EMLIO_OK)
            return rc;
        self->put_back = false;
    }
    uint64_t budget = atomic_load(&self->budget);
    for (int i = 0; i < JOBS_A_FILL; i++) {
        emlio_pipeline_stats stats = emlio_pipeline_report(self->pipeline);
        if (stats.jobs > 0 && (stats.jobs >= MAX_JOBS || self->tail.epoch - stats.first.epoch > 1 ||
                               stats.bytes - stats.first_bytes + self->batch_bytes > budget))
            break;
        emlio_status rc = emlio_pipeline_add(self->pipeline, self->tail, false, budget, err);
        if (rc != EMLIO_OK)
            return stats.jobs > 0 ? EMLIO_OK : rc;
        self->tail = emlio_plan_advance(&self->plan, self->tail);
    }
    return EMLIO_OK;
}

void emlio_prefetcher_seek(emlio_prefetcher *self, emlio_cursor at)
{
    /* Where batches were taken out of turn, those that remain are not all that follow. */
    bool gaps = self->gapped_epoch == at.epoch;
    self->gapped_epoch = NO_EPOCH;
    if (self->put_back && !gaps && emlio_cursor_equal(self->put_back_at, at))
        return;
    emlio_pipeline_drop(self->pipeline, gaps ? NULL : &at);
    self->put_back = false;
    if (emlio_pipeline_report(self->pipeline).jobs == 0)
        self->tail = at;
}

emlio_status emlio_prefetcher_take(emlio_prefetcher *self, bool only_first,
                                   const emlio_watch *watch, emlio_batch_result *result,
                                   emlio_error *err)
{
    emlio_stall_timer timer = emlio_stall_timer_start(self->timeout);
    for (;;) {
        emlio_status rc = fill(self, err);
        if (rc != EMLIO_OK)
            return rc;
        emlio_pipeline_stats stats = emlio_pipeline_report(self->pipeline);
        rc = emlio_pipeline_take(self->pipeline, only_first, emlio_now() + EMLIO_WATCH_PERIOD,
                                 result, err);
        if (rc != EMLIO_END && !emlio_cursor_equal(result->at, stats.first))
            self->gapped_epoch = result->at.epoch;
        if (rc == EMLIO_OK)
            break;
        if (rc != EMLIO_END) {
            emlio_prefetcher_put_back(self, result);
            /* The batches after it may have failed for the same reason, which may be transient. */
            if (self->gapped_epoch != result->at.epoch) {
                emlio_pipeline_drop(self->pipeline, NULL);
                self->tail = emlio_plan_advance(&self->plan, result->at);
            }
            return rc;
        }
        /* Decoding is progress too, however long it takes. */
        if (emlio_pipeline_report(self->pipeline).building != stats.building)
            emlio_stall_timer_reset(&timer);
        rc = emlio_stall_timer_check(&timer, self->source, watch, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    note_delivery(self, result->bytes, watch);
    if (atomic_load(&self->budget) > 0)
        fill(self, NULL);
    return EMLIO_OK;
}

bool emlio_prefetcher_ready(emlio_prefetcher *self)
{
    return !self->put_back && emlio_pipeline_report(self->pipeline).ready;
}

void emlio_prefetcher_put_back(emlio_prefetcher *self, emlio_batch_result *result)
{
    self->put_back = true;
    self->put_back_at = result->at;
    emlio_batch_result_clear(result);
}

emlio_pipeline_stats emlio_prefetcher_report(emlio_prefetcher *self, uint64_t *budget)
{
    *budget = atomic_load(&self->budget);
    return emlio_pipeline_report(self->pipeline);
}

emlio_status emlio_prefetcher_new(const emlio_pipeline_setup *setup, uint64_t budget,
                                  int64_t timeout, emlio_prefetcher **out, emlio_error *err)
{
    emlio_prefetcher *self = malloc(sizeof *self);
    if (!self)
        return emlio_fail_memory(err);
    uint64_t mean = emlio_expected_mean(setup->source->manifest, &setup->schema->selection);
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    *self = (emlio_prefetcher){
        .source = setup->source,
        .plan = setup->plan,
        .timeout = timeout,
        .automatic = budget == EMLIO_AUTOMATIC_BUDGET,
        .budget = budget,
        .ceiling = EMLIO_MIN(memory / SHARE_OF_MEMORY, BUDGET_CEILING),
        .batch_bytes = (mean + EMLIO_SAMPLE_OVERHEAD) *
                       emlio_div_up(emlio_plan_batch_size(&setup->plan, 0), setup->schema->repeats),
        .gapped_epoch = NO_EPOCH,
        .rate = INITIAL_RATE,
        .period_start = emlio_now()};
    emlio_status rc = emlio_pipeline_new(setup, &self->pipeline, err);
    if (rc != EMLIO_OK) {
        free(self);
        return rc;
    }
    emlio_source_health health;
    emlio_source_report(self->source, &health);
    set_budget(self, &health);
    *out = self;
    return EMLIO_OK;
}

void emlio_prefetcher_free(emlio_prefetcher *self)
{
    if (self)
        emlio_pipeline_free(self->pipeline);
    free(self);
}
