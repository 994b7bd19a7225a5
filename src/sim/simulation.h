/* Predicts a job's times under each cache policy, and the cache sizes that it needs. */
#ifndef EMLIO_SIM_SIMULATION_H
#define EMLIO_SIM_SIMULATION_H

#include "plan/cache_admission.h"
#include "sim/scenario.h"

typedef enum emlio_sim_policy {
    EMLIO_SIM_BOUND, /* data costs nothing */
    EMLIO_SIM_NAIVE,
    EMLIO_SIM_STAGING,
    EMLIO_SIM_LRU,
    EMLIO_SIM_CLAIRVOYANT,
    EMLIO_SIM_LOCALITY,
    EMLIO_SIM_POLICIES
} emlio_sim_policy;

/* "lower_bound", "naive", "staging", "lru", "clairvoyant" and "locality". */
extern const char *const emlio_sim_policy_names[];

typedef struct emlio_sim_epoch {
    double seconds;            /* in NoPFS's model */
    double coarse_seconds;     /* in Yang and Cong's */
    double bytes[EMLIO_TIERS]; /* of all ranks */
} emlio_sim_epoch;

/* One policy's times and bytes in every epoch of the whole job. */
typedef struct emlio_sim_result {
    emlio_sim_epoch *epochs;
    emlio_sim_epoch total;
    emlio_sim_epoch later; /* the mean of the epochs after the first; zeros if there are none */
} emlio_sim_result;

#define EMLIO_NEVER_ENOUGH UINT64_MAX

enum {
    EMLIO_SWEEP_SIZES = 6
};

/* How much RAM and disk it takes before storage stops mattering. No cache helps the first epoch, so
 * the later ones are what is judged. */
typedef struct emlio_sweep {
    emlio_sim_policy policy;
    /* Of a rank and of a node, from 0 to what holds the dataset with some to spare. */
    uint64_t ram[EMLIO_SWEEP_SIZES], disk[EMLIO_SWEEP_SIZES];
    /* Time over the lower bound's, by disk and then by RAM. */
    double ratios[EMLIO_SWEEP_SIZES][EMLIO_SWEEP_SIZES];
    /* What comes within the margin, or EMLIO_NEVER_ENOUGH: RAM beside each disk, and disk alone. */
    uint64_t least_ram[EMLIO_SWEEP_SIZES], least_disk;
} emlio_sweep;

typedef struct emlio_simulation {
    emlio_scenario scenario;
    uint64_t samples, epochs; /* that were simulated */
    double moved;             /* the fraction of a batch that locality takes from its owners */
    double ranks_fed;         /* Yang and Cong's R/V: without a cache, more ranks gain nothing */
    emlio_sim_result results[EMLIO_SIM_POLICIES];
    bool swept;
    emlio_sweep sweep;
    /* How many samples rank 0 reads never, once, twice and so on in the whole job, which is what a
     * clairvoyant cache knows. It is counted, and never scaled. */
    uint64_t *access_counts;
    size_t access_count_size; /* 0 unless they were asked for */
} emlio_simulation;

/* Set the scenario and zero the rest. Free it on failure too. */
emlio_status emlio_simulation_run(emlio_simulation *simulation, bool with_access_counts,
                                  const emlio_watch *watch, emlio_error *err);
void emlio_simulation_free(emlio_simulation *simulation);

#endif
