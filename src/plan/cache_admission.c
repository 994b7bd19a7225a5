#include "plan/cache_admission.h"

#include <math.h>

#include "base/hash.h"
#include "base/util.h"
#include "plan/random_draws.h"

const char *const emlio_tier_names[] = {"ram", "disk", "peer", "origin"};

static double population(const emlio_plan *plan)
{
    return (double)(plan->sampler ? plan->sampler->samples : plan->samples);
}

static bool owns_all(const emlio_plan *plan, bool alone)
{
    return plan->world_size == 1 || (alone && plan->partition == EMLIO_PARTITION_EVEN);
}

/* Sizes vary, so what some ranks own takes more room than the mean. */
double emlio_owned_samples(const emlio_plan *plan, bool alone)
{
    double all = population(plan), mean = all / plan->world_size;
    return owns_all(plan, alone) ? all : fmin(mean + 3 * sqrt(mean), all);
}

static void tabulate_binomial(double *at_least, unsigned trials, double chance)
{
    double exactly = pow(1 - chance, trials);
    at_least[0] = 1;
    for (unsigned count = 0; count <= trials; count++) {
        at_least[count + 1] = fmax(at_least[count] - exactly, 0);
        exactly *= chance / (1 - chance) * (trials - count) / (count + 1);
    }
}

/* Every sample that it owns is read once an epoch, by some rank. So those come first, in RAM too,
 * and duplicates get only the room that they leave. */
void emlio_cache_admission_init(emlio_cache_admission *a, const emlio_plan *plan, uint64_t epoch,
                                emlio_cache_capacity capacity)
{
    double owned = emlio_owned_samples(plan, capacity.alone), others = population(plan) - owned;
    a->plan = plan;
    a->owns_all = owns_all(plan, capacity.alone);
    a->inclusive = capacity.disk >= owned;
    a->owned_in_ram = capacity.ram / fmax(fmin(owned, capacity.ram + capacity.disk), 1);
    double spare_ram = fmax(capacity.ram - owned, 0);
    double spare_disk =
        fmax(capacity.disk - (a->inclusive ? owned : fmax(owned - capacity.ram, 0)), 0);
    /* Under locality a rank hardly ever reads one foreign sample twice. */
    bool duplicating = !a->owns_all && plan->partition == EMLIO_PARTITION_EVEN;
    a->duplicates_in_ram = duplicating ? spare_ram / fmax(others, 1) : 0;
    a->duplicates = duplicating ? (spare_ram + spare_disk) / fmax(others, 1) : 0;

    uint64_t ahead = capacity.epochs == 0 ? EMLIO_ROLLING_HORIZON
                                          : capacity.epochs - EMLIO_MIN(epoch + 1, capacity.epochs);
    bool counted = emlio_plan_is_invertible(plan) && plan->world_size > 1 &&
                   plan->partition == EMLIO_PARTITION_EVEN;
    a->horizon = counted ? (unsigned)EMLIO_MIN(ahead, EMLIO_MAX_HORIZON) : 0;
    if (ahead == 0)
        a->duplicates = a->duplicates_in_ram = 0;
    for (unsigned i = 0; i < a->horizon; i++)
        a->ahead[i] = emlio_inverse_partition_of(plan, epoch + 1 + i);
    tabulate_binomial(a->at_least, a->horizon, counted ? 1.0 / plan->world_size : 0);
}

unsigned emlio_cache_admission_count(const emlio_cache_admission *a, uint64_t sample)
{
    unsigned count = 0;
    for (unsigned i = 0; i < a->horizon; i++)
        count += emlio_rank_of_sample(&a->ahead[i], sample) == a->plan->rank;
    return count;
}

/* The share of all samples that come before this one, with ties broken by a hash. */
static double percentile(const emlio_cache_admission *a, uint64_t sample, unsigned count)
{
    double tie = emlio_draw_real(emlio_hash_number(a->plan->rank, sample));
    return a->at_least[count + 1] + tie * (a->at_least[count] - a->at_least[count + 1]);
}

emlio_tier emlio_cache_admission_tier(const emlio_cache_admission *a, uint64_t sample, bool owned)
{
    if (owned || a->owns_all) {
        bool in_ram =
            a->owned_in_ram >= 1 ||
            (a->owned_in_ram > 0 &&
             percentile(a, sample, emlio_cache_admission_count(a, sample)) < a->owned_in_ram);
        return in_ram ? EMLIO_TIER_RAM : EMLIO_TIER_DISK;
    }
    unsigned count = a->duplicates > 0 ? emlio_cache_admission_count(a, sample) : 0;
    double before = percentile(a, sample, count);
    if ((count == 0 && a->horizon > 0) || before >= a->duplicates)
        return EMLIO_TIER_ORIGIN;
    return before < a->duplicates_in_ram ? EMLIO_TIER_RAM : EMLIO_TIER_DISK;
}
