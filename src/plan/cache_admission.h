/* What one rank should keep, and in which tier, judged by how often it will read each sample. The
 * counts are worked out for one sample at a time, by inverting the orders of the epochs ahead, and
 * compared with the binomial distribution that they follow. So there is no table to build. */
#ifndef EMLIO_PLAN_CACHE_ADMISSION_H
#define EMLIO_PLAN_CACHE_ADMISSION_H

#include "plan/ownership.h"

enum {
    EMLIO_ROLLING_HORIZON = 16,
    EMLIO_MAX_HORIZON = 128
};

typedef enum emlio_tier {
    EMLIO_TIER_RAM,
    EMLIO_TIER_DISK,
    EMLIO_TIER_PEER,
    EMLIO_TIER_ORIGIN,
    EMLIO_TIERS
} emlio_tier;

/* "ram", "disk", "peer" and "origin". */
extern const char *const emlio_tier_names[];

typedef struct emlio_cache_capacity {
    double ram, disk; /* how many samples this rank can keep there */
    uint64_t epochs;  /* of the whole job, or 0 for a rolling horizon */
    bool alone;       /* it has no peers, so under an even partition it owns every sample */
} emlio_cache_capacity;

/* A plain value, which borrows the plan. */
typedef struct emlio_cache_admission {
    const emlio_plan *plan;
    bool owns_all;
    bool inclusive; /* the disk can hold all that it owns, so it has a copy of what RAM has */
    /* The shares, from the most often read, of the owned samples that belong in RAM, and of the
     * others that belong in RAM and in either tier. */
    double owned_in_ram, duplicates_in_ram, duplicates;
    unsigned horizon;
    emlio_inverse_partition ahead[EMLIO_MAX_HORIZON];
    double at_least[EMLIO_MAX_HORIZON + 2]; /* the share that is read so many times or more */
} emlio_cache_admission;

/* For what is read during `epoch`. */
void emlio_cache_admission_init(emlio_cache_admission *admission, const emlio_plan *plan,
                                uint64_t epoch, emlio_cache_capacity capacity);

/* How often the rank will read the sample within the horizon. It is 0 if the plan cannot say. */
unsigned emlio_cache_admission_count(const emlio_cache_admission *admission, uint64_t sample);

/* RAM or DISK; or ORIGIN if it is not to be kept. An owned sample goes to the other tier if this
 * one is full. */
emlio_tier emlio_cache_admission_tier(const emlio_cache_admission *admission, uint64_t sample,
                                      bool owned);

/* How many samples the rank owns, and so has to leave room for. */
double emlio_owned_samples(const emlio_plan *plan, bool alone);

#endif
