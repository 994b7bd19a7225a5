/* A counter falls when it wraps, but also after a suspend, a migration or a driver's reload. Taking
 * one of those for a wrap would add minutes' worth of energy at once. So a fall is a wrap only if
 * the device could have used that much in the time. */
#include "energy/counter.h"

#include <math.h>

#include "base/clock.h"

/* More than any one package or GPU draws. */
#define MAX_WATTS 2000.0
/* How far a device may exceed the most that it has drawn so far. */
#define HEADROOM 4.0
/* A counter may be updated this long after the energy was used. */
#define LAG_SECONDS 1.0

void emlio_counter_start(emlio_counter *c, uint64_t value, int64_t now)
{
    *c = (emlio_counter){.unit = c->unit, .range = c->range, .last = value, .changed_at = now};
}

static double between(const emlio_counter *c, uint64_t from, uint64_t to)
{
    return to > from ? (double)(to - from) * c->unit : 0;
}

void emlio_counter_advance(emlio_counter *c, uint64_t value, int64_t now)
{
    if (value == c->last)
        return;
    double seconds = emlio_seconds(now - c->changed_at) + LAG_SECONDS;
    double likely = HEADROOM * c->peak_watts * seconds;
    double possible = fmax(MAX_WATTS * seconds, likely);
    double used = between(c, c->last, value), from_zero = between(c, 0, value);
    double wrapped = c->last <= c->range ? between(c, c->last, c->range) + from_zero : INFINITY;
    uint64_t fell_from = 0;
    if (value > c->last) {
        if (c->fell_from && used > possible) /* it was no reset, but one wrong reading */
            used = between(c, c->fell_from, value);
    } else if (wrapped <= possible) {
        used = wrapped;
    } else {
        used = from_zero <= likely ? from_zero : 0;
        fell_from = c->last;
    }
    c->joules += used;
    c->peak_watts = fmax(c->peak_watts, used / seconds);
    c->last = value;
    c->fell_from = fell_from;
    c->changed_at = now;
}
