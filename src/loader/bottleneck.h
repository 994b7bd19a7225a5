/* Which stage holds a loader back. Pure functions of its timers; docs/internals/heuristics.md has
 * the rules. */
#ifndef EMLIO_LOADER_BOTTLENECK_H
#define EMLIO_LOADER_BOTTLENECK_H

#include <stdint.h>

typedef enum emlio_bottleneck {
    EMLIO_BOUND_STORAGE,
    EMLIO_BOUND_NETWORK,
    EMLIO_BOUND_DECODE,
    EMLIO_BOUND_TRAINER,
    EMLIO_BOTTLENECKS
} emlio_bottleneck;

extern const char *const emlio_bottleneck_names[EMLIO_BOTTLENECKS];

/* Nanoseconds, as are all the times here. */
typedef struct emlio_timers {
    int64_t waited, building; /* the trainer for a batch, and the workers on one, from the start */
    /* Within passes, leaving out each one's first batch: time between deliveries, and the parts of
     * it that the trainer waited and that the workers were building. */
    int64_t running, running_waited, running_building;
    /* Summed over streams: time with a daemon's reply outstanding, and the part of it in which the
     * daemon was waiting for its storage. */
    int64_t replying, daemon_reading;
} emlio_timers;

/* Each from 0 to 1. The trainer's and decode's are the time in which they were busy. Storage and
 * network divide between them the time in which the trainer waited and nothing could be decoded. */
typedef struct emlio_time_fractions {
    double of[EMLIO_BOTTLENECKS];
} emlio_time_fractions;

emlio_time_fractions emlio_time_fractions_of(const emlio_timers *timers);
emlio_bottleneck emlio_bottleneck_of(const emlio_time_fractions *shares);

#endif
