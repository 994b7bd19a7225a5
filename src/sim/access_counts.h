/* How often one rank reads each sample in the whole job, which is what a clairvoyant cache knows.
 * It is counted, and never scaled. */
#ifndef EMLIO_SIM_ACCESS_COUNTS_H
#define EMLIO_SIM_ACCESS_COUNTS_H

#include "sim/scenario.h"

typedef struct emlio_acl_counts {
    uint64_t *samples; /* how many rank 0 reads never, once, twice and so on; for free() */
    size_t count;
} emlio_acl_counts;

emlio_status emlio_sim_count_accesses(const emlio_scenario *scenario, emlio_acl_counts *census,
                                      emlio_error *err);

#endif
