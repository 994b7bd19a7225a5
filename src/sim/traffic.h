/* Where the bytes of each batch come from, under each policy. Time plays no part in that. */
#ifndef EMLIO_SIM_TRAFFIC_H
#define EMLIO_SIM_TRAFFIC_H

#include "sim/workload.h"

typedef enum emlio_sim_policy {
    EMLIO_SIM_BOUND, /* data costs nothing */
    EMLIO_SIM_NAIVE,
    EMLIO_SIM_STAGING,
    EMLIO_SIM_LRU,
    EMLIO_SIM_CLAIRVOYANT,
    EMLIO_SIM_LOCALITY,
    EMLIO_SIM_POLICIES
} emlio_sim_policy;

/* The bytes of one rank's batch. The pairs are by EMLIO_TIER_RAM and EMLIO_TIER_DISK. */
typedef struct emlio_traffic {
    double own[2], peer[2], origin;
} emlio_traffic;

/* Each of these adds to `traffic`, which has an entry for every step and, within it, every rank.
 * `room` is one rank's bytes in RAM and on disk, at the workload's scale. False if memory runs out.
 */
void emlio_traffic_uncached(const emlio_sim_workload *workload, emlio_traffic *traffic);
bool emlio_traffic_lru(const emlio_sim_workload *workload, const double room[2],
                       emlio_traffic *traffic);
bool emlio_traffic_clairvoyant(const emlio_sim_workload *workload, emlio_partition partition,
                               const double room[2], emlio_traffic *traffic);

#endif
