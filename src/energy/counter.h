/* Turns the readings of an energy counter, which wraps and may be reset, into a running total.
 * It does no I/O and reads no clock; its times are monotonic. */
#ifndef EMLIO_ENERGY_COUNTER_H
#define EMLIO_ENERGY_COUNTER_H

#include <stdint.h>

typedef struct emlio_counter {
    double unit;    /* joules for one count */
    uint64_t range; /* where it wraps, or 0 */
    double joules;  /* since the start; they never fall */

    uint64_t last;
    uint64_t fell_from; /* 0 unless the last change was a reset */
    int64_t changed_at;
    double peak_watts;
} emlio_counter;

/* `unit` and `range` have been set. */
void emlio_counter_start(emlio_counter *counter, uint64_t value, int64_t now);
void emlio_counter_advance(emlio_counter *counter, uint64_t value, int64_t now);

#endif
