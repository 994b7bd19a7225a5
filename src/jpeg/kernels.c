#include "jpeg/kernels.h"

#include <endian.h>

#include "base/cpu.h"
#include "base/util.h"

/* Each inner loop has a fixed count and no branch, so that compilers turn it into the vector code
 * that every CPU of the architecture has. */
enum {
    LANES = 16
};

/* The constants of libjpeg's "islow" method multiplied out, which is why some differ by one from
 * their twins. */
const int16_t emlio_dct_basis[4][8] = {{8192, 10703, 11363, 9633, 8192, 4433, 6437, 2260},
                                       {8192, 4433, 9633, -2259, -8192, -10704, -11362, -6436},
                                       {8192, -4433, 6437, -11362, -8192, 10704, 2261, 9633},
                                       {8192, -10703, 2260, -6436, 8192, -4433, 9633, -11363}};

static inline uint8_t clamp(int16_t level)
{
    int16_t raised = EMLIO_MAX(level, 0);
    return (uint8_t)EMLIO_MIN(raised, 255);
}

/* The sign bit is set if the value is out of range. */
static inline uint32_t excess_of(int32_t value)
{
    return (uint32_t)((EMLIO_DCT_LIMIT + value) | (EMLIO_DCT_LIMIT - 1 - value));
}

/* Eight transforms side by side, from frequencies by rank to samples. False if an input is out of
 * range. */
static EMLIO_INLINE bool transform(int16_t in[restrict 8][8], int32_t bias, int shift,
                                   int32_t out[restrict 8][8])
{
    uint16_t excess = 0;
    for (int i = 0; i < 8; i++)
        for (int x = 0; x < 8; x++)
            excess |= (uint16_t)(in[i][x] + EMLIO_DCT_LIMIT);
    if (excess & 0x8000)
        return false;
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        const int16_t *b = emlio_dct_basis[i];
        for (int x = 0; x < 8; x++) {
            int32_t even = in[0][x] * b[0] + in[1][x] * b[1] + in[4][x] * b[4] + in[5][x] * b[5];
            int32_t odd = in[2][x] * b[2] + in[3][x] * b[3] + in[6][x] * b[6] + in[7][x] * b[7];
            out[i][x] = (even + bias + odd) >> shift;
            out[7 - i][x] = (even + bias - odd) >> shift;
        }
    }
    return true;
}

/* Whether the block has nothing but its DC value. */
static bool is_flat(int16_t tiles[2][32])
{
    int16_t count = 0;
    for (int i = 0; i < 32; i++)
        count = (int16_t)(count + (tiles[0][i] != 0) + (tiles[1][i] != 0));
    return count == (tiles[0][0] != 0);
}

/* The columns' pass multiplies a lone DC value by 4, and the rows' pass divides that by 32. */
static bool fill_block(int16_t dc, uint8_t *out, size_t stride)
{
    for (size_t y = 0; y < 8; y++)
        memset(out + y * stride, clamp((int16_t)(((dc + 4) >> 3) + 128)), 8);
    return !(excess_of(4 * dc) >> 31);
}

static bool invert_block(const emlio_block_group *group, size_t block,
                         const emlio_quantisation *quantisation, uint8_t *out, size_t stride)
{
    int16_t tiles[2][32], in[8][8];
    int32_t samples[8][8];
    uint8_t levels[8][8];
    /* The product wraps, as it does in the library's vectors. */
    for (int tile = 0; tile < 8; tile++)
        for (int i = 0; i < 8; i++)
            tiles[tile / 4][tile % 4 * 8 + i] =
                (int16_t)(group->tiles[tile][block][i] * quantisation->tiles[tile][i]);
    if (is_flat(tiles))
        return fill_block(tiles[0][0], out, stride);
#pragma GCC unroll 64
    for (int i = 0; i < 64; i++)
        in[i / 8][i % 8] = tiles[i % 8 / 4][i / 16 * 8 + i % 4 * 2 + i / 8 % 2];
    if (!transform(in, EMLIO_COLUMN_BIAS, EMLIO_COLUMN_SHIFT, samples))
        return false;
    uint32_t excess = 0;
    for (int y = 0; y < 8; y++)
        for (int x = 0; x < 8; x++)
            excess |= excess_of(samples[y][x]);
    for (int y = 0; y < 8; y++)
#pragma GCC unroll 8
        for (int x = 0; x < 8; x++)
            in[x][y] = (int16_t)samples[y][x];
    if (excess >> 31 || !transform(in, EMLIO_ROW_BIAS, EMLIO_ROW_SHIFT, samples))
        return false;
    for (int x = 0; x < 8; x++)
        for (int y = 0; y < 8; y++)
            levels[x][y] = clamp((int16_t)samples[x][y]);
    for (size_t y = 0; y < 8; y++)
#pragma GCC unroll 8
        for (size_t x = 0; x < 8; x++)
            out[y * stride + x] = levels[x][y];
    return true;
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

static void upsample(const uint8_t *restrict near, const uint8_t *restrict far, size_t count,
                     const uint8_t *restrict biases, uint8_t *restrict out)
{
    for (size_t done = 0; done < count; done += LANES) {
        for (ptrdiff_t x = 0; x < LANES; x++) {
            uint16_t here = (uint16_t)(3 * (3 * near[x] + far[x]));
            out[2 * x] =
                (uint8_t)((uint16_t)(here + 3 * near[x - 1] + far[x - 1] + biases[0]) >> 4);
            out[2 * x + 1] =
                (uint8_t)((uint16_t)(here + 3 * near[x + 1] + far[x + 1] + biases[1]) >> 4);
        }
        near += LANES;
        far += LANES;
        out += (size_t)2 * LANES;
    }
}

/* `chroma` times `factor`, which has 14 bits after the point, rounded. */
static inline int16_t scale(int16_t chroma, int16_t factor)
{
    int16_t halves = (int16_t)((int16_t)(8 * chroma) * factor >> 16);
    return (int16_t)((int16_t)(halves + 1) >> 1);
}

static void to_rgb(const uint8_t *restrict luma, const uint8_t *restrict cb,
                   const uint8_t *restrict cr, size_t count, uint8_t *restrict out)
{
    for (size_t done = 0; done < count; done += LANES) {
        uint16_t halves[2 * LANES];
        for (size_t i = 0; i < LANES; i++) {
            int16_t level = luma[done + i];
            int16_t blue = (int16_t)(cb[done + i] - 128), red = (int16_t)(cr[done + i] - 128);
            int32_t green = EMLIO_GREEN_PER_CB * blue + EMLIO_GREEN_PER_CR * red + (1 << 14);
            halves[2 * i] = htole16(clamp((int16_t)(level + scale(red, EMLIO_RED_PER_CR))) |
                                    clamp((int16_t)(level + (green >> 15))) << 8);
            halves[2 * i + 1] =
                htole16(clamp((int16_t)(level + scale(blue, EMLIO_BLUE_PER_CB))) | 0xff00);
        }
        memcpy(out + 4 * done, halves, sizeof halves);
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
