/* The inverse DCT takes one block at a time, as eight transforms side by side. */
#include "jpeg/kernels.h"

#include "base/cpu.h"

#ifdef __aarch64__
#include <arm_neon.h>

/* The sums of four transforms. */
typedef struct sums {
    int32x4_t sample[8];
} sums;

/* Adds what one pair of frequencies gives to sample `i`. */
static EMLIO_INLINE int32x4_t add_pair(int32x4_t sum, const int16x4_t in[8], int pair, int i)
{
    sum = vmlal_n_s16(sum, in[2 * pair], emlio_dct_basis[i][2 * pair]);
    return vmlal_n_s16(sum, in[2 * pair + 1], emlio_dct_basis[i][2 * pair + 1]);
}

/* Transforms one half of each vector: eight frequencies by rank, or four if `sparse`. */
static EMLIO_INLINE sums transform(const int16x8_t frequencies[8], bool upper, bool sparse,
                                   int32_t bias)
{
    int16x4_t in[8];
    sums out;
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++)
        in[i] = upper ? vget_high_s16(frequencies[i]) : vget_low_s16(frequencies[i]);
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        int32x4_t even = add_pair(vdupq_n_s32(bias), in, 0, i);
        int32x4_t odd = add_pair(vdupq_n_s32(0), in, 1, i);
        if (!sparse) {
            even = add_pair(even, in, 2, i);
            odd = add_pair(odd, in, 3, i);
        }
        out.sample[i] = vaddq_s32(even, odd);
        out.sample[7 - i] = vsubq_s32(even, odd);
    }
    return out;
}

/* Three rounds of interleaving rows i and i + 4. */
static EMLIO_INLINE void transpose(int16x8_t rows[8])
{
#pragma GCC unroll 3
    for (int round = 0; round < 3; round++) {
        const int16x8_t in[8] = {rows[0], rows[1], rows[2], rows[3],
                                 rows[4], rows[5], rows[6], rows[7]};
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++) {
            rows[2 * i] = vzip1q_s16(in[i], in[i + 4]);
            rows[2 * i + 1] = vzip2q_s16(in[i], in[i + 4]);
        }
    }
}

/* Sets the sign bits of `excess` where a value is out of range. */
static EMLIO_INLINE int16x8_t note_excess(int16x8_t excess, int16x8_t values)
{
    uint16x8_t raised = vaddq_u16(vreinterpretq_u16_s16(values), vdupq_n_u16(EMLIO_DCT_LIMIT));
    return vorrq_s16(excess, vreinterpretq_s16_u16(raised));
}

/* The tiles are dequantised. If `sparse`, only the lowest 4 x 4 frequencies are there. */
static EMLIO_INLINE bool invert(const int16x8_t tiles[8], bool sparse, uint8_t *out, size_t stride)
{
    int16x8_t excess = vdupq_n_s16(0), rows[8];
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
        excess = note_excess(note_excess(excess, tiles[i]), tiles[i + 4]);
        rows[2 * i] = vuzp1q_s16(tiles[i], tiles[i + 4]);
        rows[2 * i + 1] = vuzp2q_s16(tiles[i], tiles[i + 4]);
    }
    sums low = transform(rows, false, sparse, EMLIO_COLUMN_BIAS);
    sums high = sparse ? (sums){0} : transform(rows, true, false, EMLIO_COLUMN_BIAS);
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) {
        rows[i] = vqshrn_high_n_s32(vqshrn_n_s32(low.sample[i], EMLIO_COLUMN_SHIFT), high.sample[i],
                                    EMLIO_COLUMN_SHIFT);
        excess = note_excess(excess, rows[i]);
    }
    transpose(rows);
    low = transform(rows, false, sparse, EMLIO_ROW_BIAS);
    high = transform(rows, true, sparse, EMLIO_ROW_BIAS);
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++)
        rows[i] = vshrn_high_n_s32(vshrn_n_s32(low.sample[i], 16), high.sample[i], 16);
    transpose(rows);
#pragma GCC unroll 8
    for (size_t y = 0; y < 8; y++)
        vst1_u8(out + y * stride, vqshrun_n_s16(rows[y], EMLIO_ROW_SHIFT - 16));
    return vminvq_s16(excess) >= 0;
}

static bool inverse_dct(emlio_block_group *group, const emlio_quantisation *quantisation,
                        uint8_t *out, size_t stride)
{
    bool valid = true;
    for (size_t block = 0; block < EMLIO_GROUP_BLOCKS; block++) {
        int16x8_t tiles[8];
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) {
            uint16x8_t values = vreinterpretq_u16_s16(vld1q_s16(group->tiles[i][block]));
            uint16x8_t steps = vreinterpretq_u16_s16(vld1q_s16(quantisation->tiles[i]));
            tiles[i] = vreinterpretq_s16_u16(vmulq_u16(values, steps));
            vst1q_s16(group->tiles[i][block], vdupq_n_s16(0));
        }
        int16x8_t high = tiles[2] | tiles[3] | tiles[4] | tiles[5] | tiles[6] | tiles[7];
        if (vmaxvq_u32(vreinterpretq_u32_s16(high)) == 0)
            valid &= invert(tiles, true, out + 8 * block, stride);
        else
            valid &= invert(tiles, false, out + 8 * block, stride);
    }
    return valid;
}

static EMLIO_INLINE uint16x8_t blend(const uint8_t *near, const uint8_t *far)
{
    return vmlal_u8(vmovl_u8(vld1_u8(far)), vld1_u8(near), vdup_n_u8(3));
}

static void upsample(const uint8_t *near, const uint8_t *far, size_t count, const uint8_t biases[2],
                     uint8_t *out)
{
    const uint16x8_t even_bias = vdupq_n_u16(biases[0]), odd_bias = vdupq_n_u16(biases[1]);
    for (size_t x = 0; x < count; x += 8) {
        uint16x8_t here = blend(near + x, far + x);
        uint16x8_t even = vaddq_u16(blend(near + x - 1, far + x - 1), even_bias);
        uint16x8_t odd = vaddq_u16(blend(near + x + 1, far + x + 1), odd_bias);
        uint8x8x2_t both = {{vshrn_n_u16(vmlaq_n_u16(even, here, 3), 4),
                             vshrn_n_u16(vmlaq_n_u16(odd, here, 3), 4)}};
        vst2_u8(out + 2 * x, both);
    }
}

static EMLIO_INLINE int16x8_t centred(const uint8_t *chroma)
{
    return vreinterpretq_s16_u16(vsubl_u8(vld1_u8(chroma), vdup_n_u8(128)));
}

static EMLIO_INLINE int16x4_t green_of(int16x4_t blue, int16x4_t red)
{
    return vrshrn_n_s32(vmlal_n_s16(vmull_n_s16(blue, EMLIO_GREEN_PER_CB), red, EMLIO_GREEN_PER_CR),
                        15);
}

static EMLIO_INLINE int16x8_t scale(int16x8_t chroma, int16_t factor)
{
    return vqrdmulhq_n_s16(vaddq_s16(chroma, chroma), factor);
}

static void to_rgb(const uint8_t *luma, const uint8_t *cb, const uint8_t *cr, size_t count,
                   uint8_t *out)
{
    for (size_t x = 0; x < count; x += 8) {
        int16x8_t level = vreinterpretq_s16_u16(vmovl_u8(vld1_u8(luma + x)));
        int16x8_t blue = centred(cb + x), red = centred(cr + x);
        int16x8_t green = vcombine_s16(green_of(vget_low_s16(blue), vget_low_s16(red)),
                                       green_of(vget_high_s16(blue), vget_high_s16(red)));
        uint8x8x4_t pixels = {{vqmovun_s16(vaddq_s16(level, scale(red, EMLIO_RED_PER_CR))),
                               vqmovun_s16(vaddq_s16(level, green)),
                               vqmovun_s16(vaddq_s16(level, scale(blue, EMLIO_BLUE_PER_CB))),
                               vdup_n_u8(255)}};
        vst4_u8(out + 4 * x, pixels);
    }
}

const emlio_jpeg_kernels emlio_jpeg_kernels_neon = {
    .inverse_dct = inverse_dct, .upsample = upsample, .to_rgb = to_rgb};
#endif
