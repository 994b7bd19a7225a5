/* Which stage holds a loader back, why, and what to change. Pure functions;
 * docs/internals/heuristics.md has the rules. */
#ifndef EMLIO_LOADER_DIAGNOSIS_H
#define EMLIO_LOADER_DIAGNOSIS_H

#include "base/strvec.h"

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
emlio_bottleneck emlio_bottleneck_of(const emlio_time_fractions *fractions);

typedef enum emlio_cause {
    EMLIO_CAUSE_STEP,
    EMLIO_CAUSE_THREADS,
    EMLIO_CAUSE_CORES,
    EMLIO_CAUSE_SHARED_CORES,
    EMLIO_CAUSE_ASSEMBLY,
    EMLIO_CAUSE_COPYING,
    EMLIO_CAUSE_PREFETCH,
    EMLIO_CAUSE_TCP_BUFFERS,
    EMLIO_CAUSE_LINK,
    EMLIO_CAUSE_DISK,
    EMLIO_CAUSE_BUCKET,
    EMLIO_CAUSE_DAEMON_STORAGE,
    EMLIO_CAUSE_CACHE_DISK,
    EMLIO_CAUSES
} emlio_cause;

extern const char *const emlio_cause_names[EMLIO_CAUSES];

/* A run of `emlio read`: how it was set up, and what it measured. */
typedef struct emlio_run_profile {
    emlio_bottleneck bottleneck;
    bool decodes, scattered;  /* the second with a global shuffle */
    bool crops_off;           /* by choice */
    bool capped;              /* prefetch_bytes was given */
    bool cached, mostly_disk; /* there is a cache; its disk tier gave most of the bytes */
    unsigned threads, cpus;
    unsigned streams; /* to daemons */
    double seconds, cpu_seconds;
    double rate, origin_rate; /* bytes a second, as received; and those not from a cache */
    double round_trip;        /* seconds, to a daemon or a bucket; 0 for a path */
    double ahead;             /* bytes that may be on their way: the cap, and one batch */
    double receive_limit;     /* of a TCP stream here, in bytes; 0 if unknown */
} emlio_run_profile;

emlio_cause emlio_cause_of(const emlio_run_profile *run);

/* Adds a sentence on the cause, and then one for each thing to try, the most promising first. False
 * when memory runs out. */
bool emlio_diagnosis_advise(const emlio_run_profile *run, emlio_strvec *advice);

#endif
