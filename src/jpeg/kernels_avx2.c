/* The inverse DCT takes two blocks at a time, one in each 128-bit lane. */
#include "jpeg/kernels.h"

#include "base/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>

/* What one pair of frequencies gives to sample `i`. */
static EMLIO_AVX2_INLINE __m256i weigh(const __m256i in[4], int pair, int i)
{
    return _mm256_madd_epi16(in[pair],
                             _mm256_set1_epi32(emlio_factor_pair(&emlio_dct_basis[i][2 * pair])));
}

/* From four pairs of frequencies, or two if `sparse`, to eight samples. They come in twos: each
 * lane of `out[0]` has sample 0 of four transforms, then their sample 1. */
static EMLIO_AVX2_INLINE void transform(const __m256i in[4], bool sparse, int32_t bias, int shift,
                                        __m256i out[4])
{
    __m256i samples[8];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        __m256i even = _mm256_add_epi32(weigh(in, 0, i), _mm256_set1_epi32(bias));
        __m256i odd = weigh(in, 1, i);
        if (!sparse) {
            even = _mm256_add_epi32(even, weigh(in, 2, i));
            odd = _mm256_add_epi32(odd, weigh(in, 3, i));
        }
        samples[i] = _mm256_srai_epi32(_mm256_add_epi32(even, odd), shift);
        samples[7 - i] = _mm256_srai_epi32(_mm256_sub_epi32(even, odd), shift);
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        out[i] = _mm256_packs_epi32(samples[2 * i], samples[2 * i + 1]);
}

/* Sets the sign bits of `excess` where a value is out of range. */
static EMLIO_AVX2_INLINE __m256i note_excess(__m256i excess, __m256i values)
{
    return _mm256_or_si256(excess, _mm256_add_epi16(values, _mm256_set1_epi16(EMLIO_DCT_LIMIT)));
}

/* Each lane of `two` has two rows. */
static EMLIO_AVX2_INLINE void store_two_rows(__m256i two, uint8_t *out, size_t stride)
{
    _mm256_storeu2_m128i((void *)(out + stride), (void *)out, _mm256_permute4x64_epi64(two, 0xd8));
}

/* Each lane of `left` and `right` has four columns of four rows, column by column. */
static EMLIO_AVX2_INLINE void store_rows(__m256i left, __m256i right, uint8_t *out, size_t stride)
{
    const __m256i transpose = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    left = _mm256_shuffle_epi8(left, transpose);
    right = _mm256_shuffle_epi8(right, transpose);
    store_two_rows(_mm256_unpacklo_epi32(left, right), out, stride);
    store_two_rows(_mm256_unpackhi_epi32(left, right), out + 2 * stride, stride);
}

/* Every other vector of `tiles` is of these blocks. If `sparse`, only the lowest 4 x 4 frequencies
 * are there. */
static EMLIO_AVX2_INLINE bool invert(__m256i *tiles, const emlio_quantisation *quantisation,
                                     bool sparse, uint8_t *out, size_t stride)
{
    __m256i excess = _mm256_setzero_si256(), pairs[2][4], in[4], twos[4];
    const size_t halves = sparse ? 1 : 2, rows = sparse ? 2 : 4;
#pragma GCC unroll 2
    for (size_t half = 0; half < halves; half++) {
#pragma GCC unroll 4
        for (size_t i = 0; i < rows; i++) {
            size_t tile = 4 * half + i;
            __m128i steps = _mm_loadu_si128((const void *)quantisation->tiles[tile]);
            in[i] = _mm256_mullo_epi16(tiles[2 * tile], _mm256_broadcastsi128_si256(steps));
            tiles[2 * tile] = _mm256_setzero_si256();
            excess = note_excess(excess, in[i]);
        }
        transform(in, sparse, EMLIO_COLUMN_BIAS, EMLIO_COLUMN_SHIFT, twos);
#pragma GCC unroll 2
        for (size_t i = 0; i < 2; i++) {
            excess = note_excess(note_excess(excess, twos[2 * i]), twos[2 * i + 1]);
            __m256 a = _mm256_castsi256_ps(twos[2 * i]), b = _mm256_castsi256_ps(twos[2 * i + 1]);
            pairs[i][2 * half] = _mm256_castps_si256(_mm256_shuffle_ps(a, b, 0x88));
            pairs[i][2 * half + 1] = _mm256_castps_si256(_mm256_shuffle_ps(a, b, 0xdd));
        }
    }
#pragma GCC unroll 2
    for (size_t i = 0; i < 2; i++) {
        transform(pairs[i], sparse, EMLIO_ROW_BIAS, EMLIO_ROW_SHIFT, twos);
        store_rows(_mm256_packus_epi16(twos[0], twos[1]), _mm256_packus_epi16(twos[2], twos[3]),
                   out + 4 * i * stride, stride);
    }
    return _mm256_testz_si256(excess, _mm256_set1_epi16(INT16_MIN));
}

EMLIO_AVX2 static bool inverse_dct(emlio_block_group *group, const emlio_quantisation *quantisation,
                                   uint8_t *out, size_t stride)
{
    bool valid = true;
    for (size_t block = 0; block < EMLIO_GROUP_BLOCKS; block += 2) {
        __m256i *tiles = (void *)group->tiles[0][block];
        __m256i high = tiles[4] | tiles[6] | tiles[8] | tiles[10] | tiles[12] | tiles[14];
        if (_mm256_testz_si256(high, high))
            valid &= invert(tiles, quantisation, true, out + 8 * block, stride);
        else
            valid &= invert(tiles, quantisation, false, out + 8 * block, stride);
    }
    return valid;
}

static EMLIO_AVX2_INLINE __m256i widen(const uint8_t *samples)
{
    return _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)samples));
}

static EMLIO_AVX2_INLINE __m256i triple(__m256i values)
{
    return _mm256_mullo_epi16(values, _mm256_set1_epi16(3));
}

static EMLIO_AVX2_INLINE __m256i blend(const uint8_t *near, const uint8_t *far)
{
    return _mm256_add_epi16(triple(widen(near)), widen(far));
}

EMLIO_AVX2 static void upsample(const uint8_t *near, const uint8_t *far, size_t count,
                                const uint8_t biases[2], uint8_t *out)
{
    const __m256i even_bias = _mm256_set1_epi16(biases[0]), odd_bias = _mm256_set1_epi16(biases[1]);
    for (size_t x = 0; x < count; x += 16) {
        __m256i here = triple(blend(near + x, far + x));
        __m256i even = _mm256_add_epi16(blend(near + x - 1, far + x - 1), even_bias);
        __m256i odd = _mm256_add_epi16(blend(near + x + 1, far + x + 1), odd_bias);
        even = _mm256_srli_epi16(_mm256_add_epi16(here, even), 4);
        odd = _mm256_srli_epi16(_mm256_add_epi16(here, odd), 4);
        _mm256_storeu_si256((void *)(out + 2 * x), even | _mm256_slli_epi16(odd, 8));
    }
}

/* From pairs of Cb and Cr. */
static EMLIO_AVX2_INLINE __m256i green_of(__m256i chroma)
{
    __m256i factors = _mm256_set1_epi32(
        emlio_factor_pair((const int16_t[]){EMLIO_GREEN_PER_CB, EMLIO_GREEN_PER_CR}));
    __m256i sum = _mm256_add_epi32(_mm256_madd_epi16(chroma, factors), _mm256_set1_epi32(1 << 14));
    return _mm256_srai_epi32(sum, 15);
}

static EMLIO_AVX2_INLINE __m256i scale(__m256i chroma, int16_t factor)
{
    return _mm256_mulhrs_epi16(_mm256_add_epi16(chroma, chroma), _mm256_set1_epi16(factor));
}

/* Widens 16 samples in the order 0-3, 8-11, 4-7, 12-15, which unpacking within lanes undoes. */
static EMLIO_AVX2_INLINE __m256i spread(const uint8_t *samples)
{
    const __m256i order =
        _mm256_setr_epi8(0, -1, 1, -1, 2, -1, 3, -1, 8, -1, 9, -1, 10, -1, 11, -1, 4, -1, 5, -1, 6,
                         -1, 7, -1, 12, -1, 13, -1, 14, -1, 15, -1);
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)samples)),
                               order);
}

EMLIO_AVX2 static void to_rgb(const uint8_t *luma, const uint8_t *cb, const uint8_t *cr,
                              size_t count, uint8_t *out)
{
    const __m256i centre = _mm256_set1_epi16(128);
    for (size_t x = 0; x < count; x += 16) {
        __m256i level = spread(luma + x);
        __m256i blue = _mm256_sub_epi16(spread(cb + x), centre);
        __m256i red = _mm256_sub_epi16(spread(cr + x), centre);
        __m256i green = _mm256_packs_epi32(green_of(_mm256_unpacklo_epi16(blue, red)),
                                           green_of(_mm256_unpackhi_epi16(blue, red)));
        __m256i red_blue =
            _mm256_packus_epi16(_mm256_add_epi16(level, scale(red, EMLIO_RED_PER_CR)),
                                _mm256_add_epi16(level, scale(blue, EMLIO_BLUE_PER_CB)));
        __m256i green_rest =
            _mm256_packus_epi16(_mm256_add_epi16(level, green), _mm256_set1_epi16(255));
        __m256i red_green = _mm256_unpacklo_epi8(red_blue, green_rest);
        __m256i blue_rest = _mm256_unpackhi_epi8(red_blue, green_rest);
        _mm256_storeu_si256((void *)(out + 4 * x), _mm256_unpacklo_epi16(red_green, blue_rest));
        _mm256_storeu_si256((void *)(out + 4 * x + 32),
                            _mm256_unpackhi_epi16(red_green, blue_rest));
    }
}

const emlio_jpeg_kernels emlio_jpeg_kernels_avx2 = {
    .inverse_dct = inverse_dct, .upsample = upsample, .to_rgb = to_rgb};
#endif
