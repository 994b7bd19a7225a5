/* A filter says which source pixels make each output pixel along one axis, and with what weights.
 * The arithmetic is Pillow's to the last bit, so that a model sees the pixels that it was trained
 * on. */
#ifndef EMLIO_IMAGE_FILTER_H
#define EMLIO_IMAGE_FILTER_H

#include "base/util.h"
#include "image/arena.h"
#include "image/view.h"

enum {
    EMLIO_WEIGHT_BITS = 22, /* after the binary point */
    EMLIO_WEIGHT_LOW_BITS = 8
};

/* The weights of two adjacent pixels, each split in two to suit 16-bit multipliers. */
typedef struct emlio_weight_pair {
    int16_t high[2], low[2];
} emlio_weight_pair;

static inline int32_t emlio_weight_of(const emlio_weight_pair *pair, int i)
{
    return pair->high[i] * (1 << EMLIO_WEIGHT_LOW_BITS) + pair->low[i];
}

typedef struct emlio_interval {
    int32_t start, length;
} emlio_interval;

/* Output i is made of `taps` inputs from starts[i]. One tap is a plain copy and has no weights.
 * Otherwise `taps` is even, and may reach one pixel past the inputs, with a weight of zero. */
typedef struct emlio_filter {
    int32_t inputs, outputs, taps;
    int32_t *starts;
    emlio_weight_pair *weights; /* taps / 2 for each output */
    /* The same in the layout of one instruction set, if its kernels have one; or NULL. */
    void *packed;
} emlio_filter;

/* A filter's curve, stretched over the source when the image shrinks. */
typedef struct emlio_filter_curve {
    bool cubic;
    double step;    /* source pixels for each output pixel */
    double radius;  /* in source pixels */
    double squeeze; /* from a distance in source pixels to the curve's argument */
    int32_t origin; /* the filter's first input, counted from the axis's start */
} emlio_filter_curve;

/* The source pixels that an axis reads. They are the inputs of its filter. */
emlio_interval emlio_filter_reach(const emlio_axis *axis, emlio_interpolation interpolation);

/* `reversed` mirrors the outputs. False if memory ran out. */
bool emlio_filter_new(emlio_arena *arena, const emlio_axis *axis, emlio_interpolation interpolation,
                      bool reversed, emlio_filter *filter);

/* The plain twin of the kernel fill_weights. */
void emlio_filter_fill_weights(const emlio_filter *filter, const emlio_filter_curve *curve,
                               const emlio_axis *axis, bool reversed);

/* The lowest start among `count` outputs from `first`, or as many as there are, and how far above
 * it the highest is. Starts rise or, in a mirrored filter, fall. */
static inline emlio_interval emlio_filter_starts(const emlio_filter *filter, size_t first,
                                                 size_t count)
{
    size_t last = (size_t)filter->outputs - 1;
    int32_t a = filter->starts[EMLIO_MIN(first, last)];
    int32_t b = filter->starts[EMLIO_MIN(first + count - 1, last)];
    return (emlio_interval){EMLIO_MIN(a, b), EMLIO_MAX(a, b) - EMLIO_MIN(a, b)};
}

/* The most that the starts differ within a group, if the outputs come in groups of `count`. */
int32_t emlio_filter_spread(const emlio_filter *filter, size_t count);

static inline const emlio_weight_pair *emlio_filter_weights(const emlio_filter *filter,
                                                            int32_t output)
{
    return filter->weights + (size_t)output * (size_t)(filter->taps / 2);
}

#endif
