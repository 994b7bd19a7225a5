/* A rank stages its batches in order, as far ahead as its window reaches: first what takes a fixed
 * time, then what comes from the storage. Only the storage couples one rank's staging to another's,
 * so a rank runs on by itself until it needs the storage or its window is full.
 *
 * All who are reading get the same rate. So one count, of the bytes that a rank would have got had
 * it read all along, orders their finishes however that rate changes. */
#include "sim/timing.h"

#include <math.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/util.h"
#include "sim/costs.h"
#include "sim/priority_queue.h"

/* As in the loader's window. */
#define AUTOMATIC_FLOOR (32 * EMLIO_MIB)
enum {
    AUTOMATIC_BATCHES = 2,
    DEEPEST_WINDOW = 4096,
};

enum {
    MOST_BATCHES = 1 << 20 /* of a scaled epoch. Beyond that, time is taken to be proportional. */
};

typedef struct stager {
    size_t step; /* that it is staging */
    double clock;
    emlio_cost cost;
} stager;

typedef struct barrier {
    double time;    /* final once all have staged the step */
    double longest; /* of the ranks' compute times */
    double clocks;  /* the sum of the times at which they had staged it */
    uint32_t staged;
} barrier;

typedef struct timing {
    const emlio_sim_workload *workload;
    emlio_sim_policy policy;
    const emlio_traffic *traffic;
    uint32_t ranks;
    size_t steps, depth; /* in an epoch, and in the window */
    size_t epochs;       /* that are played */

    stager *stagers;
    barrier *barriers;
    size_t passed;     /* how many barriers are final */
    uint32_t *stalled; /* ranks that wait for a barrier to be final */
    uint32_t stalled_count;

    emlio_heap arriving; /* at the storage, by time */
    emlio_heap reading;  /* by `served` */
    double now, served;
    double *shares; /* of the storage, by the number that are reading */
} timing;

/* A scaled epoch has too few steps to fill a window, so each is played several times. Its batches
 * then go to other ranks, or one unlucky rank would be unlucky throughout. */
static emlio_cost cost_of(const timing *t, size_t step, uint32_t rank)
{
    const emlio_sim_workload *w = t->workload;
    if (w->scale < 1 || step >= w->epochs * t->steps)
        rank = (uint32_t)((rank + (uint64_t)(uint32_t)emlio_mix(step)) % t->ranks);
    step = step * w->steps / t->steps;
    if (step >= w->epochs * w->steps)
        step -= w->steps;
    return emlio_cost_of_batch(w->scenario, t->policy, &t->traffic[step * t->ranks + rank],
                               emlio_workload_batch_size(w, step));
}

/* How many steps must be over before this one fits. No window reaches past the next epoch. */
static size_t steps_before(const timing *t, size_t step)
{
    size_t epoch = step / t->steps;
    return EMLIO_MAX(step - EMLIO_MIN(step, t->depth), epoch > 1 ? (epoch - 1) * t->steps - 1 : 0);
}

static double end_of(const timing *t, size_t steps)
{
    return steps > 0 ? t->barriers[steps - 1].time : 0;
}

static void finish_staging(timing *t, stager *s)
{
    barrier *b = &t->barriers[s->step++];
    b->time = fmax(b->time, s->clock + s->cost.compute);
    b->longest = fmax(b->longest, s->cost.compute);
    b->clocks += s->clock;
    if (++b->staged == t->ranks)
        b->time = fmax(b->time, end_of(t, t->passed++) + b->longest);
}

/* False if the rank stalls. */
static bool run_on(timing *t, uint32_t rank)
{
    stager *s = &t->stagers[rank];
    while (s->step < t->steps * t->epochs) {
        size_t before = steps_before(t, s->step);
        if (before > t->passed)
            return false;
        s->cost = cost_of(t, s->step, rank);
        s->clock = fmax(s->clock, end_of(t, before)) + s->cost.staging;
        if (s->cost.origin_bytes > 0) {
            emlio_heap_push(&t->arriving, (emlio_due){s->clock, rank});
            break;
        }
        finish_staging(t, s);
    }
    return true;
}

static void wake_stalled(timing *t)
{
    size_t passed;
    do {
        passed = t->passed;
        uint32_t still = 0;
        for (uint32_t i = 0; i < t->stalled_count; i++)
            if (!run_on(t, t->stalled[i]))
                t->stalled[still++] = t->stalled[i];
        t->stalled_count = still;
    } while (passed != t->passed);
}

static void begin_read(timing *t)
{
    emlio_due due = emlio_heap_pop(&t->arriving);
    t->served += (due.at - t->now) * t->shares[t->reading.count];
    t->now = due.at;
    due.at = t->served + t->stagers[due.rank].cost.origin_bytes;
    emlio_heap_push(&t->reading, due);
}

static void end_read(timing *t, double time)
{
    emlio_due due = emlio_heap_pop(&t->reading);
    size_t passed = t->passed;
    t->served = due.at;
    t->now = t->stagers[due.rank].clock = time;
    finish_staging(t, &t->stagers[due.rank]);
    if (!run_on(t, due.rank))
        t->stalled[t->stalled_count++] = due.rank;
    if (t->passed != passed)
        wake_stalled(t);
}

static void play(timing *t)
{
    for (uint32_t rank = 0; rank < t->ranks; rank++) {
        t->shares[rank + 1] = emlio_cost_storage_share(t->workload->scenario, t->policy, rank + 1);
        t->stalled[t->stalled_count++] = rank;
    }
    wake_stalled(t);
    while (t->arriving.count > 0 || t->reading.count > 0) {
        double end = t->reading.count == 0 ? INFINITY
                                           : t->now + fmax(t->reading.items[0].at - t->served, 0) /
                                                          t->shares[t->reading.count];
        if (t->arriving.count > 0 && t->arriving.items[0].at < end)
            begin_read(t);
        else
            end_read(t, end);
    }
}

/* The next batch is exempt from the budget. */
static size_t depth_of(const emlio_scenario *s, emlio_sim_policy policy)
{
    double batch = (double)s->size * (double)s->batch_size;
    double batches = s->prefetch_bytes == EMLIO_SIM_AUTOMATIC
                         ? (double)AUTOMATIC_FLOOR / batch + AUTOMATIC_BATCHES
                         : (double)s->prefetch_bytes / batch;
    return policy == EMLIO_SIM_NAIVE ? 0 : (size_t)fmin(1 + batches, DEEPEST_WINDOW);
}

/* In a deep window the ranks drift apart for several epochs, and meanwhile the barriers come late.
 * The pace of the average rank's staging is from the start the one that they settle to. */
static double settled_epoch(const timing *t, size_t epoch)
{
    const barrier *first = &t->barriers[epoch * t->steps], *last = first + t->steps - 1;
    double training = 0;
    for (const barrier *b = first; b <= last; b++)
        training += b->longest;
    return fmax((last->clocks - first[-1].clocks) / t->ranks, training);
}

static void write_epochs(const timing *t, double *seconds)
{
    const emlio_sim_workload *w = t->workload;
    double played = (double)t->steps * w->plan.batch_size;
    double stretch = w->scale < 1 ? (double)emlio_plan_rank_samples(&w->whole) / played : 1;
    for (size_t epoch = 0; epoch < w->epochs; epoch++)
        seconds[epoch] =
            stretch * (end_of(t, (epoch + 1) * t->steps) - end_of(t, epoch * t->steps));
    if (t->epochs > w->epochs)
        seconds[w->epochs - 1] = stretch * settled_epoch(t, w->epochs - 1);
}

bool emlio_time_epochs(const emlio_sim_workload *w, emlio_sim_policy policy,
                       const emlio_traffic *traffic, double *seconds)
{
    uint32_t ranks = w->plan.world_size;
    size_t steps = EMLIO_CLAMP(MOST_BATCHES / ranks, w->steps, emlio_plan_steps(&w->whole));
    /* A job's last epoch is short, since nobody reads ahead in it. One that stands for others
     * therefore gets a successor. */
    size_t epochs = w->epochs + (w->epochs < (size_t)w->scenario->epochs);
    timing t = {.workload = w,
                .policy = policy,
                .traffic = traffic,
                .ranks = ranks,
                .steps = steps,
                .epochs = epochs,
                .depth = depth_of(w->scenario, policy),
                .stagers = calloc(ranks, sizeof *t.stagers),
                .barriers = calloc(steps * epochs, sizeof *t.barriers),
                .stalled = calloc(ranks, sizeof *t.stalled),
                .arriving.items = calloc(ranks, sizeof *t.arriving.items),
                .reading.items = calloc(ranks, sizeof *t.reading.items),
                .shares = calloc(ranks + 1, sizeof *t.shares)};
    bool sound =
        t.stagers && t.barriers && t.stalled && t.arriving.items && t.reading.items && t.shares;
    if (sound) {
        play(&t);
        write_epochs(&t, seconds);
    }
    free(t.stagers);
    free(t.barriers);
    free(t.stalled);
    free(t.arriving.items);
    free(t.reading.items);
    free(t.shares);
    return sound;
}
