/* How fast a tier, a peer or the origin has been answering, and whether it is still worth asking.
 * It does no I/O and reads no clock. All zeros is a new one. */
#ifndef EMLIO_CACHE_RATE_ESTIMATOR_H
#define EMLIO_CACHE_RATE_ESTIMATOR_H

#include <stdbool.h>
#include <stdint.h>

typedef struct emlio_rate_estimator {
    uint64_t backlog; /* bytes asked for and not yet answered */
    int64_t since;    /* the latest answer, or the start of the backlog */
    double bytes, seconds;
} emlio_rate_estimator;

/* `bytes` is above 0, and the same in both calls. `excused` is time that was not its own fault. */
void emlio_rate_begin(emlio_rate_estimator *rate, uint64_t bytes, int64_t now);
void emlio_rate_end(emlio_rate_estimator *rate, uint64_t bytes, bool answered, int64_t excused,
                    int64_t now);

/* How long a cache may take before the origin would have done clearly better, even if it had been
 * asked for all the `outstanding` bytes. The margin is wide, since the origin is everybody's. */
int64_t emlio_rate_allowance(const emlio_rate_estimator *origin, uint64_t outstanding, int64_t now);

/* Whether `bytes` more would come within the allowance. What has not been measured for long enough,
 * or not lately, is assumed to be fast enough. */
bool emlio_rate_suffices(const emlio_rate_estimator *rate, uint64_t bytes, int64_t allowance,
                         int64_t now);

#endif
