#include "support/images.h"

static void options_that_cannot_apply_are_refused(void **state)
{
    (void)state;
    static const struct {
        const char *options[4], *message;
    } cases[] = {
        {{"crop=random"}, "needs a size"},
        {{"size=8", "scale=0.5,1"}, "scale applies only"},
        {{"size=8", "crop=none", "ratio=1,1"}, "ratio applies only"},
        {{"size=8", "crop=random", "resize=9"}, "resize cannot apply"},
        {{"size=8", "crop=none", "resize=9"}, "resize cannot apply"},
        {{"size=8", "max_size=20"}, "max_size applies only"},
        {{"resize=8,9", "max_size=20"}, "max_size applies only"},
        {{"resize=8", "max_size=8"}, "greater than resize"},
        {{"interpolation=bicubic"}, "interpolation applies only"},
        {{"interpolation=lanczos"}, "must be one of"},
        {{"mean=0.5", "dtype=uint8"}, "float dtype"},
        {{"std=0.5", "dtype=uint8"}, "float dtype"},
        {{"mean=0.5,0.5"}, "1 or 3 numbers"},
        {{"std=1,1,1", "mode=L"}, "1 number"},
        {{"std=1,0,1"}, "std must be above 0"},
        {{"std=1e-60"}, "overflow"},
        {{"size=0"}, "whole pixels"},
        {{"size=8,2.5"}, "whole pixels"},
        {{"resize=1e12"}, "whole pixels"},
        {{"size=20000"}, "$EMLIO_MAX_PIXELS"},
        {{"size=8", "crop=random", "scale=1,0.5"}, "lower first"},
        {{"size=8", "crop=random", "ratio=0,1"}, "above 0"},
        {{"colour=red"}, "unknown option"},
    };
    for (size_t i = 0; i < EMLIO_COUNT(cases); i++) {
        emlio_image_spec spec;
        emlio_error err;
        assert_int_equal(emlio_image_spec_parse(cases[i].options, &spec, &err), EMLIO_EINVAL);
        if (!strstr(err.message, cases[i].message))
            fail_msg("'%s' lacks '%s'", err.message, cases[i].message);
    }
}

static void options_set_the_dtype_and_shape(void **state)
{
    (void)state;
    static const struct {
        const char *options[4];
        emlio_dtype dtype;
        int64_t shape[3]; /* zeros if it varies */
    } cases[] = {
        {{NULL}, EMLIO_UINT8, {0}},
        {{"resize=8", "std=2"}, EMLIO_FLOAT32, {0}},
        {{"size=8", "mean=0.5", "dtype=float16"}, EMLIO_FLOAT16, {3, 8, 8}},
        {{"size=8,9", "layout=HWC", "mode=L"}, EMLIO_UINT8, {8, 9, 1}},
    };
    for (size_t i = 0; i < EMLIO_COUNT(cases); i++) {
        emlio_image_spec *spec = new_spec(cases[i].options);
        int64_t shape[3];
        assert_int_equal(spec->format.dtype, cases[i].dtype);
        assert_int_equal(spec->geometry.height > 0, cases[i].shape[0] != 0);
        emlio_output_shape(&spec->format, spec->geometry.height, spec->geometry.width, shape);
        if (cases[i].shape[0])
            assert_memory_equal(shape, cases[i].shape, sizeof shape);
        free(spec);
    }
}

static void expect_view(const char *const *options, int32_t height, int32_t width,
                        const float crop[4], emlio_box region)
{
    emlio_image_spec *spec = new_spec(options);
    emlio_view view;
    assert_int_equal(emlio_view_draw(&spec->geometry, 0, height, width, &view, NULL), EMLIO_OK);
    assert_memory_equal(view.crop, crop, sizeof view.crop);
    emlio_box found = emlio_view_region(&view);
    assert_memory_equal(&found, &region, sizeof region);
    free(spec);
}

static void a_centre_crop_rounds_half_to_even(void **state)
{
    (void)state;
    expect_view(OPTIONS("size=10"), 10, 127, (float[]){0, 58, 10, 10}, (emlio_box){0, 58, 10, 10});
    expect_view(OPTIONS("size=10"), 129, 10, (float[]){60, 0, 10, 10}, (emlio_box){60, 0, 10, 10});
}

static void a_centre_crop_reads_the_margin_of_its_filter(void **state)
{
    (void)state;
    const float crop[] = {20, 60, 40, 40};
    expect_view(OPTIONS("size=10", "resize=20"), 80, 160, crop, (emlio_box){18, 58, 44, 44});
    expect_view(OPTIONS("size=10", "resize=20", "interpolation=bicubic"), 80, 160, crop,
                (emlio_box){14, 54, 52, 52});
}

static void padding_lies_outside_the_source(void **state)
{
    (void)state;
    expect_view(OPTIONS("size=9", "resize=4"), 8, 8, (float[]){-4, -4, 18, 18},
                (emlio_box){0, 0, 8, 8});
}

static void expect_no_view(const char *const *options, int32_t height, int32_t width)
{
    emlio_image_spec *spec = new_spec(options);
    emlio_view view;
    assert_int_equal(emlio_view_draw(&spec->geometry, 0, height, width, &view, NULL), EMLIO_EDATA);
    free(spec);
}

static void empty_and_absurd_outputs_are_refused(void **state)
{
    (void)state;
    expect_no_view(OPTIONS("size=8"), 0, 5);
    expect_no_view(OPTIONS("size=8"), INT32_MAX, INT32_MAX);
    expect_no_view(OPTIONS("resize=8", "max_size=9"), 1, 100);
    expect_no_view(OPTIONS("resize=800"), 1, 60000);
    expect_no_view(OPTIONS("size=10000"), 1, 1000000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_that_cannot_apply_are_refused),
        cmocka_unit_test(options_set_the_dtype_and_shape),
        cmocka_unit_test(a_centre_crop_rounds_half_to_even),
        cmocka_unit_test(a_centre_crop_reads_the_margin_of_its_filter),
        cmocka_unit_test(padding_lies_outside_the_source),
        cmocka_unit_test(empty_and_absurd_outputs_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
