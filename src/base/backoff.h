/* Pauses between attempts. Each is twice as long as the last, less a random part of up to half, so
 * that clients which failed together do not return together. No I/O. */
#ifndef EMLIO_BASE_BACKOFF_H
#define EMLIO_BASE_BACKOFF_H

#include "base/clock.h"
#include "base/hash.h"
#include "base/util.h"

/* Set `min` and `max`, in nanoseconds. A simulation also sets `seed`, which otherwise comes from
 * the clock. */
typedef struct emlio_backoff {
    int64_t min, max;
    uint64_t seed;
    int64_t last; /* before the jitter; 0 until the first failure */
} emlio_backoff;

/* How long to pause after a failure. */
static inline int64_t emlio_backoff_next(emlio_backoff *backoff)
{
    uint64_t seed = backoff->seed ? backoff->seed : (uint64_t)emlio_now() ^ (uintptr_t)backoff;
    backoff->seed = emlio_mix(seed);
    backoff->last = EMLIO_CLAMP(2 * backoff->last, backoff->min, backoff->max);
    return backoff->last - (int64_t)(backoff->seed % (uint64_t)(backoff->last / 2 + 1));
}

/* After a success. */
static inline void emlio_backoff_reset(emlio_backoff *backoff)
{
    backoff->last = 0;
}

#endif
