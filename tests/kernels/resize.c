#include "support/kernels.h"

#include "image/kernels.h"
#include "image/resize.h"

/* Any window of any scale, from large enlargements to hundreds of taps. */
static emlio_axis random_axis(int32_t typical_length, int32_t typical_scaled, int32_t max)
{
    emlio_axis axis = {.length = kernel_size(typical_length, 4 * max),
                       .scaled = kernel_size(typical_scaled, max)};
    axis.first = kernel_choice(0, 0, 1) * kernel_random(0, axis.scaled - 1);
    axis.count = kernel_choice(axis.scaled, 1, axis.scaled - axis.first);
    return axis;
}

static emlio_axis changing_axis(void)
{
    emlio_axis axis = random_axis(300, 224, 256);
    axis.length += axis.scaled == axis.length;
    return axis;
}

static emlio_interpolation random_curve(emlio_interpolation typical)
{
    return (emlio_interpolation)kernel_choice((int32_t)typical, EMLIO_BILINEAR, EMLIO_BICUBIC);
}

static emlio_filter random_filter(emlio_interpolation typical)
{
    emlio_axis axis = changing_axis();
    emlio_interpolation interpolation = random_curve(typical);
    emlio_filter filter;
    assert_true(
        emlio_filter_new(kernel_arena(), &axis, interpolation, kernel_random(0, 1), &filter));
    return filter;
}

static emlio_pixel *random_row(int32_t width)
{
    return kernel_input((size_t)width * sizeof(emlio_pixel), 1);
}

KERNEL_CHECK(new_filter)
{
    emlio_axis axis = changing_axis();
    emlio_interpolation interpolation = random_curve(EMLIO_BICUBIC);
    bool reversed = kernel_random(0, 1);
    emlio_kernels kernels = emlio_kernels_choose();
    emlio_filter filter = {0};
    KERNEL_RUN(axis.count, {
        emlio_arena_reset(kernel_arena());
        assert_true(emlio_filter_new(kernel_arena(), &axis, interpolation, reversed, &filter));
        assert_true(kernels.pack_filter(kernel_arena(), &filter));
    });
    size_t outputs = (size_t)filter.outputs;
    kernel_compare(filter.starts, outputs * sizeof *filter.starts);
    kernel_compare(filter.weights, outputs * (size_t)filter.taps / 2 * sizeof *filter.weights);
}

static void filter_rows(emlio_interpolation typical)
{
    emlio_kernels kernels = emlio_kernels_choose();
    emlio_filter filter = random_filter(typical);
    assert_true(kernels.pack_filter(kernel_arena(), &filter));
    const emlio_pixel *upper = random_row(filter.inputs), *lower = random_row(filter.inputs);
    emlio_rows rows = kernel_rows(2, filter.outputs);
    const emlio_pixel *in[2] = {upper, lower};
    emlio_pixel *out[2] = {emlio_rows_at(rows, 0), emlio_rows_at(rows, 1)};
    KERNEL_RUN(2 * filter.outputs, kernels.filter_rows(&filter, in, out));
    kernel_compare_rows(rows, filter.outputs, 3);
}

KERNEL_CHECK(filter_rows_bilinear)
{
    filter_rows(EMLIO_BILINEAR);
}

KERNEL_CHECK(filter_rows_bicubic)
{
    filter_rows(EMLIO_BICUBIC);
}

static void blend_rows(emlio_interpolation typical)
{
    emlio_kernels kernels = emlio_kernels_choose();
    emlio_filter filter = random_filter(typical);
    const emlio_weight_pair *weights =
        emlio_filter_weights(&filter, kernel_random(0, filter.outputs - 1));
    int32_t width = kernel_size(224, 70);
    emlio_pixel **in = emlio_arena_take(kernel_arena(), (size_t)filter.taps, sizeof(emlio_pixel *));
    assert_non_null(in);
    for (int32_t tap = 0; tap < filter.taps; tap++)
        in[tap] = random_row(width);
    emlio_rows out = kernel_rows(1, width);
    KERNEL_RUN(width, kernels.blend_rows(weights, filter.taps, in, width, out.pixels));
    kernel_compare_rows(out, width, 3);
}

KERNEL_CHECK(blend_rows_bilinear)
{
    blend_rows(EMLIO_BILINEAR);
}

KERNEL_CHECK(blend_rows_bicubic)
{
    blend_rows(EMLIO_BICUBIC);
}

/* A whole image, given in strips, from making the filters to the bytes of an array. */
static void resize_image(int32_t typical_length, int32_t typical_side, emlio_interpolation typical)
{
    emlio_view view = {.interpolation = (emlio_interpolation)kernel_choice(
                           (int32_t)typical, EMLIO_BILINEAR, EMLIO_NEAREST)};
    view.rows = random_axis(typical_length, typical_side, 24);
    view.columns = random_axis(typical_length, typical_side, 64);
    view.flipped = kernel_random(0, 1);
    view.height = view.rows.count;
    view.width = view.columns.count;
    int32_t height = emlio_filter_reach(&view.rows, view.interpolation).length;
    emlio_rows strip = kernel_rows(kernel_size(16, 16),
                                   emlio_filter_reach(&view.columns, view.interpolation).length);
    const double ones[3] = {1, 1, 1};
    emlio_output_format format;
    emlio_output_format_init(&format, EMLIO_UINT8, 3, true, ones, ones);
    void *out = kernel_output(3 * (size_t)view.height * (size_t)view.width, 1);
    emlio_arena arena = {0};
    KERNEL_RUN(view.height * view.width, {
        emlio_arena_reset(&arena);
        emlio_stage *stage =
            emlio_resize_stage(&arena, &view, emlio_output_stage(&arena, &format, &view, out));
        assert_non_null(stage);
        for (int32_t left = height; left > 0; left -= strip.count)
            stage->take(stage, emlio_rows_part(strip, 0, 0, EMLIO_MIN(left, strip.count)));
    });
    emlio_arena_free(&arena);
}

KERNEL_CHECK(bilinear_300_to_224)
{
    resize_image(300, 224, EMLIO_BILINEAR);
}

KERNEL_CHECK(bicubic_300_to_224)
{
    resize_image(300, 224, EMLIO_BICUBIC);
}

KERNEL_CHECK(bicubic_180_to_96)
{
    resize_image(180, 96, EMLIO_BICUBIC);
}
