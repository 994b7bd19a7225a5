/* A Feistel network permutes the smallest power of two that holds the units; values that land
 * outside are put through it again (cycle walking). Narrow halves mix badly, so the network never
 * has fewer than 256 values, however few the units. */
#include "plan/order.h"

#include "base/hash.h"
#include "base/util.h"

enum {
    DOMAIN_ORDER = 1,
    MIN_BITS = 8,
    MAX_RUN = 64,
    MIN_RUNS = 8
};

const char *const emlio_shuffle_names[] = {"false", "true", "block", NULL};

static uint64_t permute(const emlio_order *order, uint64_t x)
{
    do {
        uint64_t low = x & order->low_mask, high = x >> order->low_bits;
        for (int round = 0; round < EMLIO_ORDER_ROUNDS; round += 2) {
            low = (low + emlio_mix(high ^ order->keys[round])) & order->low_mask;
            high = (high + emlio_mix(low ^ order->keys[round + 1])) & order->high_mask;
        }
        x = high << order->low_bits | low;
    } while (x >= order->units);
    return x;
}

static uint64_t unpermute(const emlio_order *order, uint64_t x)
{
    do {
        uint64_t low = x & order->low_mask, high = x >> order->low_bits;
        for (int round = EMLIO_ORDER_ROUNDS - 2; round >= 0; round -= 2) {
            high = (high - emlio_mix(low ^ order->keys[round + 1])) & order->high_mask;
            low = (low - emlio_mix(high ^ order->keys[round])) & order->low_mask;
        }
        x = high << order->low_bits | low;
    } while (x >= order->units);
    return x;
}

emlio_order emlio_order_make(emlio_shuffle shuffle, uint64_t seed, uint64_t epoch, uint64_t samples)
{
    emlio_order order = {.shuffle = shuffle, .samples = samples, .run = 1};
    uint64_t key = emlio_hash_number(emlio_hash_number(DOMAIN_ORDER, seed), epoch);
    for (unsigned round = 0; round < EMLIO_ORDER_ROUNDS; round++)
        order.keys[round] = emlio_hash_number(key, round);

    if (shuffle == EMLIO_SHUFFLE_BLOCK)
        order.run = EMLIO_CLAMP(samples / MIN_RUNS, 1, MAX_RUN);
    order.units = emlio_div_up(samples, order.run);
    unsigned bits = MIN_BITS;
    while (UINT64_C(1) << bits < order.units)
        bits++;
    order.low_bits = bits / 2;
    order.low_mask = (UINT64_C(1) << order.low_bits) - 1;
    order.high_mask = (UINT64_C(1) << (bits - order.low_bits)) - 1;

    if (shuffle == EMLIO_SHUFFLE_BLOCK) {
        /* Runs start at other samples in each epoch, so that batch-mates change. */
        order.rotation = emlio_hash_number(key, EMLIO_ORDER_ROUNDS) % samples;
        order.last_run_place = unpermute(&order, order.units - 1);
    }
    return order;
}

/* The last run may be short. Positions after its place shift by what it lacks. */
static uint64_t shortfall(const emlio_order *order)
{
    return order->units * order->run - order->samples;
}

uint64_t emlio_order_sample(const emlio_order *order, uint64_t position)
{
    if (order->shuffle != EMLIO_SHUFFLE_BLOCK)
        return order->shuffle == EMLIO_SHUFFLE_GLOBAL ? permute(order, position) : position;
    if (position + shortfall(order) >= (order->last_run_place + 1) * order->run)
        position += shortfall(order);
    uint64_t rotated = permute(order, position / order->run) * order->run + position % order->run;
    return (rotated + order->rotation) % order->samples;
}

uint64_t emlio_order_position(const emlio_order *order, uint64_t sample)
{
    if (order->shuffle != EMLIO_SHUFFLE_BLOCK)
        return order->shuffle == EMLIO_SHUFFLE_GLOBAL ? unpermute(order, sample) : sample;
    uint64_t rotated = (sample + order->samples - order->rotation) % order->samples;
    uint64_t place = unpermute(order, rotated / order->run);
    uint64_t position = place * order->run + rotated % order->run;
    return place > order->last_run_place ? position - shortfall(order) : position;
}
