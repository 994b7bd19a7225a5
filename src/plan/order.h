/* The order of one epoch: which sample stands at each position. It is computed for one position at
 * a time, and is a stored format (docs/internals/order.md). */
#ifndef EMLIO_PLAN_ORDER_H
#define EMLIO_PLAN_ORDER_H

#include <stdint.h>

typedef enum emlio_shuffle {
    EMLIO_SHUFFLE_NONE,
    EMLIO_SHUFFLE_GLOBAL,
    EMLIO_SHUFFLE_BLOCK,
} emlio_shuffle;

/* "false", "true", "block" and NULL: the spelling in options and saved state. */
extern const char *const emlio_shuffle_names[];

enum {
    EMLIO_ORDER_ROUNDS = 10
};

/* A plain value. Only order.c looks inside. */
typedef struct emlio_order {
    emlio_shuffle shuffle;
    uint64_t samples;
    uint64_t units; /* what is permuted: samples, or runs of them */
    unsigned low_bits;
    uint64_t low_mask, high_mask;
    uint64_t keys[EMLIO_ORDER_ROUNDS];
    uint64_t run, rotation, last_run_place;
} emlio_order;

/* `samples` is from 1 to 2^62. */
emlio_order emlio_order_make(emlio_shuffle shuffle, uint64_t seed, uint64_t epoch,
                             uint64_t samples);

uint64_t emlio_order_sample(const emlio_order *order, uint64_t position);

/* The inverse: where a sample stands. */
uint64_t emlio_order_position(const emlio_order *order, uint64_t sample);

#endif
