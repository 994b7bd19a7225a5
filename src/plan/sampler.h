/* Which samples a loader draws from: some of a dataset's, or a mixture of several such parts. All
 * that is drawn here is a stored format (docs/internals/order.md). */
#ifndef EMLIO_PLAN_SAMPLER_H
#define EMLIO_PLAN_SAMPLER_H

#include "base/error.h"

enum {
    EMLIO_MAX_PARTS = 1 << 16
};

/* A list of sample numbers. */
typedef struct emlio_id_list {
    uint64_t count, first;
    uint64_t *numbers; /* NULL if they count up from `first` */
    uint64_t until;    /* the sum of the weights, as integers, up to and including its own */
} emlio_id_list;

/* Constant once made. */
typedef struct emlio_sampler {
    uint64_t samples; /* in all lists */
    uint64_t digest;
    bool recurs;   /* a sample may be listed twice */
    bool unsorted; /* some list's numbers do not rise */
    size_t count;
    emlio_id_list lists[];
} emlio_sampler;

static inline uint64_t emlio_id_list_at(const emlio_id_list *list, uint64_t member)
{
    return list->numbers ? list->numbers[member] : list->first + member;
}

/* NULL if memory runs out. */
emlio_sampler *emlio_sampler_range(uint64_t first, uint64_t count);

/* These number the samples of `from`, which must be no mixture, from 0. */
emlio_status emlio_sampler_slice(const emlio_sampler *from, uint64_t first, uint64_t count,
                                 emlio_sampler **sampler, emlio_error *err);
emlio_status emlio_sampler_subset(const emlio_sampler *from, const uint64_t *members, size_t count,
                                  emlio_sampler **sampler, emlio_error *err);
/* Gives part `which`, in stored order. */
emlio_status emlio_sampler_split(const emlio_sampler *from, const double *fractions, size_t count,
                                 uint64_t seed, size_t which, emlio_sampler **sampler,
                                 emlio_error *err);

emlio_status emlio_sampler_join(const emlio_sampler *const *parts, size_t count,
                                emlio_sampler **sampler, emlio_error *err);
emlio_status emlio_sampler_mix(const emlio_sampler *const *parts, const double *weights,
                               size_t count, emlio_sampler **sampler, emlio_error *err);

void emlio_sampler_free(emlio_sampler *sampler);

/* For drawing with replacement, by a weight for each sample. Constant, and for free(). */
typedef struct emlio_weights {
    uint64_t digest;
    size_t count;   /* up to the last weight above 0 */
    double until[]; /* running sums */
} emlio_weights;

emlio_status emlio_weights_new(const double *values, size_t count, emlio_weights **weights,
                               emlio_error *err);

/* The place that 64 random bits select. */
uint64_t emlio_weights_draw(const emlio_weights *weights, uint64_t bits);

#endif
