#include "augment/warp_kernels.h"

#include "base/cpu.h"

enum {
    ONE = 1 << EMLIO_WARP_WEIGHT_BITS
};

static float as_float(uint32_t fraction)
{
    return (float)(int32_t)(fraction >> 8) * 0x1p-24F;
}

/* The weights of the cubic's first and last taps, negated. Each inner tap has its linear weight,
 * and what the outer tap beside it takes away. */
typedef struct lobes {
    float first, last;
} lobes;

static lobes lobes_at(float d)
{
    float rest = 1 - d, product = d * rest;
    return (lobes){.first = product * rest, .last = product * d};
}

/* They sum to exactly ONE. */
static EMLIO_INLINE void find_weights(uint32_t fraction, int taps, int32_t weights[4])
{
    int32_t d = (int32_t)((fraction >> (31 - EMLIO_WARP_WEIGHT_BITS)) + 1) >> 1;
    if (taps == 2) {
        weights[0] = ONE - d;
        weights[1] = d;
        return;
    }
    lobes outer = lobes_at(as_float(fraction));
    weights[0] = -(int32_t)(outer.first * ONE + 0.5F);
    weights[3] = -(int32_t)(outer.last * ONE + 0.5F);
    weights[1] = ONE - d - weights[0];
    weights[2] = d - weights[3];
}

void emlio_warp_weights(uint32_t fraction, int taps, uint32_t words[2])
{
    int32_t weights[4] = {0};
    find_weights(fraction, taps, weights);
    for (int tap = 0; tap < 4; tap += 2)
        words[tap / 2] = (uint16_t)weights[tap] | (uint32_t)weights[tap + 1] << 16;
}

static uint8_t level_of(int32_t sum)
{
    return (uint8_t)EMLIO_MIN(EMLIO_MAX(sum, 0) >> EMLIO_WARP_WEIGHT_BITS, UINT8_MAX);
}

static uint64_t step_at(emlio_warp_steps steps, int32_t i)
{
    return (uint64_t)steps.whole[i] << 32 | steps.fraction[i];
}

static void locate(const emlio_warp_source *source, uint64_t x, uint64_t y, int32_t count,
                   const emlio_warp_taps *found)
{
    const emlio_warp_source s = *source;
    for (int32_t i = 0; i < count; i++) {
        uint64_t column = x + step_at(s.x, i), row = y + step_at(s.y, i);
        uint32_t offset = (uint32_t)(row >> 32) * s.stride + (uint32_t)(column >> 32);
        found->offsets[i] = EMLIO_MIN(offset, s.last);
        found->x_fractions[i] = (uint32_t)column;
        found->y_fractions[i] = (uint32_t)row;
    }
}

static EMLIO_INLINE int32_t filter_across(const emlio_pixel *in, int c, int taps,
                                          const int32_t weights[4])
{
    int32_t sum = weights[0] * in[0].channel[c] + weights[1] * in[1].channel[c];
    return taps == 2 ? sum : sum + weights[2] * in[2].channel[c] + weights[3] * in[3].channel[c];
}

/* One channel of the pixel whose first tap is at `in`, and which lies `d` below a row of taps. */
static EMLIO_INLINE int32_t filter(const emlio_pixel *in, size_t stride, int c, int taps,
                                   const int32_t weights[4], float d)
{
    int32_t first = filter_across(in, c, taps, weights);
    int32_t second = filter_across(in + stride, c, taps, weights);
    if (taps == 2)
        return first + (int32_t)((float)(second - first) * d);
    int32_t third = filter_across(in + 2 * stride, c, taps, weights);
    int32_t fourth = filter_across(in + 3 * stride, c, taps, weights);
    lobes outer = lobes_at(d);
    return second +
           (int32_t)((float)(third - second) * (d + outer.last) -
                     (float)(first - second) * outer.first - (float)(fourth - second) * outer.last);
}

static EMLIO_INLINE void interpolate_taps(const emlio_warp_source *source,
                                          const emlio_warp_taps *found, int taps, int32_t count,
                                          emlio_pixel *out)
{
    for (int32_t i = 0; i < count; i++) {
        int32_t weights[4];
        find_weights(found->x_fractions[i], taps, weights);
        const emlio_pixel *in = source->pixels + found->offsets[i];
        float down = as_float(found->y_fractions[i]);
        for (int c = 0; c < 3; c++)
            out[i].channel[c] = level_of(filter(in, source->stride, c, taps, weights, down));
        out[i].channel[3] = 0;
    }
}

static void interpolate(const emlio_warp_source *source, const emlio_warp_taps *found, int taps,
                        int32_t count, emlio_pixel *out)
{
    if (taps == 2)
        interpolate_taps(source, found, 2, count, out);
    else
        interpolate_taps(source, found, 4, count, out);
}

static void blend(const emlio_warp_blend *b, int taps, int32_t count, emlio_pixel *out)
{
    for (int32_t i = 0; i < count; i++) {
        int32_t sums[3] = {0};
        for (int tap = 0; tap < taps; tap++) {
            uint32_t word = b->weights[tap / 2][b->per_pixel ? i : 0];
            for (int c = 0; c < 3; c++)
                sums[c] += (int16_t)(word >> tap % 2 * 16) * b->rows[tap][i].channel[c];
        }
        out[i] = (emlio_pixel){{level_of(sums[0]), level_of(sums[1]), level_of(sums[2]), 0}};
    }
}

const emlio_warp_kernels *emlio_warp_kernels_choose(void)
{
    static const emlio_warp_kernels plain = {
        .locate = locate, .interpolate = interpolate, .blend = blend};
#ifdef __x86_64__
    if (emlio_cpu_flags() & EMLIO_CPU_AVX512)
        return &emlio_warp_kernels_avx512;
    if (emlio_cpu_flags() & EMLIO_CPU_AVX2)
        return &emlio_warp_kernels_avx2;
#endif
#ifdef __aarch64__
    if (emlio_cpu_flags() & EMLIO_CPU_NEON)
        return &emlio_warp_kernels_neon;
#endif
    return &plain;
}
