/* Each operation on a whole canvas, which takes it through its kernels at every size. */
#include "augment/colour.h"
#include "augment/blur.h"
#include "support/kernels.h"

static emlio_canvas noisy_canvas(void)
{
    int32_t height = kernel_size(224, 20), width = kernel_size(224, 100);
    emlio_canvas canvas;
    assert_true(emlio_canvas_init(&canvas, kernel_arena(), height, width, 3));
    emlio_rows noise = kernel_rows(height, width);
    for (int32_t y = 0; y < height; y++)
        memcpy(emlio_rows_at(canvas.rows, y), emlio_rows_at(noise, y),
               noise.stride * sizeof(emlio_pixel));
    return canvas;
}

static void compare(emlio_canvas *canvas)
{
    emlio_canvas_apply_table(canvas);
    kernel_compare_rows(canvas->rows, canvas->width, 3);
}

static double random_factor(void)
{
    return kernel_choice(1, 0, 9) ? kernel_choice(1270, 0, 2000) / 1000.0 : kernel_random(0, 1000);
}

KERNEL_CHECK(autocontrast)
{
    emlio_canvas canvas = noisy_canvas();
    KERNEL_RUN(canvas.height * canvas.width, canvas.has_table = false; emlio_autocontrast(&canvas));
    kernel_compare(&canvas.table, sizeof canvas.table);
}

KERNEL_CHECK(contrast)
{
    emlio_canvas canvas = noisy_canvas();
    KERNEL_RUN(canvas.height * canvas.width, canvas.has_table = false;
               emlio_adjust_contrast(&canvas, 0));
    kernel_compare(&canvas.table, sizeof canvas.table);
}

KERNEL_CHECK(greyscale)
{
    emlio_canvas canvas = noisy_canvas();
    KERNEL_RUN(canvas.height * canvas.width, emlio_greyscale(&canvas));
    compare(&canvas);
}

KERNEL_CHECK(saturation)
{
    emlio_canvas canvas = noisy_canvas();
    double factor = random_factor();
    KERNEL_RUN(canvas.height * canvas.width, emlio_adjust_saturation(&canvas, factor));
    compare(&canvas);
}

KERNEL_CHECK(hue)
{
    emlio_canvas canvas = noisy_canvas();
    double turns = kernel_choice(100, -500, 500) / 1000.0;
    KERNEL_RUN(canvas.height * canvas.width, emlio_adjust_hue(&canvas, turns));
    compare(&canvas);
}

KERNEL_CHECK(sharpness)
{
    emlio_canvas canvas = noisy_canvas();
    double factor = random_factor();
    KERNEL_RUN(canvas.height * canvas.width, emlio_adjust_sharpness(&canvas, factor));
    compare(&canvas);
}

static emlio_gaussian random_gaussian(int32_t side)
{
    int32_t radius = kernel_choice(4, 0, EMLIO_MIN(side - 1, 20));
    return (emlio_gaussian){.taps = 2 * radius + 1, .sigma = kernel_choice(20, 1, 50) / 10.0};
}

KERNEL_CHECK(blur)
{
    emlio_canvas canvas = noisy_canvas();
    emlio_gaussian across = random_gaussian(canvas.width), down = random_gaussian(canvas.height);
    emlio_arena lines = {0};
    canvas.arena = &lines;
    KERNEL_RUN(canvas.height * canvas.width, emlio_arena_reset(&lines);
               assert_true(emlio_gaussian_blur(&canvas, across, down)));
    emlio_arena_free(&lines);
    compare(&canvas);
}
