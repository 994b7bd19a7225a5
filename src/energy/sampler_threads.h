/* The sampler threads, one for the CPUs and one for the GPUs, and their accumulator. Any thread. */
#ifndef EMLIO_ENERGY_SAMPLER_THREADS_H
#define EMLIO_ENERGY_SAMPLER_THREADS_H

#include <sys/types.h>

#include "energy/log_writer.h"

typedef struct emlio_sampling emlio_sampling;

typedef struct emlio_sampling_settings {
    int64_t interval;
    const char *model;     /* may be NULL */
    pid_t root;            /* of the process tree, or 0 for none */
    bool with_root;        /* otherwise only its descendants count */
    emlio_log_writer *log; /* may be NULL; it is used until the stop */
} emlio_sampling_settings;

typedef struct emlio_sampled_totals {
    emlio_energy_totals totals;          /* since the start */
    bool extrapolated[EMLIO_COMPONENTS]; /* its counter is not answering, and was extrapolated */
    uint64_t ticks, interpolated;
} emlio_sampled_totals;

/* Sets `provs`. */
emlio_status emlio_sampling_start(const emlio_sampling_settings *settings, emlio_provenance *provs,
                                  emlio_sampling **sampling, emlio_error *err);

/* Has the counters read now. It waits only briefly for one that does not answer. */
void emlio_sampling_read(emlio_sampling *sampling, emlio_sampled_totals *sampled);

/* Takes a last reading, writes the last ticks, and frees it. */
void emlio_sampling_stop(emlio_sampling *sampling, emlio_sampled_totals *last);

#endif
