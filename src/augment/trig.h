/* Trigonometry that is the same on every machine, as libm's is not. Results are correctly rounded
 * but for about one argument in a million, and glibc's agree with all but a few in a thousand. */
#ifndef EMLIO_AUGMENT_TRIG_H
#define EMLIO_AUGMENT_TRIG_H

typedef struct emlio_trig {
    double sin, cos, tan;
} emlio_trig;

/* Of a finite angle, in radians. */
emlio_trig emlio_trig_of(double angle);

double emlio_atan(double slope);

/* Python's round(value, 15), for a value from -1 to 1. */
double emlio_round_15_places(double value);

#endif
