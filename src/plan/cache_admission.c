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

static bool is_everywhere_home(const emlio_plan *plan, bool alone)
{
    return plan->world_size == 1 || (alone && plan->partition == EMLIO_PARTITION_EVEN);
}

/* Sizes vary, so the homes of some ranks take more room than the mean. */
double emlio_owned_samples(const emlio_plan *plan, bool alone)
{
    double all = population(plan), mean = all / plan->world_size;
    return is_everywhere_home(plan, alone) ? all : fmin(mean + 3 * sqrt(mean), all);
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

/* Every sample at home is read once an epoch, by some rank. So those come first, in RAM too, and
 * duplicates get only the room that they leave. */
void emlio_cache_admission_init(emlio_cache_admission *o, const emlio_plan *plan, uint64_t epoch,
                                emlio_cache_capacity means)
{
    double homes = emlio_owned_samples(plan, means.alone), others = population(plan) - homes;
    o->plan = plan;
    o->owns_all = is_everywhere_home(plan, means.alone);
    o->inclusive = means.disk >= homes;
    o->home_in_ram = means.ram / fmax(fmin(homes, means.ram + means.disk), 1);
    double spare_ram = fmax(means.ram - homes, 0);
    double spare_disk = fmax(means.disk - (o->inclusive ? homes : fmax(homes - means.ram, 0)), 0);
    /* Under locality a rank hardly ever reads one foreign sample twice. */
    bool duplicating = !o->owns_all && plan->partition == EMLIO_PARTITION_EVEN;
    o->duplicates_in_ram = duplicating ? spare_ram / fmax(others, 1) : 0;
    o->duplicates = duplicating ? (spare_ram + spare_disk) / fmax(others, 1) : 0;

    uint64_t ahead = means.epochs == 0 ? EMLIO_ROLLING_HORIZON
                                       : means.epochs - EMLIO_MIN(epoch + 1, means.epochs);
    bool counted = emlio_plan_is_invertible(plan) && plan->world_size > 1 &&
                   plan->partition == EMLIO_PARTITION_EVEN;
    o->horizon = counted ? (unsigned)EMLIO_MIN(ahead, EMLIO_MAX_HORIZON) : 0;
    if (ahead == 0)
        o->duplicates = o->duplicates_in_ram = 0;
    for (unsigned i = 0; i < o->horizon; i++)
        o->ahead[i] = emlio_inverse_partition_of(plan, epoch + 1 + i);
    tabulate_binomial(o->at_least, o->horizon, counted ? 1.0 / plan->world_size : 0);
}

unsigned emlio_cache_admission_count(const emlio_cache_admission *o, uint64_t sample)
{
    unsigned count = 0;
    for (unsigned i = 0; i < o->horizon; i++)
        count += emlio_rank_of_sample(&o->ahead[i], sample) == o->plan->rank;
    return count;
}

/* The share of all samples that come before this one, with ties broken by a hash. */
static double standing(const emlio_cache_admission *o, uint64_t sample, unsigned count)
{
    double tie = emlio_draw_real(emlio_hash_number(o->plan->rank, sample));
    return o->at_least[count + 1] + tie * (o->at_least[count] - o->at_least[count + 1]);
}

emlio_tier emlio_cache_admission_tier(const emlio_cache_admission *o, uint64_t sample, bool at_home)
{
    if (at_home || o->owns_all) {
        bool in_ram =
            o->home_in_ram >= 1 ||
            (o->home_in_ram > 0 &&
             standing(o, sample, emlio_cache_admission_count(o, sample)) < o->home_in_ram);
        return in_ram ? EMLIO_TIER_RAM : EMLIO_TIER_DISK;
    }
    unsigned count = o->duplicates > 0 ? emlio_cache_admission_count(o, sample) : 0;
    double before = standing(o, sample, count);
    if ((count == 0 && o->horizon > 0) || before >= o->duplicates)
        return EMLIO_TIER_ORIGIN;
    return before < o->duplicates_in_ram ? EMLIO_TIER_RAM : EMLIO_TIER_DISK;
}
