/* How much RAM and disk it takes before storage stops mattering. No cache helps the first epoch, so
 * the later ones are what is judged. */
#ifndef EMLIO_SIM_SWEEP_H
#define EMLIO_SIM_SWEEP_H

#include "sim/traffic.h"

#define EMLIO_NEVER_ENOUGH UINT64_MAX

enum {
    EMLIO_SWEEP_SIZES = 6
};

typedef struct emlio_sweep {
    emlio_sim_policy policy;
    /* Of a rank and of a node, from 0 to what holds the dataset with some to spare. */
    uint64_t ram[EMLIO_SWEEP_SIZES], disk[EMLIO_SWEEP_SIZES];
    /* Time over the lower bound's, by disk and then by RAM. */
    double ratios[EMLIO_SWEEP_SIZES][EMLIO_SWEEP_SIZES];
    /* What comes within the margin, or EMLIO_NEVER_ENOUGH: RAM beside each disk, and disk alone. */
    uint64_t least_ram[EMLIO_SWEEP_SIZES], least_disk;
} emlio_sweep;

/* The job has two epochs or more. `bound` is the lower bound's seconds for a later one. */
emlio_status emlio_sweep_run(const emlio_sim_workload *workload, double bound,
                             const emlio_watch *watch, emlio_sweep *sweep, emlio_error *err);

#endif
