/* What moving and using bytes costs, in NoPFS's model and in Yang and Cong's coarse one.
 *
 * In the first, a rank stages its batches in order, as far ahead as its prefetch queue reaches:
 * first what takes a fixed time, then what comes from the storage. Only the storage couples one
 * rank's staging to another's, so a rank runs on by itself until it needs the storage or its
 * prefetch queue is full.
 *
 * All who are reading get the same rate. So one count, of the bytes that a rank would have got had
 * it read all along, orders their finishes however that rate changes. */
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/util.h"
#include "sim/model.h"

/* As in the loader's prefetcher. */
#define AUTOMATIC_FLOOR (32 * EMLIO_MIB)
enum {
    AUTOMATIC_BATCHES = 2,
    MAX_PREFETCH_DEPTH = 4096,
    MAX_BATCHES = 1 << 20 /* of a scaled epoch. Beyond that, time is taken to be proportional. */
};

/* One rank's batch, in NoPFS's model. */
typedef struct batch_cost {
    double origin_bytes; /* whose time depends on how many others are reading */
    double staging;      /* fetching the rest from caches, and writing all of it */
    double compute;
} batch_cost;

typedef struct due_rank {
    double at;
    uint32_t rank;
} due_rank;

/* A min-heap, whose `items` has room for every rank. */
typedef struct rank_heap {
    due_rank *items;
    uint32_t count;
} rank_heap;

typedef struct stager {
    size_t step; /* that it is staging */
    double clock;
    batch_cost cost;
} stager;

typedef struct step_barrier {
    double time;    /* final once all have staged the step */
    double longest; /* of the ranks' compute times */
    double clocks;  /* the sum of the times at which they had staged it */
    uint32_t staged;
} step_barrier;

typedef struct timing_state {
    const emlio_workload *workload;
    emlio_sim_policy policy;
    const emlio_traffic *traffic;
    uint32_t ranks;
    size_t steps, depth; /* in an epoch, and in the prefetch queue */
    size_t epochs;       /* that are played */

    stager *stagers;
    step_barrier *barriers;
    size_t passed;     /* how many barriers are final */
    uint32_t *stalled; /* ranks that wait for a barrier to be final */
    uint32_t stalled_count;

    rank_heap arriving; /* at the storage, by time */
    rank_heap reading;  /* by `served` */
    double now, served;
    double *shares; /* of the storage, by the number that are reading */
} timing_state;

static double threads_of(const emlio_scenario *s, emlio_sim_policy policy)
{
    return policy == EMLIO_SIM_NAIVE ? 1 : (double)s->threads;
}

static double link_rate(const emlio_scenario *s)
{
    return s->network_rate / (double)s->ranks_per_node;
}

static double training_rate(const emlio_scenario *s)
{
    return s->step_time ? (double)s->size * (double)s->batch_size / emlio_seconds(s->step_time)
                        : s->compute_rate;
}

static double bytes_of(const emlio_traffic *t)
{
    return t->own[0] + t->own[1] + t->peer[0] + t->peer[1] + t->origin;
}

/* Straight between the points, and level beyond them. */
static double total_rate(const emlio_rate_curve *curve, double readers)
{
    size_t i = 0;
    while (i + 1 < curve->count && curve->readers[i + 1] <= readers)
        i++;
    if (i + 1 == curve->count || readers < curve->readers[i])
        return curve->rates[i];
    double along = (readers - curve->readers[i]) / (curve->readers[i + 1] - curve->readers[i]);
    return curve->rates[i] + along * (curve->rates[i + 1] - curve->rates[i]);
}

/* The bytes a second that each gets while so many ranks read from the storage. */
static double storage_share(const emlio_scenario *s, emlio_sim_policy policy, uint32_t ranks)
{
    double threads = threads_of(s, policy);
    double readers = s->readers ? (double)s->readers : threads * ranks;
    return fmin(threads * total_rate(&s->storage_rate, readers) / readers, link_rate(s));
}

/* A tier's rate is that of all threads together, so their number cancels out. */
static batch_cost cost_of_batch(const emlio_scenario *s, emlio_sim_policy policy,
                                const emlio_traffic *t, uint32_t samples)
{
    double bytes = bytes_of(t);
    batch_cost cost = {.compute =
                           (s->step_time ? (double)s->size * samples : bytes) / training_rate(s)};
    if (policy == EMLIO_SIM_BOUND)
        return cost;
    const double rates[] = {s->ram_rate, s->disk_rate / (double)s->ranks_per_node};
    cost.origin_bytes = t->origin;
    cost.staging = bytes / fmin(s->preprocess_rate * threads_of(s, policy), s->ram_rate);
    for (int tier = EMLIO_TIER_RAM; tier <= EMLIO_TIER_DISK; tier++)
        cost.staging +=
            t->own[tier] / rates[tier] + t->peer[tier] / fmin(rates[tier], link_rate(s));
    return cost;
}

/* The traffic from the origin is their (1 - a) D, and that from peers their a m D. */
double emlio_cost_coarse_epoch(const emlio_scenario *s, emlio_sim_policy policy,
                               const emlio_traffic *t)
{
    double ranks = (double)s->ranks, training = bytes_of(t) / ranks / training_rate(s);
    if (policy == EMLIO_SIM_BOUND)
        return training;
    double loading = (t->origin / storage_share(s, policy, (uint32_t)s->ranks) +
                      (t->peer[0] + t->peer[1]) / link_rate(s) +
                      bytes_of(t) / (s->preprocess_rate * threads_of(s, policy))) /
                     ranks;
    return policy == EMLIO_SIM_NAIVE ? training + loading : fmax(training, loading);
}

double emlio_cost_ranks_fed(const emlio_scenario *s)
{
    double readers = (double)(s->readers ? s->readers : s->ranks * s->threads);
    return total_rate(&s->storage_rate, readers) / training_rate(s);
}

static void heap_push(rank_heap *heap, due_rank due)
{
    uint32_t place = heap->count++;
    for (; place > 0 && due.at < heap->items[(place - 1) / 2].at; place = (place - 1) / 2)
        heap->items[place] = heap->items[(place - 1) / 2];
    heap->items[place] = due;
}

static due_rank heap_pop(rank_heap *heap)
{
    due_rank least = heap->items[0], last = heap->items[--heap->count];
    uint32_t place = 0;
    for (uint32_t child; (child = 2 * place + 1) < heap->count; place = child) {
        child += child + 1 < heap->count && heap->items[child + 1].at < heap->items[child].at;
        if (last.at <= heap->items[child].at)
            break;
        heap->items[place] = heap->items[child];
    }
    heap->items[place] = last;
    return least;
}

/* A scaled epoch has too few steps to fill a prefetch queue, so each is played several times. Its
 * batches then go to other ranks, or one unlucky rank would be unlucky throughout. */
static batch_cost cost_of(const timing_state *t, size_t step, uint32_t rank)
{
    const emlio_workload *w = t->workload;
    if (w->scale < 1 || step >= w->epochs * t->steps)
        rank = (uint32_t)((rank + (uint64_t)(uint32_t)emlio_mix(step)) % t->ranks);
    step = step * w->steps / t->steps;
    if (step >= w->epochs * w->steps)
        step -= w->steps;
    return cost_of_batch(w->scenario, t->policy, &t->traffic[step * t->ranks + rank],
                         emlio_workload_batch_size(w, step));
}

/* How many steps must be over before this one fits. No prefetch queue reaches past the next epoch.
 */
static size_t steps_before(const timing_state *t, size_t step)
{
    size_t epoch = step / t->steps;
    return EMLIO_MAX(step - EMLIO_MIN(step, t->depth), epoch > 1 ? (epoch - 1) * t->steps - 1 : 0);
}

static double end_of(const timing_state *t, size_t steps)
{
    return steps > 0 ? t->barriers[steps - 1].time : 0;
}

static void finish_staging(timing_state *t, stager *s)
{
    step_barrier *b = &t->barriers[s->step++];
    b->time = fmax(b->time, s->clock + s->cost.compute);
    b->longest = fmax(b->longest, s->cost.compute);
    b->clocks += s->clock;
    if (++b->staged == t->ranks)
        b->time = fmax(b->time, end_of(t, t->passed++) + b->longest);
}

/* False if the rank stalls. */
static bool advance_rank(timing_state *t, uint32_t rank)
{
    stager *s = &t->stagers[rank];
    while (s->step < t->steps * t->epochs) {
        size_t before = steps_before(t, s->step);
        if (before > t->passed)
            return false;
        s->cost = cost_of(t, s->step, rank);
        s->clock = fmax(s->clock, end_of(t, before)) + s->cost.staging;
        if (s->cost.origin_bytes > 0) {
            heap_push(&t->arriving, (due_rank){s->clock, rank});
            break;
        }
        finish_staging(t, s);
    }
    return true;
}

static void wake_stalled(timing_state *t)
{
    size_t passed;
    do {
        passed = t->passed;
        uint32_t still = 0;
        for (uint32_t i = 0; i < t->stalled_count; i++)
            if (!advance_rank(t, t->stalled[i]))
                t->stalled[still++] = t->stalled[i];
        t->stalled_count = still;
    } while (passed != t->passed);
}

static void begin_read(timing_state *t)
{
    due_rank due = heap_pop(&t->arriving);
    t->served += (due.at - t->now) * t->shares[t->reading.count];
    t->now = due.at;
    due.at = t->served + t->stagers[due.rank].cost.origin_bytes;
    heap_push(&t->reading, due);
}

static void end_read(timing_state *t, double time)
{
    due_rank due = heap_pop(&t->reading);
    size_t passed = t->passed;
    t->served = due.at;
    t->now = t->stagers[due.rank].clock = time;
    finish_staging(t, &t->stagers[due.rank]);
    if (!advance_rank(t, due.rank))
        t->stalled[t->stalled_count++] = due.rank;
    if (t->passed != passed)
        wake_stalled(t);
}

static void play(timing_state *t)
{
    for (uint32_t rank = 0; rank < t->ranks; rank++) {
        t->shares[rank + 1] = storage_share(t->workload->scenario, t->policy, rank + 1);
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
    return policy == EMLIO_SIM_NAIVE ? 0 : (size_t)fmin(1 + batches, MAX_PREFETCH_DEPTH);
}

/* In a deep prefetch queue the ranks drift apart for several epochs, and meanwhile the barriers
 * come late. The pace of the average rank's staging is from the start the one that they settle to.
 */
static double steady_epoch(const timing_state *t, size_t epoch)
{
    const step_barrier *first = &t->barriers[epoch * t->steps], *last = first + t->steps - 1;
    double training = 0;
    for (const step_barrier *b = first; b <= last; b++)
        training += b->longest;
    return fmax((last->clocks - first[-1].clocks) / t->ranks, training);
}

static void write_epochs(const timing_state *t, double *seconds)
{
    const emlio_workload *w = t->workload;
    double played = (double)t->steps * w->plan.batch_size;
    double stretch = w->scale < 1 ? (double)emlio_plan_rank_samples(&w->whole) / played : 1;
    for (size_t epoch = 0; epoch < w->epochs; epoch++)
        seconds[epoch] =
            stretch * (end_of(t, (epoch + 1) * t->steps) - end_of(t, epoch * t->steps));
    if (t->epochs > w->epochs)
        seconds[w->epochs - 1] = stretch * steady_epoch(t, w->epochs - 1);
}

bool emlio_time_epochs(const emlio_workload *w, emlio_sim_policy policy,
                       const emlio_traffic *traffic, double *seconds)
{
    uint32_t ranks = w->plan.world_size;
    size_t steps = EMLIO_CLAMP(MAX_BATCHES / ranks, w->steps, emlio_plan_steps(&w->whole));
    /* A job's last epoch is short, since nobody reads ahead in it. One that stands for others
     * therefore gets a successor. */
    size_t epochs = w->epochs + (w->epochs < (size_t)w->scenario->epochs);
    timing_state t = {.workload = w,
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
    bool ok =
        t.stagers && t.barriers && t.stalled && t.arriving.items && t.reading.items && t.shares;
    if (ok) {
        play(&t);
        write_epochs(&t, seconds);
    }
    free(t.stagers);
    free(t.barriers);
    free(t.stalled);
    free(t.arriving.items);
    free(t.reading.items);
    free(t.shares);
    return ok;
}
