#include "cache/rate_estimator.h"

#include "base/clock.h"
#include "base/util.h"

/* A guess of 100 MB/s, which weighs as much as this much measuring. */
#define GUESSED_BYTES 1e6
#define GUESSED_SECONDS 0.01
#define MIN_MEASURED_SECONDS 1.0
#define WINDOW_SECONDS 4.0
#define STALE (10 * EMLIO_SECOND)
#define SLACK_SECONDS 0.05
#define MARGIN 3.0

void emlio_rate_begin(emlio_rate_estimator *rate, uint64_t bytes, int64_t now)
{
    if (rate->backlog == 0)
        rate->since = now;
    rate->backlog += bytes;
}

void emlio_rate_end(emlio_rate_estimator *rate, uint64_t bytes, bool answered, int64_t excused,
                    int64_t now)
{
    rate->backlog -= bytes;
    rate->bytes += answered ? (double)bytes : 0;
    rate->seconds += emlio_seconds(EMLIO_MAX(now - rate->since - excused, 0));
    rate->since = now;
    if (rate->seconds > WINDOW_SECONDS) {
        rate->bytes *= WINDOW_SECONDS / 2 / rate->seconds;
        rate->seconds = WINDOW_SECONDS / 2;
    }
}

/* The wait for the next answer counts too, so that a stall shows before it has ended. */
static double busy_seconds(const emlio_rate_estimator *rate, int64_t now)
{
    return rate->seconds + (rate->backlog > 0 ? emlio_seconds(now - rate->since) : 0);
}

static double seconds_for(const emlio_rate_estimator *rate, uint64_t bytes, int64_t now)
{
    return (double)bytes * (busy_seconds(rate, now) + GUESSED_SECONDS) /
           (rate->bytes + GUESSED_BYTES / (1 + 100 * rate->seconds));
}

int64_t emlio_rate_allowance(const emlio_rate_estimator *origin, uint64_t outstanding, int64_t now)
{
    double seconds = SLACK_SECONDS + MARGIN * seconds_for(origin, outstanding, now);
    return (int64_t)(EMLIO_MIN(seconds, 1e6) * 1e9);
}

bool emlio_rate_suffices(const emlio_rate_estimator *rate, uint64_t bytes, int64_t allowance,
                         int64_t now)
{
    return busy_seconds(rate, now) < MIN_MEASURED_SECONDS ||
           (rate->backlog == 0 && now - rate->since > STALE) ||
           seconds_for(rate, rate->backlog + bytes, now) <= emlio_seconds(allowance);
}
