#include "loader/bottleneck.h"

#include "base/util.h"

#define TRAINER_SATED 0.9
#define WORKERS_SATED 0.8

const char *const emlio_bottleneck_names[] = {"storage", "network", "decode", "trainer"};

static double share(int64_t part, int64_t whole)
{
    return whole > 0 ? EMLIO_CLAMP((double)part / (double)whole, 0, 1) : 0;
}

emlio_time_fractions emlio_time_fractions_of(const emlio_timers *t)
{
    int64_t time = t->running, waited = t->running_waited, building = t->running_building;
    /* A first batch waits for a cold start, which says little of a long run. But a short run is
     * mostly that wait, and the batches after it come from what was fetched meanwhile. */
    int64_t first_waits = t->waited - t->running_waited;
    if (first_waits > t->running) {
        time += first_waits;
        waited = t->waited;
        building = t->building;
    }
    int64_t starved = EMLIO_CLAMP(time - building, 0, waited);
    /* A wait with no reply outstanding is for something else: a path, a bucket or a cache. */
    double on_the_way = share(t->replying, starved) * (1 - share(t->daemon_reading, t->replying));
    return (emlio_time_fractions){{
        [EMLIO_BOUND_STORAGE] = share(starved, time) * (1 - on_the_way),
        [EMLIO_BOUND_NETWORK] = share(starved, time) * on_the_way,
        [EMLIO_BOUND_DECODE] = share(building, time),
        [EMLIO_BOUND_TRAINER] = 1 - share(waited, time),
    }};
}

/* Stages overlap, so a later one that is saturated is the limit whatever the earlier ones do. */
emlio_bottleneck emlio_bottleneck_of(const emlio_time_fractions *shares)
{
    const double *of = shares->of;
    if (of[EMLIO_BOUND_TRAINER] >= TRAINER_SATED)
        return EMLIO_BOUND_TRAINER;
    if (of[EMLIO_BOUND_DECODE] >= WORKERS_SATED)
        return EMLIO_BOUND_DECODE;
    return of[EMLIO_BOUND_NETWORK] > of[EMLIO_BOUND_STORAGE] ? EMLIO_BOUND_NETWORK
                                                             : EMLIO_BOUND_STORAGE;
}
