/* NoPFS's cost model, played out batch by batch on every rank. */
#ifndef EMLIO_SIM_TIMING_H
#define EMLIO_SIM_TIMING_H

#include "sim/traffic.h"

/* Writes the seconds of each simulated epoch, at the whole job's size. False if memory runs out. */
bool emlio_time_epochs(const emlio_sim_workload *workload, emlio_sim_policy policy,
                       const emlio_traffic *traffic, double *seconds);

#endif
