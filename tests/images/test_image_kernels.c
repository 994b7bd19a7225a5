#include "support/images.h"

#include "base/cpu.h"
#include "base/dtype_convert.h"
#include "image/kernels.h"
#include "jpeg/huffman.h"

enum {
    ROUNDS = 600,
    MAX_SHIFT = 32
};

static const emlio_kernels *vector_kernels(void)
{
    static emlio_kernels kernels;
    emlio_cpu_set_mask(~0U);
    kernels = emlio_kernels_choose();
    if (emlio_cpu_flags() == 0)
        skip();
    return &kernels;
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
    const emlio_kernels *twins[] = {&emlio_kernels_plain, vector_kernels()};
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
    const emlio_kernels *twins[] = {&emlio_kernels_plain, vector_kernels()};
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
static void random_format(emlio_output_format *format, uint64_t *seed)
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
    emlio_output_format_init(format, dtype, channels, random_below(seed, 2), mean, std);
}

static void output_formats_agree_and_write_only_their_row(void **state)
{
    const emlio_kernels *twins[] = {&emlio_kernels_plain, vector_kernels()};
    emlio_arena *arena = *state;
    for (uint64_t round = 0; round < ROUNDS; round++, emlio_arena_reset(arena)) {
        uint64_t seed = round;
        emlio_output_format format;
        random_format(&format, &seed);
        int32_t width = 1 + random_below(&seed, 300), shift = random_below(&seed, MAX_SHIFT);
        const emlio_pixel *in = random_row(arena, &seed, width);
        size_t plane_size = (size_t)width * format.element_size + MAX_SHIFT;
        size_t size = 3 * plane_size + MAX_SHIFT;
        uint8_t *out[2];
        for (int t = 0; t < 2; t++) {
            out[t] = memset(emlio_arena_take(arena, size, 1), 0xa5, size);
            twins[t]->write_row(&format, in, width, out[t] + shift, plane_size);
        }
        assert_memory_equal(out[0], out[1], size);
    }
}

/* From 256 to 512, bfloat16 holds the even numbers, so every odd one is a tie. */
static void bfloat16_ties_go_to_even(void **state)
{
    (void)state;
    const emlio_kernels *twins[] = {&emlio_kernels_plain, vector_kernels()};
    const double mean = -256.0 / 255, std = 1.0 / 255;
    emlio_output_format format;
    emlio_output_format_init(&format, EMLIO_BFLOAT16, 1, true, &mean, &std);
    emlio_pixel in[EMLIO_LEVELS];
    for (int level = 0; level < EMLIO_LEVELS; level++)
        in[level] = (emlio_pixel){{(uint8_t)level}};
    for (int t = 0; t < 2; t++) {
        uint16_t out[EMLIO_LEVELS];
        twins[t]->write_row(&format, in, EMLIO_LEVELS, (uint8_t *)out, 0);
        for (int level = 0; level < EMLIO_LEVELS; level++)
            assert_int_equal(out[level], 0x4380 + level / 2 + (level % 4 == 3));
    }
}

static void widening_agrees_with_a_cast_under_every_mask(void **state)
{
    static const emlio_dtype types[] = {EMLIO_UINT8, EMLIO_UINT16, EMLIO_INT32, EMLIO_UINT32};
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t seed = round;
        emlio_dtype type = types[round % EMLIO_COUNT(types)];
        size_t count = (size_t)random_below(&seed, 70), width = emlio_dtype_width(type);
        uint8_t *in = new_noise(&seed, count * width);
        int64_t *out = must_allocate(count * sizeof *out);
        emlio_cpu_set_mask(random_below(&seed, 2) ? ~0U : 0);
        assert_int_equal(emlio_convert(in, type, out, EMLIO_INT64, count, NULL), EMLIO_OK);
        for (size_t i = 0; i < count; i++) {
            uint32_t bits = 0;
            memcpy(&bits, in + i * width, width);
            assert_int_equal(out[i], type == EMLIO_INT32 ? (int64_t)(int32_t)bits : (int64_t)bits);
        }
        free(in);
        free(out);
    }
    (void)state;
}

static void each_flag_replaces_only_its_own_kernels(void **state)
{
    (void)state;
    emlio_cpu_set_mask(0);
    emlio_mcu_reader *plain_reader = emlio_mcu_reader_choose();
    for (unsigned mask = 0; mask <= (EMLIO_CPU_BMI2 | EMLIO_CPU_AVX2); mask++) {
        emlio_cpu_set_mask(mask);
        unsigned flags = emlio_cpu_flags();
        emlio_kernels kernels = emlio_kernels_choose();
        assert_int_equal(flags & ~mask, 0);
        assert_int_equal(memcmp(&kernels, &emlio_kernels_plain, sizeof kernels) == 0,
                         !(flags & EMLIO_CPU_AVX2));
        assert_int_equal(emlio_mcu_reader_choose() == plain_reader, !(flags & EMLIO_CPU_BMI2));
    }
}

static void the_environment_can_force_plain_kernels(void **state)
{
    (void)state;
    emlio_cpu_set_mask(~0U);
    unsigned all = emlio_cpu_flags();
    setenv("EMLIO_KERNELS", "plain", 1);
    emlio_cpu_load();
    assert_int_equal(emlio_cpu_flags(), 0);
    unsetenv("EMLIO_KERNELS");
    emlio_cpu_load();
    assert_int_equal(emlio_cpu_flags(), all);
}

int main(void)
{
    emlio_arena arena = {0};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(sideways_filters_agree, &arena),
        cmocka_unit_test_prestate(blends_agree, &arena),
        cmocka_unit_test_prestate(output_formats_agree_and_write_only_their_row, &arena),
        cmocka_unit_test(bfloat16_ties_go_to_even),
        cmocka_unit_test(widening_agrees_with_a_cast_under_every_mask),
        cmocka_unit_test(each_flag_replaces_only_its_own_kernels),
        cmocka_unit_test(the_environment_can_force_plain_kernels),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    emlio_arena_free(&arena);
    return failures;
}
