/* All of it is done in IEEE quadruple precision, and rounded once. */
#include "augment/trig.h"

#include <float.h>
#include <math.h>

#include "base/util.h"

#if LDBL_MANT_DIG == 113
typedef long double float128;
#else
typedef __float128 float128;
#endif

typedef struct unit_vector {
    float128 cos, sin;
} unit_vector;

/* 1 / n!, which is enough for 75 bits up to an eighth of a turn. Each n! is exact as a double. */
#define ONE_OVER(factorial) ((float128)1 / (factorial))
static const float128 taylor[] = {ONE_OVER(1.0),
                                  ONE_OVER(1.0),
                                  ONE_OVER(2.0),
                                  ONE_OVER(6.0),
                                  ONE_OVER(24.0),
                                  ONE_OVER(120.0),
                                  ONE_OVER(720.0),
                                  ONE_OVER(5040.0),
                                  ONE_OVER(40320.0),
                                  ONE_OVER(362880.0),
                                  ONE_OVER(3628800.0),
                                  ONE_OVER(39916800.0),
                                  ONE_OVER(479001600.0),
                                  ONE_OVER(6227020800.0),
                                  ONE_OVER(87178291200.0),
                                  ONE_OVER(1307674368000.0),
                                  ONE_OVER(20922789888000.0),
                                  ONE_OVER(355687428096000.0),
                                  ONE_OVER(6402373705728000.0),
                                  ONE_OVER(121645100408832000.0),
                                  ONE_OVER(2432902008176640000.0),
                                  ONE_OVER(51090942171709440000.0)};

static unit_vector unit_vector_at(double angle)
{
    if (fabs(angle) > 1e9)
        angle = fmod(angle, 2 * M_PI);
    /* A quarter turn is taken off in three parts, so that nothing cancels near its multiples. */
    double quarters = round(angle / M_PI_2);
    float128 x = angle - (float128)quarters * M_PI_2 - (float128)quarters * 0x1.1a62633145c07p-54 +
                 (float128)quarters * 0x1.f1976b7ed8fbcp-110;
    float128 square = x * x, even = 0, odd = 0;
    for (size_t n = EMLIO_COUNT(taylor); n > 0; n -= 2) {
        even = taylor[n - 2] - square * even;
        odd = taylor[n - 1] - square * odd;
    }
    unit_vector v = {.cos = even, .sin = odd * x};
    for (int64_t turns = (int64_t)quarters & 3; turns > 0; turns--)
        v = (unit_vector){.cos = -v.sin, .sin = v.cos};
    return v;
}

emlio_trig emlio_trig_of(double angle)
{
    if (angle == 0)
        return (emlio_trig){.sin = angle, .cos = 1, .tan = angle};
    unit_vector v = unit_vector_at(angle);
    return (emlio_trig){.sin = (double)v.sin, .cos = (double)v.cos, .tan = (double)(v.sin / v.cos)};
}

/* One step of Newton's method doubles the bits of libm's answer, which leaves no trace of it. */
double emlio_atan(double slope)
{
    double guess = atan(slope);
    unit_vector v = unit_vector_at(guess);
    return (double)(guess - (v.sin - slope * v.cos) / (v.cos + slope * v.sin));
}

double emlio_round_15_places(double value)
{
    int64_t digits = (int64_t)((float128)fabs(value) * 1e15 + 0.5);
    return copysign((double)digits / 1e15, value);
}
