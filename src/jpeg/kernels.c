#include "jpeg/kernels.h"

#include <string.h>

#include "base/cpu.h"
#include "base/util.h"

static inline uint8_t clamp(int32_t level)
{
    return (uint8_t)EMLIO_CLAMP(level, 0, 255);
}

static inline bool is_in_range(int32_t value)
{
    return value >= -EMLIO_DCT_LIMIT && value < EMLIO_DCT_LIMIT;
}

/* From eight frequencies, by rank, to eight samples. */
static EMLIO_INLINE void transform(const int32_t in[8], int32_t bias, int shift, int32_t out[8])
{
    if ((in[1] | in[2] | in[3] | in[4] | in[5] | in[6] | in[7]) == 0) {
        for (int i = 0; i < 8; i++)
            out[i] = (in[0] * emlio_dct_basis[0][0] + bias) >> shift;
        return;
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        const int16_t *basis = emlio_dct_basis[i];
        int32_t even = in[0] * basis[0] + in[1] * basis[1] + in[4] * basis[4] + in[5] * basis[5];
        int32_t odd = in[2] * basis[2] + in[3] * basis[3] + in[6] * basis[6] + in[7] * basis[7];
        out[i] = (even + bias + odd) >> shift;
        out[7 - i] = (even + bias - odd) >> shift;
    }
}

static bool invert_block(const emlio_block_group *group, size_t block,
                         const emlio_quantisation *quantisation, uint8_t *out, size_t stride)
{
    int32_t rows[8][8], in[8], samples[8];
    bool valid = true;
    for (int column = 0; column < 8; column++) {
#pragma GCC unroll 8
        for (int row = 0; row < 8; row++) {
            int tile = column / 4 * 4 + row / 2, place = column % 4 * 2 + row % 2;
            /* The product wraps, as it does in the library's vectors. */
            in[row] =
                (int16_t)(group->tiles[tile][block][place] * quantisation->tiles[tile][place]);
            valid &= is_in_range(in[row]);
        }
        if (!valid)
            return false;
        transform(in, EMLIO_COLUMN_BIAS, EMLIO_COLUMN_SHIFT, samples);
        for (int y = 0; y < 8; y++)
            valid &= is_in_range(rows[y][column] = samples[y]);
    }
    for (size_t y = 0; valid && y < 8; y++) {
        transform(rows[y], EMLIO_ROW_BIAS, EMLIO_ROW_SHIFT, samples);
        for (size_t x = 0; x < 8; x++)
            out[y * stride + x] = clamp(samples[x]);
    }
    return valid;
}

static bool inverse_dct(emlio_block_group *group, const emlio_quantisation *quantisation,
                        uint8_t *out, size_t stride)
{
    for (size_t block = 0; block < EMLIO_GROUP_BLOCKS; block++)
        if (!invert_block(group, block, quantisation, out + 8 * block, stride))
            return false;
    memset(group, 0, sizeof *group);
    return true;
}

static void upsample(const uint8_t *near, const uint8_t *far, size_t count, const uint8_t biases[2],
                     uint8_t *out)
{
    int before = 3 * near[-1] + far[-1], here = 3 * near[0] + far[0];
    for (size_t x = 0; x < count; x++) {
        int after = 3 * near[x + 1] + far[x + 1];
        out[2 * x] = (uint8_t)((3 * here + before + biases[0]) >> 4);
        out[2 * x + 1] = (uint8_t)((3 * here + after + biases[1]) >> 4);
        before = here;
        here = after;
    }
}

static void to_rgb(const uint8_t *luma, const uint8_t *cb, const uint8_t *cr, size_t count,
                   uint8_t *out)
{
    for (size_t x = 0; x < count; x++, out += 4) {
        int32_t level = luma[x], blue = cb[x] - 128, red = cr[x] - 128;
        int32_t green = EMLIO_GREEN_PER_CB * blue + EMLIO_GREEN_PER_CR * red;
        out[0] = clamp(level + ((EMLIO_RED_PER_CR * red + (1 << 13)) >> 14));
        out[1] = clamp(level + ((green + (1 << 14)) >> 15));
        out[2] = clamp(level + ((EMLIO_BLUE_PER_CB * blue + (1 << 13)) >> 14));
        out[3] = 255;
    }
}

emlio_jpeg_kernels emlio_jpeg_kernels_choose(void)
{
#ifdef __x86_64__
    if (emlio_cpu_flags() & EMLIO_CPU_AVX512)
        return emlio_jpeg_kernels_avx512;
    if (emlio_cpu_flags() & EMLIO_CPU_AVX2)
        return emlio_jpeg_kernels_avx2;
#endif
#ifdef __aarch64__
    if (emlio_cpu_flags() & EMLIO_CPU_NEON)
        return emlio_jpeg_kernels_neon;
#endif
    return (emlio_jpeg_kernels){.inverse_dct = inverse_dct, .upsample = upsample, .to_rgb = to_rgb};
}
