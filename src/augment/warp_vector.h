/* The kernels of warp_kernels.c for vectors of any width, with one output pixel in each 32-bit
 * lane. An instruction set's file defines LANES and TARGET, includes this, and then defines the
 * operations that are declared first. */
#ifndef EMLIO_AUGMENT_WARP_VECTOR_H
#define EMLIO_AUGMENT_WARP_VECTOR_H

#include "augment/warp_kernels.h"
#include "base/cpu.h"

#define VECTOR_INLINE static EMLIO_INLINE TARGET
#define UNROLL _Pragma("GCC unroll 4")

typedef int32_t __attribute__((vector_size(4 * LANES))) ints;
typedef uint32_t __attribute__((vector_size(4 * LANES))) words;
typedef float __attribute__((vector_size(4 * LANES))) floats;

/* Two taps of each lane, side by side. Of every four lanes, `low` has the first two. */
typedef struct tap_pairs {
    words low, high;
} tap_pairs;

/* Reads the four pixels at each lane's offset. */
VECTOR_INLINE void gather(const emlio_pixel *pixels, const uint32_t *offsets, tap_pairs pairs[2]);
VECTOR_INLINE tap_pairs pair_up(words first, words second);
/* Adds to `sums` each channel of two taps, weighed by the halves of `weights`. */
VECTOR_INLINE void weigh(tap_pairs pairs, words weights, ints sums[3]);
/* Makes pixels of three channels, each of which is limited to a level. */
VECTOR_INLINE words pack(const ints levels[3]);
VECTOR_INLINE words least(words a, words b);

enum {
    ONE = 1 << EMLIO_WARP_WEIGHT_BITS
};

VECTOR_INLINE words load(const void *from)
{
    words v;
    memcpy(&v, from, sizeof v);
    return v;
}

VECTOR_INLINE void store(void *to, words v)
{
    memcpy(to, &v, sizeof v);
}

VECTOR_INLINE words repeat(uint32_t value)
{
    return (words){0} + value;
}

VECTOR_INLINE floats to_floats(ints v)
{
    return __builtin_convertvector(v, floats);
}

VECTOR_INLINE ints to_ints(floats v)
{
    return __builtin_convertvector(v, ints);
}

VECTOR_INLINE floats as_floats(words fractions)
{
    return to_floats((ints)(fractions >> 8)) * 0x1p-24F;
}

typedef struct lobe_vectors {
    floats first, last;
} lobe_vectors;

VECTOR_INLINE lobe_vectors lobes_at(floats d)
{
    floats rest = 1 - d, product = d * rest;
    return (lobe_vectors){.first = product * rest, .last = product * d};
}

VECTOR_INLINE void find_weights(words fractions, int taps, words weights[2])
{
    words d = ((fractions >> (31 - EMLIO_WARP_WEIGHT_BITS)) + 1) >> 1;
    if (taps == 2) {
        weights[0] = (ONE - d) | d << 16;
        return;
    }
    lobe_vectors outer = lobes_at(as_floats(fractions));
    words first = (words)to_ints(outer.first * (float)ONE + 0.5F);
    words last = (words)to_ints(outer.last * (float)ONE + 0.5F);
    weights[0] = (-first & 0xffff) | (ONE - d + first) << 16;
    weights[1] = (d + last) | -last << 16;
}

/* Returns the whole parts of `start` plus the steps from `i`, and stores their fractions. */
VECTOR_INLINE words advance(uint64_t start, emlio_warp_steps steps, int32_t i, uint32_t *fractions)
{
    words step = load(steps.fraction + i), fraction = step + (uint32_t)start;
    store(fractions + i, fraction);
    return load(steps.whole + i) + (uint32_t)(start >> 32) - (words)(fraction < step);
}

static TARGET void locate(const emlio_warp_source *source, uint64_t x, uint64_t y, int32_t count,
                          const emlio_warp_taps *found)
{
    const emlio_warp_source s = *source;
    const emlio_warp_taps to = *found;
    for (int32_t i = 0; i < count; i += LANES) {
        words columns = advance(x, s.x, i, to.x_fractions);
        words rows = advance(y, s.y, i, to.y_fractions);
        store(to.offsets + i, least(rows * s.stride + columns, repeat(s.last)));
    }
}

VECTOR_INLINE ints filter_down(ints sums[4][3], int c, int taps, floats d)
{
    if (taps == 2)
        return sums[0][c] + to_ints(to_floats(sums[1][c] - sums[0][c]) * d);
    lobe_vectors outer = lobes_at(d);
    return sums[1][c] + to_ints(to_floats(sums[2][c] - sums[1][c]) * (d + outer.last) -
                                to_floats(sums[0][c] - sums[1][c]) * outer.first -
                                to_floats(sums[3][c] - sums[1][c]) * outer.last);
}

VECTOR_INLINE void interpolate_taps(emlio_warp_source source, emlio_warp_taps found, int taps,
                                    int32_t count, emlio_pixel *out)
{
    for (int32_t i = 0; i < count; i += LANES) {
        words weights[2];
        find_weights(load(found.x_fractions + i), taps, weights);
        ints sums[4][3] = {{{0}}}, levels[3];
        UNROLL for (int row = 0; row < taps; row++)
        {
            tap_pairs pairs[2];
            gather(source.pixels + (size_t)row * source.stride, found.offsets + i, pairs);
            weigh(pairs[0], weights[0], sums[row]);
            if (taps == 4)
                weigh(pairs[1], weights[1], sums[row]);
        }
        floats down = as_floats(load(found.y_fractions + i));
        UNROLL for (int c = 0; c < 3; c++) levels[c] =
            filter_down(sums, c, taps, down) >> EMLIO_WARP_WEIGHT_BITS;
        store(out + i, pack(levels));
    }
}

static TARGET void interpolate(const emlio_warp_source *source, const emlio_warp_taps *found,
                               int taps, int32_t count, emlio_pixel *out)
{
    if (taps == 2)
        interpolate_taps(*source, *found, 2, count, out);
    else
        interpolate_taps(*source, *found, 4, count, out);
}

VECTOR_INLINE void blend_taps(emlio_warp_blend b, int taps, int32_t count, emlio_pixel *out)
{
    for (int32_t i = 0; i < count; i += LANES) {
        ints sums[3] = {{0}};
        UNROLL for (int tap = 0; tap < taps; tap += 2)
        {
            const uint32_t *weights = b.weights[tap / 2];
            weigh(pair_up(load(b.rows[tap] + i), load(b.rows[tap + 1] + i)),
                  b.per_pixel ? load(weights + i) : repeat(*weights), sums);
        }
        UNROLL for (int c = 0; c < 3; c++) sums[c] >>= EMLIO_WARP_WEIGHT_BITS;
        store(out + i, pack(sums));
    }
}

static TARGET void blend(const emlio_warp_blend *b, int taps, int32_t count, emlio_pixel *out)
{
    if (taps == 2)
        blend_taps(*b, 2, count, out);
    else
        blend_taps(*b, 4, count, out);
}

#endif
