/* Whole warps, since each reaches the kernels in its own way. */
#include "augment/warp.h"

#include "support/kernels.h"

typedef emlio_warp warp_maker(int32_t height, int32_t width);

static double real_choice(double typical, int32_t bound)
{
    return kernel_is_timed() ? typical : kernel_random(-1000 * bound, 1000 * bound) / 1000.0;
}

static emlio_warp rotation(int32_t height, int32_t width)
{
    return emlio_warp_rotate(height, width, real_choice(9, 180), NULL, kernel_choice(0, 0, 1));
}

static emlio_warp any_matrix(int32_t height, int32_t width)
{
    double m[6] = {0.8, 0.3, -9, -0.2, 1.1, 7};
    for (int i = 0; i < 6; i++)
        m[i] = real_choice(m[i], i % 3 == 2 ? 20 : 2);
    return emlio_warp_matrix(height, width, m);
}

static emlio_warp shear_x(int32_t height, int32_t width)
{
    return emlio_warp_matrix(height, width, (double[]){1, real_choice(0.09, 1), 0, 0, 1, 0});
}

static emlio_warp shear_y(int32_t height, int32_t width)
{
    return emlio_warp_matrix(height, width, (double[]){1, 0, 0, real_choice(0.09, 1), 1, 0});
}

static emlio_warp shift_y(int32_t height, int32_t width)
{
    return emlio_warp_matrix(height, width, (double[]){1, 0, 0, 0, 1, real_choice(30.3, 9)});
}

static void check(warp_maker *make, emlio_interpolation interpolation)
{
    int32_t height = kernel_size(224, 40), width = kernel_size(224, 100);
    emlio_canvas input, canvas;
    assert_true(emlio_canvas_init(&input, kernel_arena(), height, width, 3));
    emlio_rows noise = kernel_rows(height, width);
    for (int32_t y = 0; y < height; y++)
        memcpy(emlio_rows_at(input.rows, y), emlio_rows_at(noise, y),
               (size_t)width * sizeof(emlio_pixel));
    emlio_warp warp = make(height, width);
    warp.interpolation = interpolation;
    warp.fill = (emlio_pixel){{1, 2, 3, 4}};
    emlio_arena scratch = {0};
    input.arena = &scratch;
    canvas = input;
    KERNEL_RUN(height * width, emlio_arena_reset(&scratch); canvas = input;
               assert_true(emlio_warp_canvas(&warp, &canvas)));
    kernel_compare_rows(canvas.rows, canvas.width, 4);
    emlio_arena_free(&scratch);
}

#define CHECK_EACH_FILTER(maker)                                                                   \
    KERNEL_CHECK(maker##_nearest)                                                                  \
    {                                                                                              \
        check(maker, EMLIO_NEAREST);                                                               \
    }                                                                                              \
    KERNEL_CHECK(maker##_bilinear)                                                                 \
    {                                                                                              \
        check(maker, EMLIO_BILINEAR);                                                              \
    }                                                                                              \
    KERNEL_CHECK(maker##_bicubic)                                                                  \
    {                                                                                              \
        check(maker, EMLIO_BICUBIC);                                                               \
    }

CHECK_EACH_FILTER(rotation)
CHECK_EACH_FILTER(any_matrix)
CHECK_EACH_FILTER(shear_x)
CHECK_EACH_FILTER(shear_y)
CHECK_EACH_FILTER(shift_y)
