#include "support/images.h"

#include "image/kernels.h"
#include "jpeg/huffman.h"

enum {
    ROUNDS = 600,
    MAX_SHIFT = 32
};

static const emlio_kernels *vector_kernels(void)
{
    const emlio_kernels *kernels = emlio_kernels_avx2();
    if (kernels)
        return kernels;
    skip();
    abort(); /* analysers do not know that skip never returns */
}

/* Noise at any alignment. Half the rows hold only 0 and 255, which makes bicubic overshoot. */
static emlio_pixel *random_row(emlio_arena *arena, uint64_t *seed, int32_t width)
{
    size_t size = (size_t)width * sizeof(emlio_pixel) + 2 * (size_t)MAX_SHIFT;
    uint8_t *bytes = emlio_arena_take(arena, size, 1);
    bool harsh = random_below(seed, 2);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)(harsh ? 255 * random_below(seed, 2) : random_below(seed, 256));
    return (emlio_pixel *)(bytes + random_below(seed, MAX_SHIFT));
}

/* Any window of any scale, from large enlargements to hundreds of taps. */
static emlio_filter random_filter(emlio_arena *arena, uint64_t *seed)
{
    emlio_axis axis = {.length = 1 + random_below(seed, (size_t)2 << random_below(seed, 9)),
                       .scaled = 1 + random_below(seed, (size_t)2 << random_below(seed, 8))};
    axis.scaled += axis.scaled == axis.length;
    axis.first = random_below(seed, (size_t)axis.scaled);
    axis.count = 1 + random_below(seed, (size_t)(axis.scaled - axis.first));
    emlio_interpolation interpolation = random_below(seed, 2) ? EMLIO_BILINEAR : EMLIO_BICUBIC;
    emlio_filter filter;
    assert_true(emlio_filter_new(arena, &axis, interpolation, random_below(seed, 2), &filter));
    return filter;
}

static void sideways_filters_agree(void **state)
{
    const emlio_kernels *twins[] = {emlio_kernels_plain(), vector_kernels()};
    emlio_arena *arena = *state;
    for (uint64_t round = 0; round < ROUNDS; round++, emlio_arena_reset(arena)) {
        uint64_t seed = round;
        emlio_filter filter = random_filter(arena, &seed);
        const emlio_pixel *in[2] = {random_row(arena, &seed, filter.inputs),
                                    random_row(arena, &seed, filter.inputs)};
        emlio_pixel *out[2][2];
        for (int t = 0; t < 2; t++) {
            out[t][0] = random_row(arena, &seed, filter.outputs);
            out[t][1] = random_row(arena, &seed, filter.outputs);
            twins[t]->filter_rows(&filter, in, out[t]);
        }
        assert_memory_equal(out[0][0], out[1][0], (size_t)filter.outputs * sizeof(emlio_pixel));
        assert_memory_equal(out[0][1], out[1][1], (size_t)filter.outputs * sizeof(emlio_pixel));
    }
}

static void blends_agree(void **state)
{
    const emlio_kernels *twins[] = {emlio_kernels_plain(), vector_kernels()};
    emlio_arena *arena = *state;
    for (uint64_t round = 0; round < ROUNDS; round++, emlio_arena_reset(arena)) {
        uint64_t seed = round;
        emlio_filter filter = random_filter(arena, &seed);
        int32_t width = 1 + random_below(&seed, 70);
        int32_t output = random_below(&seed, (size_t)filter.outputs);
        emlio_pixel **in = emlio_arena_take(arena, (size_t)filter.taps, sizeof(emlio_pixel *));
        for (int32_t tap = 0; tap < filter.taps; tap++)
            in[tap] = random_row(arena, &seed, width);
        emlio_pixel *out[2];
        for (int t = 0; t < 2; t++) {
            out[t] = random_row(arena, &seed, width);
            twins[t]->blend_rows(emlio_filter_weights(&filter, output), filter.taps, in, width,
                                 out[t]);
        }
        assert_memory_equal(out[0], out[1], (size_t)width * sizeof(emlio_pixel));
    }
}

/* The scales reach float16's subnormals and infinities. */
static void random_encoding(emlio_output_format *encoding, uint64_t *seed)
{
    static const double scales[] = {1, 1, 1e-5, 1e5};
    static const emlio_dtype dtypes[] = {EMLIO_UINT8, EMLIO_FLOAT16, EMLIO_BFLOAT16, EMLIO_FLOAT32,
                                         EMLIO_FLOAT64};
    double mean[3], std[3], scale = scales[random_below(seed, EMLIO_COUNT(scales))];
    for (int c = 0; c < 3; c++) {
        mean[c] = random_below(seed, 1000) / 1000.0;
        std[c] = (1 + random_below(seed, 1000)) / 1000.0 * scale;
    }
    emlio_dtype dtype = dtypes[random_below(seed, EMLIO_COUNT(dtypes))];
    int channels = random_below(seed, 3) ? 3 : 1;
    emlio_output_format_init(encoding, dtype, channels, random_below(seed, 2), mean, std);
}

static void encodings_agree_and_write_only_their_row(void **state)
{
    const emlio_kernels *twins[] = {emlio_kernels_plain(), vector_kernels()};
    emlio_arena *arena = *state;
    for (uint64_t round = 0; round < ROUNDS; round++, emlio_arena_reset(arena)) {
        uint64_t seed = round;
        emlio_output_format encoding;
        random_encoding(&encoding, &seed);
        int32_t width = 1 + random_below(&seed, 300), shift = random_below(&seed, MAX_SHIFT);
        const emlio_pixel *in = random_row(arena, &seed, width);
        size_t plane_size = (size_t)width * encoding.element_size + MAX_SHIFT;
        size_t size = 3 * plane_size + MAX_SHIFT;
        uint8_t *out[2];
        for (int t = 0; t < 2; t++) {
            out[t] = memset(emlio_arena_take(arena, size, 1), 0xa5, size);
            twins[t]->encode_row(&encoding, in, width, out[t] + shift, plane_size);
        }
        assert_memory_equal(out[0], out[1], size);
    }
}

/* From 256 to 512, bfloat16 holds the even numbers, so every odd one is a tie. */
static void bfloat16_ties_go_to_even(void **state)
{
    (void)state;
    const emlio_kernels *twins[] = {emlio_kernels_plain(), vector_kernels()};
    const double mean = -256.0 / 255, std = 1.0 / 255;
    emlio_output_format encoding;
    emlio_output_format_init(&encoding, EMLIO_BFLOAT16, 1, true, &mean, &std);
    emlio_pixel in[EMLIO_LEVELS];
    for (int level = 0; level < EMLIO_LEVELS; level++)
        in[level] = (emlio_pixel){{(uint8_t)level}};
    for (int t = 0; t < 2; t++) {
        uint16_t out[EMLIO_LEVELS];
        twins[t]->encode_row(&encoding, in, EMLIO_LEVELS, (uint8_t *)out, 0);
        for (int level = 0; level < EMLIO_LEVELS; level++)
            assert_int_equal(out[level], 0x4380 + level / 2 + (level % 4 == 3));
    }
}

static void the_environment_can_force_plain_kernels(void **state)
{
    (void)state;
    setenv("EMLIO_KERNELS", "plain", 1);
    assert_ptr_equal(emlio_kernels_choose(), emlio_kernels_plain());
    assert_true(emlio_mcu_reader_choose() == emlio_mcu_read_plain);
    unsetenv("EMLIO_KERNELS");
    assert_ptr_equal(emlio_kernels_choose(), vector_kernels());
}

int main(void)
{
    emlio_arena arena = {0};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(sideways_filters_agree, &arena),
        cmocka_unit_test_prestate(blends_agree, &arena),
        cmocka_unit_test_prestate(encodings_agree_and_write_only_their_row, &arena),
        cmocka_unit_test(bfloat16_ties_go_to_even),
        cmocka_unit_test(the_environment_can_force_plain_kernels),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    emlio_arena_free(&arena);
    return failures;
}
