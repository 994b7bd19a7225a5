/* What `emlio simulate` has found, and its plot. */
#ifndef EMLIO_CLI_SIMULATE_H
#define EMLIO_CLI_SIMULATE_H

#include <stdio.h>

#include "base/atomic_file.h"
#include "sim/access_counts.h"
#include "sim/result.h"
#include "sim/sweep.h"

typedef struct cli_simulation {
    emlio_scenario scenario;
    emlio_sim_workload workload;
    emlio_sim_result forecasts[EMLIO_SIM_POLICIES];
    bool swept;
    emlio_sweep sweep;
    emlio_acl_counts census; /* empty unless it was asked for */
} cli_simulation;

/* A whole SVG document. */
extern const emlio_file_kind cli_simulation_plot_kind;
void cli_simulation_plot(FILE *out, const cli_simulation *simulation);

#endif
