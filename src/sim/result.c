#include "sim/result.h"

#include <stdlib.h>

#include "sim/costs.h"
#include "sim/timing.h"

const char *const emlio_sim_policy_names[] = {"lower_bound", "naive",       "staging",
                                              "lru",         "clairvoyant", "locality"};

static bool route(const emlio_sim_workload *w, emlio_sim_policy policy, emlio_sim_capacity given,
                  emlio_traffic *traffic)
{
    const double room[] = {w->scale * (double)given.ram,
                           w->scale * (double)given.disk / (double)w->scenario->ranks_per_node};
    switch (policy) {
    case EMLIO_SIM_LRU:
        return emlio_traffic_lru(w, room, traffic);
    case EMLIO_SIM_CLAIRVOYANT:
        return emlio_traffic_clairvoyant(w, EMLIO_PARTITION_EVEN, room, traffic);
    case EMLIO_SIM_LOCALITY:
        return emlio_traffic_clairvoyant(w, EMLIO_PARTITION_LOCALITY, room, traffic);
    default:
        emlio_traffic_uncached(w, traffic);
        return true;
    }
}

/* At the whole job's size. */
static emlio_traffic traffic_of_epoch(const emlio_sim_workload *w, const emlio_traffic *all,
                                      size_t epoch)
{
    double stretch =
        (double)emlio_plan_rank_samples(&w->whole) / (double)emlio_plan_rank_samples(&w->plan);
    size_t batches = w->steps * w->plan.world_size;
    emlio_traffic sum = {0};
    for (const emlio_traffic *t = all + epoch * batches; t < all + (epoch + 1) * batches; t++) {
        for (int tier = EMLIO_TIER_RAM; tier <= EMLIO_TIER_DISK; tier++) {
            sum.own[tier] += stretch * t->own[tier];
            sum.peer[tier] += stretch * t->peer[tier];
        }
        sum.origin += stretch * t->origin;
    }
    return sum;
}

static emlio_sim_epoch outcome_of(const emlio_scenario *s, emlio_sim_policy policy, emlio_traffic t,
                                  double seconds)
{
    double coarse = emlio_cost_coarse_epoch(s, policy, &t);
    if (policy == EMLIO_SIM_BOUND)
        t = (emlio_traffic){0};
    return (emlio_sim_epoch){
        seconds, coarse, {t.own[0], t.own[1], t.peer[0] + t.peer[1], t.origin}};
}

static void add(emlio_sim_epoch *sum, const emlio_sim_epoch *part, double weight)
{
    sum->seconds += weight * part->seconds;
    sum->coarse_seconds += weight * part->coarse_seconds;
    for (int tier = 0; tier < EMLIO_TIERS; tier++)
        sum->bytes[tier] += weight * part->bytes[tier];
}

static void extend(emlio_sim_result *f, size_t simulated, size_t epochs)
{
    for (size_t i = 0; i < epochs; i++) {
        if (i >= simulated)
            f->epochs[i] = f->epochs[simulated - 1];
        add(&f->total, &f->epochs[i], 1);
        if (i > 0)
            add(&f->later, &f->epochs[i], 1 / (double)(epochs - 1));
    }
}

bool emlio_sim_run(const emlio_sim_workload *w, emlio_sim_policy policy, emlio_sim_capacity room,
                   emlio_sim_result *f)
{
    size_t epochs = (size_t)w->scenario->epochs;
    *f = (emlio_sim_result){.epochs = calloc(epochs, sizeof *f->epochs)};
    emlio_traffic *traffic = calloc(w->epochs * w->steps * w->plan.world_size, sizeof *traffic);
    double *seconds = calloc(w->epochs, sizeof *seconds);
    bool sound = f->epochs && traffic && seconds && route(w, policy, room, traffic) &&
                 emlio_time_epochs(w, policy, traffic, seconds);
    if (sound) {
        for (size_t i = 0; i < w->epochs; i++)
            f->epochs[i] =
                outcome_of(w->scenario, policy, traffic_of_epoch(w, traffic, i), seconds[i]);
        extend(f, w->epochs, epochs);
    } else {
        free(f->epochs);
        f->epochs = NULL;
    }
    free(traffic);
    free(seconds);
    return sound;
}
