/* MixUp's kernels. Any thread. */
#ifndef EMLIO_AUGMENT_PAIR_BLEND_H
#define EMLIO_AUGMENT_PAIR_BLEND_H

#include "base/dtype.h"

/* Makes each element of `a` and of `b` lambda times itself plus 1 - lambda times the other's, in
 * one pass. The type is uint8 or a float. All but float64 are worked out in float32, and then
 * rounded to even. */
void emlio_blend_pair(emlio_dtype dtype, void *a, void *b, size_t count, double lambda);

#endif
