/* In the inverse DCT, each 128-bit lane belongs to one of a group's four blocks. */
#include "jpeg/kernels.h"

#include "base/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>

/* What one pair of frequencies is multiplied by for sample `i`. */
static EMLIO_AVX512_INLINE __m512i basis(int pair, int i)
{
    return _mm512_set1_epi32(emlio_factor_pair(&emlio_dct_basis[i][2 * pair]));
}

/* From four pairs of frequencies, or two if `sparse`, to eight samples. They come in twos: each
 * lane of `out[0]` has sample 0 of four transforms, then their sample 1. */
static EMLIO_AVX512_INLINE void transform(const __m512i in[4], bool sparse, int32_t bias,
                                          unsigned shift, __m512i out[4])
{
    __m512i samples[8];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        __m512i even = _mm512_dpwssd_epi32(_mm512_set1_epi32(bias), in[0], basis(0, i));
        __m512i odd = _mm512_madd_epi16(in[1], basis(1, i));
        if (!sparse) {
            even = _mm512_dpwssd_epi32(even, in[2], basis(2, i));
            odd = _mm512_dpwssd_epi32(odd, in[3], basis(3, i));
        }
        samples[i] = _mm512_srai_epi32(_mm512_add_epi32(even, odd), shift);
        samples[7 - i] = _mm512_srai_epi32(_mm512_sub_epi32(even, odd), shift);
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        out[i] = _mm512_packs_epi32(samples[2 * i], samples[2 * i + 1]);
}

/* Sets the sign bits of `excess` where a value is out of range. */
static EMLIO_AVX512_INLINE __m512i note_excess(__m512i excess, __m512i values)
{
    return _mm512_or_si512(excess, _mm512_add_epi16(values, _mm512_set1_epi16(EMLIO_DCT_LIMIT)));
}

/* Each lane of `left` and `right` has four columns of four rows, column by column. */
static EMLIO_AVX512_INLINE void store_rows(__m512i left, __m512i right, uint8_t *out, size_t stride)
{
    const int64_t row = 0x4c4844400c080400, one = 0x0101010101010101, block = 16 * one;
    __m512i order =
        _mm512_setr_epi64(row, row + block, row + 2 * block, row + 3 * block, row + one,
                          row + one + block, row + one + 2 * block, row + one + 3 * block);
#pragma GCC unroll 2
    for (size_t y = 0; y < 4; y += 2) {
        __m512i two = _mm512_permutex2var_epi8(left, order, right);
        _mm256_storeu_si256((void *)(out + y * stride), _mm512_castsi512_si256(two));
        _mm256_storeu_si256((void *)(out + (y + 1) * stride), _mm512_extracti64x4_epi64(two, 1));
        order = _mm512_add_epi8(order, _mm512_set1_epi8(2));
    }
}

/* If `sparse`, only the lowest 4 x 4 frequencies are there. */
static EMLIO_AVX512_INLINE bool invert(__m512i *tiles, const emlio_quantisation *quantisation,
                                       bool sparse, uint8_t *out, size_t stride)
{
    __m512i excess = _mm512_setzero_si512(), pairs[2][4], in[4], twos[4];
    const size_t halves = sparse ? 1 : 2, rows = sparse ? 2 : 4;
#pragma GCC unroll 2
    for (size_t half = 0; half < halves; half++) {
#pragma GCC unroll 4
        for (size_t i = 0; i < rows; i++) {
            __m128i steps = _mm_loadu_si128((const void *)quantisation->tiles[4 * half + i]);
            in[i] = _mm512_mullo_epi16(tiles[4 * half + i], _mm512_broadcast_i32x4(steps));
            tiles[4 * half + i] = _mm512_setzero_si512();
            excess = note_excess(excess, in[i]);
        }
        transform(in, sparse, EMLIO_COLUMN_BIAS, EMLIO_COLUMN_SHIFT, twos);
#pragma GCC unroll 2
        for (size_t i = 0; i < 2; i++) {
            excess = note_excess(note_excess(excess, twos[2 * i]), twos[2 * i + 1]);
            __m512 a = _mm512_castsi512_ps(twos[2 * i]), b = _mm512_castsi512_ps(twos[2 * i + 1]);
            pairs[i][2 * half] = _mm512_castps_si512(_mm512_shuffle_ps(a, b, 0x88));
            pairs[i][2 * half + 1] = _mm512_castps_si512(_mm512_shuffle_ps(a, b, 0xdd));
        }
    }
#pragma GCC unroll 2
    for (size_t i = 0; i < 2; i++) {
        transform(pairs[i], sparse, EMLIO_ROW_BIAS, EMLIO_ROW_SHIFT, twos);
        store_rows(_mm512_packus_epi16(twos[0], twos[1]), _mm512_packus_epi16(twos[2], twos[3]),
                   out + 4 * i * stride, stride);
    }
    return _mm512_movepi16_mask(excess) == 0;
}

EMLIO_AVX512 static bool inverse_dct(emlio_block_group *group,
                                     const emlio_quantisation *quantisation, uint8_t *out,
                                     size_t stride)
{
    __m512i *tiles = (void *)group->tiles;
    __m512i high = tiles[2] | tiles[3] | tiles[4] | tiles[5] | tiles[6] | tiles[7];
    if (_mm512_test_epi32_mask(high, high) == 0)
        return invert(tiles, quantisation, true, out, stride);
    return invert(tiles, quantisation, false, out, stride);
}

static EMLIO_AVX512_INLINE __m512i widen(const uint8_t *samples)
{
    return _mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)samples));
}

static EMLIO_AVX512_INLINE __m512i triple(__m512i values)
{
    return _mm512_mullo_epi16(values, _mm512_set1_epi16(3));
}

static EMLIO_AVX512_INLINE __m512i blend(const uint8_t *near, const uint8_t *far)
{
    return _mm512_add_epi16(triple(widen(near)), widen(far));
}

EMLIO_AVX512 static void upsample(const uint8_t *near, const uint8_t *far, size_t count,
                                  const uint8_t biases[2], uint8_t *out)
{
    const __m512i even_bias = _mm512_set1_epi16(biases[0]), odd_bias = _mm512_set1_epi16(biases[1]);
    for (size_t x = 0; x < count; x += 32) {
        __m512i here = triple(blend(near + x, far + x));
        __m512i even = _mm512_add_epi16(blend(near + x - 1, far + x - 1), even_bias);
        __m512i odd = _mm512_add_epi16(blend(near + x + 1, far + x + 1), odd_bias);
        even = _mm512_srli_epi16(_mm512_add_epi16(here, even), 4);
        odd = _mm512_slli_epi16(_mm512_add_epi16(here, odd), 4);
        _mm512_storeu_si512(out + 2 * x, _mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, even, odd));
    }
}

/* From pairs of Cb and Cr. */
static EMLIO_AVX512_INLINE __m512i green_of(__m512i chroma)
{
    __m512i factors = _mm512_set1_epi32(
        emlio_factor_pair((const int16_t[]){EMLIO_GREEN_PER_CB, EMLIO_GREEN_PER_CR}));
    return _mm512_srai_epi32(_mm512_dpwssd_epi32(_mm512_set1_epi32(1 << 14), chroma, factors), 15);
}

static EMLIO_AVX512_INLINE __m512i scale(__m512i chroma, int16_t factor)
{
    return _mm512_mulhrs_epi16(_mm512_add_epi16(chroma, chroma), _mm512_set1_epi16(factor));
}

EMLIO_AVX512 static void to_rgb(const uint8_t *luma, const uint8_t *cb, const uint8_t *cr,
                                size_t count, uint8_t *out)
{
    /* Each lane of the packed vectors has eight reds and eight greens, or blues and 255s. */
    const __m512i first =
        _mm512_add_epi8(_mm512_mullo_epi32(_mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19,
                                                             20, 21, 22, 23),
                                           _mm512_set1_epi32(0x01010101)),
                        _mm512_set1_epi32(0x48400800));
    const __m512i second = _mm512_add_epi8(first, _mm512_set1_epi8(32));
    const __m512i centre = _mm512_set1_epi16(128);
    for (size_t x = 0; x < count; x += 32) {
        __m512i level = widen(luma + x);
        __m512i blue = _mm512_sub_epi16(widen(cb + x), centre);
        __m512i red = _mm512_sub_epi16(widen(cr + x), centre);
        __m512i green = _mm512_packs_epi32(green_of(_mm512_unpacklo_epi16(blue, red)),
                                           green_of(_mm512_unpackhi_epi16(blue, red)));
        __m512i red_green = _mm512_packus_epi16(
            _mm512_add_epi16(level, scale(red, EMLIO_RED_PER_CR)), _mm512_add_epi16(level, green));
        __m512i blue_rest = _mm512_packus_epi16(
            _mm512_add_epi16(level, scale(blue, EMLIO_BLUE_PER_CB)), _mm512_set1_epi16(255));
        _mm512_storeu_si512(out + 4 * x, _mm512_permutex2var_epi8(red_green, first, blue_rest));
        if (x + 16 < count)
            _mm512_storeu_si512(out + 4 * x + 64,
                                _mm512_permutex2var_epi8(red_green, second, blue_rest));
    }
}

const emlio_jpeg_kernels emlio_jpeg_kernels_avx512 = {
    .inverse_dct = inverse_dct, .upsample = upsample, .to_rgb = to_rgb};
#endif
