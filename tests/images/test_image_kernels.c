/* What comparing with the plain twins, as tests/kernels does, cannot show. */
#include "support/images.h"

#include "base/cpu.h"
#include "base/dtype_convert.h"
#include "image/kernels.h"

enum {
    ROUNDS = 600
};

/* From 256 to 512, bfloat16 holds the even numbers, so every odd one is a tie. */
static void bfloat16_ties_go_to_even(void **state)
{
    (void)state;
    const double mean = -256.0 / 255, std = 1.0 / 255;
    emlio_output_format format;
    emlio_output_format_init(&format, EMLIO_BFLOAT16, 1, true, &mean, &std);
    emlio_pixel in[EMLIO_LEVELS];
    for (int level = 0; level < EMLIO_LEVELS; level++)
        in[level] = (emlio_pixel){{(uint8_t)level}};
    for (const emlio_cpu_level *cpu = emlio_cpu_levels; cpu->name; cpu++) {
        uint16_t out[EMLIO_LEVELS];
        emlio_cpu_set_mask(cpu->mask);
        emlio_output_write(&format, (emlio_rows){in, EMLIO_LEVELS, 1}, EMLIO_LEVELS, NULL, out);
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
        emlio_cpu_set_mask((unsigned)random_below(&seed, 16));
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

static void a_table_maps_each_channel_before_it_is_normalised(void **state)
{
    (void)state;
    enum {
        HEIGHT = 37,
        WIDTH = 45
    };
    const double mean[3] = {0.1, 0.2, 0.3}, std[3] = {0.5, 0.6, 0.7};
    emlio_output_format format;
    emlio_output_format_init(&format, EMLIO_FLOAT32, 3, true, mean, std);
    uint64_t seed = 0;
    emlio_level_table *table = (void *)new_noise(&seed, sizeof *table);
    emlio_pixel *pixels = (void *)new_noise(&seed, sizeof *pixels * HEIGHT * WIDTH);
    emlio_arena arena = {0};
    emlio_rows rows;
    assert_true(emlio_rows_new(&arena, HEIGHT, WIDTH, &rows));
    for (int32_t y = 0; y < HEIGHT; y++)
        memcpy(emlio_rows_at(rows, y), pixels + (size_t)y * WIDTH, WIDTH * sizeof *pixels);

    float out[3][HEIGHT * WIDTH];
    emlio_cpu_set_mask(~0U);
    emlio_output_write(&format, rows, WIDTH, table, out);
    for (int c = 0; c < 3; c++)
        for (int i = 0; i < HEIGHT * WIDTH; i++)
            assert_float_equal(
                out[c][i], ((table->channel[c][pixels[i].channel[c]] / 255.0 - mean[c]) / std[c]),
                1e-6);
    emlio_arena_free(&arena);
    free(table);
    free(pixels);
}

/* Otherwise the twins would be compared with themselves. */
static void each_level_has_kernels_of_its_own(void **state)
{
    (void)state;
    emlio_kernels before = {0};
    for (const emlio_cpu_level *level = emlio_cpu_levels; level->name; level++) {
        emlio_cpu_set_mask(level->mask);
        emlio_kernels kernels = emlio_kernels_choose();
        assert_int_equal(emlio_cpu_flags() & ~level->mask, 0);
        assert_int_equal(memcmp(&kernels, &before, sizeof kernels) != 0,
                         emlio_cpu_flags() == level->mask);
        before = kernels;
    }
}

static void the_environment_caps_the_level(void **state)
{
    (void)state;
    emlio_cpu_set_mask(~0U);
    unsigned all = emlio_cpu_flags();
    for (const emlio_cpu_level *level = emlio_cpu_levels; level->name; level++) {
        setenv("EMLIO_KERNELS", level->name, 1);
        assert_int_equal(emlio_cpu_load_level(NULL), EMLIO_OK);
        assert_int_equal(emlio_cpu_flags(), all & level->mask);
    }
    emlio_error err;
    setenv("EMLIO_KERNELS", "sse2", 1);
    assert_int_equal(emlio_cpu_load_level(&err), EMLIO_EINVAL);
    assert_non_null(strstr(err.message, "$EMLIO_KERNELS must be plain"));
    unsetenv("EMLIO_KERNELS");
    assert_int_equal(emlio_cpu_load_level(NULL), EMLIO_OK);
    assert_int_equal(emlio_cpu_flags(), all);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bfloat16_ties_go_to_even),
        cmocka_unit_test(widening_agrees_with_a_cast_under_every_mask),
        cmocka_unit_test(a_table_maps_each_channel_before_it_is_normalised),
        cmocka_unit_test(each_level_has_kernels_of_its_own),
        cmocka_unit_test(the_environment_caps_the_level),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
