/* The canvas, and blur against its definition. test_colour.py compares the rest with Pillow. */
#include <math.h>
#include <stdlib.h>

#include "augment/blur.h"
#include "augment/colour.h"
#include "support/test.h"

static emlio_arena arena;

static int free_arena(void **state)
{
    (void)state;
    emlio_arena_free(&arena);
    return 0;
}

/* The same noise each time, in the padding too. */
static emlio_canvas noise(int32_t height, int32_t width, int channels)
{
    emlio_canvas canvas;
    assert_true(emlio_canvas_init(&canvas, &arena, height, width, channels));
    uint32_t state = 1;
    for (size_t i = 0; i < (size_t)height * canvas.rows.stride; i++) {
        state = state * 1664525 + 1013904223;
        canvas.rows.pixels[i] = emlio_pixel_of_value(state >> 8);
    }
    return canvas;
}

static int level_at(const emlio_canvas *canvas, int32_t y, int32_t x, int c)
{
    return emlio_rows_at(canvas->rows, y)[x].channel[c];
}

static int32_t reflect(int32_t place, int32_t side)
{
    return place < side ? abs(place) : 2 * (side - 1) - place;
}

static double bell(int32_t distance, double sigma)
{
    return exp(-0.5 * (distance / sigma) * (distance / sigma));
}

static double blurred_at(const emlio_canvas *in, emlio_gaussian across, emlio_gaussian down,
                         int32_t y, int32_t x, int c)
{
    double sum = 0, total = 0;
    for (int32_t dy = -down.taps / 2; dy <= down.taps / 2; dy++)
        for (int32_t dx = -across.taps / 2; dx <= across.taps / 2; dx++) {
            double weight = bell(dy, down.sigma) * bell(dx, across.sigma);
            sum +=
                weight * level_at(in, reflect(y + dy, in->height), reflect(x + dx, in->width), c);
            total += weight;
        }
    return sum / total;
}

static void blur_is_the_exact_sum_rounded(void **state)
{
    (void)state;
    static const struct {
        int32_t height, width;
        emlio_gaussian across, down;
    } cases[] = {
        {1, 1, {1, 1}, {1, 1}},        {1, 40, {9, 2}, {1, 2}},      {33, 1, {1, 1}, {5, 0.7}},
        {2, 2, {3, 1}, {3, 9}},        {12, 12, {23, 2}, {23, 1e9}}, {21, 35, {9, 0.1}, {9, 1.3}},
        {30, 17, {23, 0.6}, {7, 0.3}}, {5, 48, {41, 8}, {9, 3}},     {6, 6, {5, 1e-300}, {5, 0.2}},
    };
    for (size_t i = 0; i < EMLIO_COUNT(cases); i++) {
        emlio_canvas in = noise(cases[i].height, cases[i].width, 3);
        emlio_canvas out = noise(in.height, in.width, 3);
        emlio_invert(&out);
        assert_true(emlio_gaussian_blur(&out, cases[i].across, cases[i].down));
        emlio_canvas_apply_table(&out);
        for (int32_t y = 0; y < in.height; y++)
            for (int32_t x = 0; x < in.width; x++)
                for (int c = 0; c < 3; c++) {
                    double exact = 255 - blurred_at(&in, cases[i].across, cases[i].down, y, x, c);
                    assert_true(fabs(level_at(&out, y, x, c) - exact) < 0.501);
                }
    }
}

static void run_table_operations(emlio_canvas *canvas, void (*between)(emlio_canvas *))
{
    emlio_adjust_brightness(canvas, 0.8);
    between(canvas);
    emlio_solarize(canvas, 150);
    between(canvas);
    emlio_equalize(canvas);
    between(canvas);
    emlio_posterize(canvas, 5);
    between(canvas);
}

static void keep_table(emlio_canvas *canvas)
{
    assert_true(canvas->has_table);
}

static void joined_tables_are_written_as_if_applied_in_turn(void **state)
{
    (void)state;
    const int32_t height = 67, width = 45;
    const double mean[] = {0.4, 0.5, 0.6}, std[] = {0.2, 0.3, 0.4};
    for (int kind = 0; kind < 4; kind++) {
        int channels = kind % 2 ? 3 : 1;
        emlio_output_format format;
        emlio_output_format_init(&format, EMLIO_FLOAT32, channels, kind / 2, mean, std);
        emlio_canvas joined = noise(height, width, channels),
                     apart = noise(height, width, channels);
        run_table_operations(&joined, keep_table);
        run_table_operations(&apart, emlio_canvas_apply_table);
        float *out = emlio_arena_take(&arena, (size_t)height * width * 3, sizeof *out);
        emlio_canvas_write(&joined, &format, out);
        for (int32_t i = 0; i < height * width; i++)
            for (int c = 0; c < channels; c++) {
                double level = level_at(&apart, i / width, i % width, c);
                float element = out[format.planar ? c * height * width + i : i * channels + c];
                assert_true(fabs(element - (level / 255 - mean[c]) / std[c]) < 1e-5);
            }
    }
}

static void rows_are_collected_inside_black_padding(void **state)
{
    (void)state;
    for (int flipped = 0; flipped < 2; flipped++) {
        emlio_view view = {.height = 6,
                           .width = 20,
                           .flipped = flipped,
                           .rows = {.padding = 1, .count = 3},
                           .columns = {.padding = 2, .count = 15}};
        emlio_canvas in = noise(3, 15, 3), canvas = noise(view.height, view.width, 3);
        emlio_stage *stage = emlio_canvas_stage(&canvas, &view);
        stage->take(stage, emlio_rows_part(in.rows, 0, 0, 1));
        stage->take(stage, emlio_rows_part(in.rows, 1, 0, 2));
        int32_t left = flipped ? 3 : 2;
        for (int32_t y = 0; y < view.height; y++)
            for (int32_t x = 0; x < view.width; x++) {
                bool inside = y >= 1 && y < 1 + in.height && x >= left && x < left + in.width;
                assert_int_equal(level_at(&canvas, y, x, 1),
                                 inside ? level_at(&in, y - 1, x - left, 1) : 0);
            }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blur_is_the_exact_sum_rounded),
        cmocka_unit_test(joined_tables_are_written_as_if_applied_in_turn),
        cmocka_unit_test(rows_are_collected_inside_black_padding),
    };
    return cmocka_run_group_tests(tests, NULL, free_arena);
}
