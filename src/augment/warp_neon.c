#include "augment/warp_kernels.h"

#ifdef __aarch64__

#include <arm_neon.h>

#define LANES 4
#define TARGET
#include "augment/warp_vector.h"

VECTOR_INLINE void gather(const emlio_pixel *pixels, const uint32_t *offsets, tap_pairs pairs[2])
{
    uint64x2_t a = (uint64x2_t)load(pixels + offsets[0]), b = (uint64x2_t)load(pixels + offsets[1]);
    uint64x2_t c = (uint64x2_t)load(pixels + offsets[2]), d = (uint64x2_t)load(pixels + offsets[3]);
    pairs[0] = (tap_pairs){(words)vzip1q_u64(a, b), (words)vzip1q_u64(c, d)};
    pairs[1] = (tap_pairs){(words)vzip2q_u64(a, b), (words)vzip2q_u64(c, d)};
}

VECTOR_INLINE tap_pairs pair_up(words first, words second)
{
    return (tap_pairs){(words)vzip1q_u32((uint32x4_t)first, (uint32x4_t)second),
                       (words)vzip2q_u32((uint32x4_t)first, (uint32x4_t)second)};
}

VECTOR_INLINE void weigh(tap_pairs pairs, words weights, ints sums[3])
{
    /* One channel of the four first taps, and then of the second ones. A place that is out of range
     * gives the zero that widens each to 16 bits. */
    const uint16x8_t places = {0x8000, 0x8008, 0x8010, 0x8018, 0x8004, 0x800c, 0x8014, 0x801c};
    const uint8x16x2_t bytes = {{(uint8x16_t)pairs.low, (uint8x16_t)pairs.high}};
    int16x8_t halves = (int16x8_t)weights;
    int16x4_t first = vget_low_s16(vuzp1q_s16(halves, halves));
    int16x8_t second = vuzp2q_s16(halves, halves);
    UNROLL for (int c = 0; c < 3; c++)
    {
        int16x8_t levels = (int16x8_t)vqtbl2q_u8(bytes, (uint8x16_t)(places + (uint16_t)c));
        int32x4_t sum = vmlal_s16((int32x4_t)sums[c], vget_low_s16(levels), first);
        sums[c] = (ints)vmlal_high_s16(sum, levels, second);
    }
}

VECTOR_INLINE words pack(const ints levels[3])
{
    const uint8x16_t by_pixel = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    int16x8_t red_green = vqmovn_high_s32(vqmovn_s32((int32x4_t)levels[0]), (int32x4_t)levels[1]);
    int16x8_t blue = vcombine_s16(vqmovn_s32((int32x4_t)levels[2]), vdup_n_s16(0));
    return (words)vqtbl1q_u8(vqmovun_high_s16(vqmovun_s16(red_green), blue), by_pixel);
}

VECTOR_INLINE words least(words a, words b)
{
    return (words)vminq_u32((uint32x4_t)a, (uint32x4_t)b);
}

const emlio_warp_kernels emlio_warp_kernels_neon = {
    .locate = locate, .interpolate = interpolate, .blend = blend};

#endif
