/* Which samples a loader draws from: some of a dataset's, or a mixture of several such parts. All
 * that is drawn here is a stored format (docs/internals/order.md). */
#ifndef EMLIO_PLAN_SAMPLER_H
#define EMLIO_PLAN_SAMPLER_H

#include "base/error.h"

enum {
    EMLIO_MAX_PARTS = 1 << 16
};

/* A list of sample numbers. */
typedef struct emlio_strand {
    uint64_t count, first;
    uint64_t *numbers; /* NULL if they count up from `first` */
    uint64_t until;    /* the sum of the weights, as integers, up to and including its own */
} emlio_strand;

/* Constant once made. */
typedef struct emlio_choice {
    uint64_t samples; /* in all strands */
    uint64_t digest;
    bool recurs;  /* a sample may be listed twice */
    bool jumbled; /* some strand's numbers do not rise */
    size_t count;
    emlio_strand strands[];
} emlio_choice;

static inline uint64_t emlio_strand_sample(const emlio_strand *strand, uint64_t member)
{
    return strand->numbers ? strand->numbers[member] : strand->first + member;
}

/* NULL if memory runs out. */
emlio_choice *emlio_choice_range(uint64_t first, uint64_t count);

/* These number the samples of `from`, which must be no mixture, from 0. */
emlio_status emlio_choice_slice(const emlio_choice *from, uint64_t first, uint64_t count,
                                emlio_choice **choice, emlio_error *err);
emlio_status emlio_choice_subset(const emlio_choice *from, const uint64_t *members, size_t count,
                                 emlio_choice **choice, emlio_error *err);
/* Gives part `which`, in stored order. */
emlio_status emlio_choice_split(const emlio_choice *from, const double *fractions, size_t count,
                                uint64_t seed, size_t which, emlio_choice **choice,
                                emlio_error *err);

emlio_status emlio_choice_join(const emlio_choice *const *parts, size_t count,
                               emlio_choice **choice, emlio_error *err);
emlio_status emlio_choice_mix(const emlio_choice *const *parts, const double *weights, size_t count,
                              emlio_choice **choice, emlio_error *err);

void emlio_choice_free(emlio_choice *choice);

#endif
