/* The loops that turn a JPEG's coefficients into pixels. Each gives the same bytes as its plain
 * twin, and as libjpeg-turbo's default methods. docs/internals/jpeg-decoder.md has the
 * arithmetic. */
#ifndef EMLIO_JPEG_KERNELS_H
#define EMLIO_JPEG_KERNELS_H

#include <stdalign.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum {
    EMLIO_GROUP_BLOCKS = 4,
    /* Each pass of the inverse DCT drops this many bits of its sums. */
    EMLIO_COLUMN_SHIFT = 11,
    EMLIO_ROW_SHIFT = 18,
    EMLIO_COLUMN_BIAS = 1 << (EMLIO_COLUMN_SHIFT - 1),
    EMLIO_ROW_BIAS = (1 << (EMLIO_ROW_SHIFT - 1)) + (128 << EMLIO_ROW_SHIFT),
    /* Its inputs lie from minus this up to just below it. Beyond that, libjpeg-turbo's sums of 16
     * bits overflow, and in different ways on different CPUs. */
    EMLIO_DCT_LIMIT = 1 << 14
};

/* What a unit of chroma adds to a colour: with 14 bits after the point for red and blue, and with
 * 15 for green. */
enum {
    EMLIO_RED_PER_CR = 22970,
    EMLIO_BLUE_PER_CB = 29033,
    EMLIO_GREEN_PER_CB = -11277,
    EMLIO_GREEN_PER_CR = -23401
};

/* Frequencies are kept in the order 0, 2, 1, 3, 4, 6, 5, 7, so that each pair of neighbours is both
 * even or both odd, and can be multiplied and added in one instruction. */
#define EMLIO_DCT_RANK(f) (((f)&4) | ((f)&1) << 1 | ((f) >> 1 & 1))

/* A block is stored as eight tiles, each of four columns and two rows: first those of the left
 * half, from the top. So the first two tiles hold the lowest 4 x 4 frequencies. */
#define EMLIO_TILE_OF(row, column) (EMLIO_DCT_RANK(column) / 4 * 4 + EMLIO_DCT_RANK(row) / 2)
#define EMLIO_PLACE_IN_TILE(row, column) (EMLIO_DCT_RANK(column) % 4 * 2 + EMLIO_DCT_RANK(row) % 2)

/* The coefficients of four blocks that lie side by side. One vector holds the same tile of several
 * blocks. */
typedef struct emlio_block_group {
    alignas(64) int16_t tiles[8][EMLIO_GROUP_BLOCKS][8];
} emlio_block_group;

typedef struct emlio_quantisation {
    int16_t tiles[8][8];
} emlio_quantisation;

/* What each frequency, by rank, adds to the first four samples. The last four mirror them, with the
 * odd frequencies negated. */
extern const int16_t emlio_dct_basis[4][8] __attribute__((visibility("hidden")));

/* Two 16-bit factors as one 32-bit lane. */
static inline int32_t emlio_factor_pair(const int16_t factors[2])
{
    int32_t lane;
    memcpy(&lane, factors, sizeof lane);
    return lane;
}

/* Rows need no alignment. Kernels may read and write up to 64 bytes past the end of one. */
typedef struct emlio_jpeg_kernels {
    /* Writes 8 rows of 32 samples, and zeroes the group. False, with both left in any state, if a
     * value passes EMLIO_DCT_LIMIT. */
    bool (*inverse_dct)(emlio_block_group *group, const emlio_quantisation *quantisation,
                        uint8_t *out, size_t stride);
    /* Blends two rows 3 to 1, and doubles their width in the same way. It reads one sample to
     * either side of the `count`. The biases, in sixteenths, round even and odd outputs. */
    void (*upsample)(const uint8_t *near, const uint8_t *far, size_t count, const uint8_t biases[2],
                     uint8_t *out);
    /* Writes red, green, blue and 255 for each pixel. */
    void (*to_rgb)(const uint8_t *luma, const uint8_t *cb, const uint8_t *cr, size_t count,
                   uint8_t *out);
} emlio_jpeg_kernels;

/* The fastest that the flags of base/cpu.h allow. */
emlio_jpeg_kernels emlio_jpeg_kernels_choose(void);

/* Each exists only on its own architecture. */
extern const emlio_jpeg_kernels emlio_jpeg_kernels_avx2, emlio_jpeg_kernels_avx512,
    emlio_jpeg_kernels_neon;

#endif
