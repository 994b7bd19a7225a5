/* The random choices made for one view of one sample. They are a stored format: the same on every
 * platform and in every release (docs/internals/order.md). */
#ifndef EMLIO_PLAN_RANDOM_DRAWS_H
#define EMLIO_PLAN_RANDOM_DRAWS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct emlio_box {
    int32_t top, left, height, width;
} emlio_box;

/* The bounds of torchvision's RandomResizedCrop, each pair in ascending order and above zero. */
typedef struct emlio_crop_bounds {
    double scale[2], ratio[2];
} emlio_crop_bounds;

/* `repeat` tells apart several uses of one sample within an epoch. */
uint64_t emlio_draw_sample_key(uint64_t seed, uint64_t epoch, uint64_t sample, uint64_t repeat);

/* `view` is the field's place among the image fields. */
uint64_t emlio_draw_view_key(uint64_t sample_key, uint32_t view);

/* With a loader's `repeats`, the copies of a sample are further views of it. So one request for
 * crops, with the sample's key, can name them all. */
static inline uint32_t emlio_copy_view(uint32_t view, uint32_t copy)
{
    return view ^ copy << 16;
}

/* The sample key of a copy: its view v is the sample's view emlio_copy_view(v, copy). */
uint64_t emlio_draw_copy_key(uint64_t sample_key, uint32_t copy);

/* For the draws of a whole batch. `position` is that of the rank's share in the epoch. */
uint64_t emlio_draw_batch_key(uint64_t seed, uint64_t epoch, uint64_t position);

/* A number from 0 to 1 of the distribution Beta(alpha, alpha). `alpha` is above 0. */
double emlio_draw_beta(uint64_t key, double alpha);

/* 63 bits for a user's own generator, unrelated to every view's draws. */
int64_t emlio_draw_seed(uint64_t sample_key);

emlio_box emlio_draw_crop(uint64_t view_key, const emlio_crop_bounds *bounds, int32_t height,
                          int32_t width);

bool emlio_draw_flip(uint64_t view_key);

/* The sample that stands in for `damaged` at the given attempt, from 0; never `damaged` itself,
 * unless it is the only one. */
uint64_t emlio_draw_substitute(uint64_t seed, uint64_t epoch, uint64_t damaged, uint32_t attempt,
                               uint64_t samples);

/* The bits that choose the sample at a position, where there are weights. */
uint64_t emlio_draw_weighted(uint64_t seed, uint64_t epoch, uint64_t position);

/* These give the same bits on every platform. `x` is above 0 for the first, and from -700 to 700
 * for the second. */
double emlio_portable_log(double x);
double emlio_portable_exp(double x);

/* A hash as a real number from 0 up to 1. */
static inline double emlio_draw_real(uint64_t hash)
{
    return (double)(hash >> 11) * 0x1p-53;
}

#endif
