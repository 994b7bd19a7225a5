#include "sim/costs.h"

#include <math.h>

#include "base/clock.h"
#include "plan/cache_admission.h"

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

double emlio_cost_storage_share(const emlio_scenario *s, emlio_sim_policy policy, uint32_t ranks)
{
    double threads = threads_of(s, policy);
    double readers = s->readers ? (double)s->readers : threads * ranks;
    return fmin(threads * total_rate(&s->storage_rate, readers) / readers, link_rate(s));
}

/* A tier's rate is that of all threads together, so their number cancels out. */
emlio_cost emlio_cost_of_batch(const emlio_scenario *s, emlio_sim_policy policy,
                               const emlio_traffic *t, uint32_t samples)
{
    double bytes = bytes_of(t);
    emlio_cost cost = {.compute =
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
    double loading = (t->origin / emlio_cost_storage_share(s, policy, (uint32_t)s->ranks) +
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
