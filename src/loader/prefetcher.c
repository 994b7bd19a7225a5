#include "loader/prefetcher.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/watch.h"
#include "source/stall_timer.h"

/* The automatic budget is a floor that rides out a disk's hiccups, two batches, and several round
 * trips of what the trainer consumes: a stream that has been idle needs that many to reopen its
 * window. While the network is the limit, a larger budget raises the rate and so itself. */
#define BUDGET_FLOOR (32 * EMLIO_MIB)
#define BUDGET_CEILING EMLIO_GIB
#define FIRST_RATE 100e6
#define NO_EPOCH UINT64_MAX
enum {
    ROUND_TRIPS = 6,
    SHARE_OF_MEMORY = 8,
    MOST_STEPS = 4096,
    STEPS_A_FILL = 64
};

struct emlio_prefetcher {
    emlio_pipeline *pipeline;
    emlio_source *source;
    emlio_plan plan;
    int64_t timeout;

    emlio_cursor tail; /* the next step to start */
    bool owed;         /* a step was put back, and is to be started before all others */
    emlio_cursor owed_at;
    uint64_t gapped_epoch; /* in which steps have been taken out of turn, or NO_EPOCH */

    bool automatic;
    atomic_uint_fast64_t budget;
    uint64_t ceiling, step_bytes;
    double rate; /* of delivery, in bytes a second */
    uint64_t period_bytes;
    int64_t period_start, rtt;
    unsigned daemons_down; /* that the user has been told of */
    emlio_status loss;
};

static void set_budget(emlio_prefetcher *window, const emlio_source_health *health)
{
    window->rtt = health->rtt;
    if (!window->automatic)
        return;
    double in_flight = ROUND_TRIPS * window->rate * emlio_seconds(window->rtt);
    uint64_t budget = BUDGET_FLOOR + (uint64_t)EMLIO_MIN(in_flight, (double)window->ceiling);
    atomic_store(&window->budget, EMLIO_MIN(budget, window->ceiling) + 2 * window->step_bytes);
}

/* With replicas, a lost daemon stalls nothing, and would otherwise go unnoticed. */
static void tell_of_losses(emlio_prefetcher *window, const emlio_source_health *health,
                           const emlio_watch *watch)
{
    bool news = health->daemons_down > window->daemons_down ||
                (health->daemons_down > 0 && health->last_failure.status != window->loss);
    if (health->daemons > 1 && news)
        emlio_watch_log(watch, EMLIO_EVENT_WARNING, "%u of %u daemons are out of use: %s",
                        health->daemons_down, health->daemons, health->last_failure.message);
    window->daemons_down = health->daemons_down;
    window->loss = health->last_failure.status;
}

static void note_delivery(emlio_prefetcher *window, uint64_t bytes, const emlio_watch *watch)
{
    int64_t now = emlio_now(), period = now - window->period_start;
    window->period_bytes += bytes;
    if (period < EMLIO_MAX(2 * window->rtt, 100 * EMLIO_MS))
        return;
    double rate = (double)window->period_bytes / emlio_seconds(period);
    window->rate = EMLIO_MAX(rate, 0.95 * window->rate);
    window->period_bytes = 0;
    window->period_start = now;
    emlio_source_health health;
    emlio_source_report(window->source, &health);
    set_budget(window, &health);
    tell_of_losses(window, &health, watch);
}

/* Only so many steps at a time, so that filling a deep window does not hold up the first batch. */
static emlio_status fill(emlio_prefetcher *window, emlio_error *err)
{
    if (window->owed) {
        emlio_status rc = emlio_pipeline_add(window->pipeline, window->owed_at, true, 0, err);
        if (rc != EMLIO_OK)
            return rc;
        window->owed = false;
    }
    uint64_t budget = atomic_load(&window->budget);
    for (int i = 0; i < STEPS_A_FILL; i++) {
        emlio_pipeline_stats load = emlio_pipeline_report(window->pipeline);
        if (load.steps > 0 &&
            (load.steps >= MOST_STEPS || window->tail.epoch - load.first.epoch > 1 ||
             load.bytes - load.first_bytes + window->step_bytes > budget))
            break;
        emlio_status rc = emlio_pipeline_add(window->pipeline, window->tail, false, budget, err);
        if (rc != EMLIO_OK)
            return load.steps > 0 ? EMLIO_OK : rc;
        window->tail = emlio_plan_advance(&window->plan, window->tail);
    }
    return EMLIO_OK;
}

void emlio_prefetcher_seek(emlio_prefetcher *window, emlio_cursor at)
{
    /* Where steps were taken out of turn, those that remain are not all that follow. */
    bool gaps = window->gapped_epoch == at.epoch;
    window->gapped_epoch = NO_EPOCH;
    if (window->owed && !gaps && emlio_cursor_equal(window->owed_at, at))
        return;
    emlio_pipeline_drop(window->pipeline, gaps ? NULL : &at);
    window->owed = false;
    if (emlio_pipeline_report(window->pipeline).steps == 0)
        window->tail = at;
}

emlio_status emlio_prefetcher_take(emlio_prefetcher *window, bool only_first,
                                   const emlio_watch *watch, emlio_batch_result *delivery,
                                   emlio_error *err)
{
    emlio_stall_timer patience = emlio_stall_timer_start(window->timeout);
    for (;;) {
        emlio_status rc = fill(window, err);
        if (rc != EMLIO_OK)
            return rc;
        emlio_pipeline_stats load = emlio_pipeline_report(window->pipeline);
        rc = emlio_pipeline_take(window->pipeline, only_first, emlio_now() + EMLIO_WATCH_PERIOD,
                                 delivery, err);
        if (rc != EMLIO_END && !emlio_cursor_equal(delivery->at, load.first))
            window->gapped_epoch = delivery->at.epoch;
        if (rc == EMLIO_OK)
            break;
        if (rc != EMLIO_END) {
            emlio_prefetcher_put_back(window, delivery);
            /* The steps after it may have failed for the same reason, which may pass. */
            if (window->gapped_epoch != delivery->at.epoch) {
                emlio_pipeline_drop(window->pipeline, NULL);
                window->tail = emlio_plan_advance(&window->plan, delivery->at);
            }
            return rc;
        }
        /* Decoding is progress too, however long it takes. */
        if (emlio_pipeline_report(window->pipeline).building != load.building)
            emlio_stall_timer_reset(&patience);
        rc = emlio_stall_timer_check(&patience, window->source, watch, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    note_delivery(window, delivery->bytes, watch);
    if (atomic_load(&window->budget) > 0)
        fill(window, NULL);
    return EMLIO_OK;
}

bool emlio_prefetcher_ready(emlio_prefetcher *window)
{
    return !window->owed && emlio_pipeline_report(window->pipeline).ready;
}

void emlio_prefetcher_put_back(emlio_prefetcher *window, emlio_batch_result *delivery)
{
    window->owed = true;
    window->owed_at = delivery->at;
    emlio_batch_result_clear(delivery);
}

emlio_pipeline_stats emlio_prefetcher_report(emlio_prefetcher *window, uint64_t *budget)
{
    *budget = atomic_load(&window->budget);
    return emlio_pipeline_report(window->pipeline);
}

emlio_status emlio_prefetcher_new(const emlio_pipeline_setup *setup, uint64_t budget,
                                  int64_t timeout, emlio_prefetcher **out, emlio_error *err)
{
    emlio_prefetcher *window = malloc(sizeof *window);
    if (!window)
        return emlio_fail_memory(err);
    const emlio_manifest *manifest = setup->source->manifest;
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    *window = (emlio_prefetcher){.source = setup->source,
                                 .plan = setup->plan,
                                 .timeout = timeout,
                                 .automatic = budget == EMLIO_AUTOMATIC_BUDGET,
                                 .budget = budget,
                                 .ceiling = EMLIO_MIN(memory / SHARE_OF_MEMORY, BUDGET_CEILING),
                                 .step_bytes =
                                     (manifest->bytes / manifest->samples + EMLIO_SAMPLE_OVERHEAD) *
                                     emlio_plan_batch_size(&setup->plan, 0),
                                 .gapped_epoch = NO_EPOCH,
                                 .rate = FIRST_RATE,
                                 .period_start = emlio_now()};
    emlio_status rc = emlio_pipeline_new(setup, &window->pipeline, err);
    if (rc != EMLIO_OK) {
        free(window);
        return rc;
    }
    emlio_source_health health;
    emlio_source_report(window->source, &health);
    set_budget(window, &health);
    *out = window;
    return EMLIO_OK;
}

void emlio_prefetcher_free(emlio_prefetcher *window)
{
    if (window)
        emlio_pipeline_free(window->pipeline);
    free(window);
}
