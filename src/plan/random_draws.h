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

/* A hash as a real number from 0 up to 1. */
static inline double emlio_draw_real(uint64_t hash)
{
    return (double)(hash >> 11) * 0x1p-53;
}

#endif
