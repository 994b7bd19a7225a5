/* A job and the cluster that runs it, read from "key = value" lines. Sizes are in bytes, and rates
 * in bytes a second. A rate that was not given is infinite. */
#ifndef EMLIO_SIM_SCENARIO_H
#define EMLIO_SIM_SCENARIO_H

#include "base/bytes.h"
#include "base/options.h"

#define EMLIO_SIM_AUTOMATIC UINT64_MAX

enum {
    EMLIO_CURVE_POINTS = 16,
    EMLIO_SCENARIO_NAME = 128
};

/* The storage's total rate, by the number of its readers, which rises. */
typedef struct emlio_rate_curve {
    size_t count;
    double readers[EMLIO_CURVE_POINTS], rates[EMLIO_CURVE_POINTS];
} emlio_rate_curve;

typedef struct emlio_sim_capacity {
    uint64_t ram;  /* of a rank */
    uint64_t disk; /* of a node */
} emlio_sim_capacity;

typedef enum emlio_sweep_policy {
    EMLIO_SWEEP_CLAIRVOYANT,
    EMLIO_SWEEP_LOCALITY,
    EMLIO_SWEEP_NONE
} emlio_sweep_policy;

/* A plain value. The table of keys says what each member means. */
typedef struct emlio_scenario {
    char name[EMLIO_SCENARIO_NAME]; /* printable UTF-8 */
    int64_t samples, epochs, batch_size, ranks, ranks_per_node, threads;
    uint64_t size, size_sd, seed, prefetch_bytes;
    int64_t step_time; /* in nanoseconds. Either this or compute_rate is 0. */
    double compute_rate, preprocess_rate, network_rate, ram_rate, disk_rate;
    emlio_rate_curve storage_rate;
    emlio_sim_capacity capacity;
    int64_t readers, simulated_samples, simulated_epochs; /* 0 if they were not given */
    emlio_sweep_policy sweep;
    double margin; /* as a fraction */
} emlio_scenario;

extern const emlio_option emlio_scenario_key_table[];

/* `path` is for the errors and the default name. `overrides` are "key=value" strings. */
emlio_status emlio_scenario_parse(const char *path, emlio_span text, emlio_names overrides,
                                  emlio_scenario *scenario, emlio_error *err);

#endif
