#include "plan/weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "plan/random_draws.h"

emlio_status emlio_weights_sum(const char *what, const double *values, size_t count, double *sum,
                               emlio_error *err)
{
    *sum = 0;
    for (size_t i = 0; i < count; i++) {
        if (!(values[i] >= 0) || !isfinite(*sum += values[i]))
            return emlio_fail(err, EMLIO_EINVAL,
                              "%s must be finite and not negative, but number %zu is %g", what, i,
                              values[i]);
    }
    return *sum > 0 ? EMLIO_OK : emlio_fail(err, EMLIO_EINVAL, "%s must not all be 0", what);
}

emlio_status emlio_weights_new(const double *values, size_t count, emlio_weights **out,
                               emlio_error *err)
{
    double sum;
    if (emlio_weights_sum("weights", values, count, &sum, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    emlio_weights *weights = *out = malloc(sizeof *weights + count * sizeof *weights->until);
    if (!weights)
        return emlio_fail_memory(err);
    *weights = (emlio_weights){0};
    sum = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits;
        weights->until[i] = sum += values[i];
        weights->count = values[i] > 0 ? i + 1 : weights->count;
        memcpy(&bits, &sum, sizeof bits);
        weights->digest = emlio_hash_number(weights->digest, bits);
    }
    return EMLIO_OK;
}

uint64_t emlio_weights_draw(const emlio_weights *weights, uint64_t bits)
{
    size_t low = 0, high = weights->count - 1;
    double mark = emlio_draw_real(bits) * weights->until[high];
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (weights->until[middle] > mark)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}
