/* A loader's counters, and what they say about its bottleneck. */
#ifndef EMLIO_LOADER_STATS_H
#define EMLIO_LOADER_STATS_H

#include <jansson.h>

#include "loader/pipeline.h"
#include "plan/cache_admission.h"

typedef struct emlio_counters {
    uint64_t samples, batches, bad_samples;
    int64_t waited, running, running_waited, running_building; /* see emlio_timers */
    unsigned threads;
    uint64_t reconnects_before; /* the source's count when the loader was opened */
    bool cached;
    uint64_t bytes_from[EMLIO_TIERS];
} emlio_counters;

/* Takes `energy`, which is NULL if memory ran out. */
emlio_status emlio_stats_json(const emlio_counters *counters, const emlio_pipeline_stats *load,
                              uint64_t budget, const emlio_source_health *health, json_t *energy,
                              char **json, emlio_error *err);

#endif
