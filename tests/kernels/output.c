#include "support/kernels.h"

#include "image/kernels.h"

/* The scales reach float16's subnormals and infinities. */
static void random_format(emlio_output_format *format, emlio_dtype dtype)
{
    static const double scales[] = {1, 1, 1e-5, 1e5};
    double mean[3], std[3], scale = scales[kernel_choice(0, 0, EMLIO_COUNT(scales) - 1)];
    for (int c = 0; c < 3; c++) {
        mean[c] = kernel_random(0, 1000) / 1000.0;
        std[c] = kernel_random(1, 1000) / 1000.0 * scale;
    }
    int channels = kernel_choice(1, 0, 2) ? 3 : 1;
    emlio_output_format_init(format, dtype, channels, kernel_choice(1, 0, 1), mean, std);
}

/* With gaps between the rows and between the planes, which must stay as they are. */
static void write_rows(emlio_dtype dtype)
{
    emlio_output_format format;
    random_format(&format, dtype);
    int32_t width = kernel_size(224, 300), count = kernel_size(2, 3);
    emlio_rows in = {kernel_input((size_t)count * (size_t)width * sizeof(emlio_pixel), 1),
                     (size_t)width, count};
    emlio_output_place place = {.row_size = (size_t)width * emlio_output_pixel_step(&format) +
                                            (size_t)kernel_choice(0, 0, 9)};
    place.plane_size = (size_t)count * place.row_size + (size_t)kernel_choice(0, 0, 9);
    place.first = kernel_output(3 * place.plane_size, 1);
    emlio_kernels kernels = emlio_kernels_choose();
    KERNEL_RUN(count * width, kernels.write_rows(&format, in, width, place));
}

KERNEL_CHECK(write_uint8)
{
    write_rows(EMLIO_UINT8);
}

KERNEL_CHECK(write_float16)
{
    write_rows(EMLIO_FLOAT16);
}

KERNEL_CHECK(write_bfloat16)
{
    write_rows(EMLIO_BFLOAT16);
}

KERNEL_CHECK(write_float32)
{
    write_rows(EMLIO_FLOAT32);
}

KERNEL_CHECK(look_up)
{
    int32_t width = kernel_size(224, 300);
    const emlio_level_table *table = kernel_input(sizeof *table, 1);
    emlio_rows rows = kernel_rows(1, width);
    emlio_kernels kernels = emlio_kernels_choose();
    KERNEL_RUN(width, kernels.look_up(table, rows.pixels, (size_t)width));
    kernel_compare_rows(rows, width, 3);
}

/* Half of the arrays are whole, aligned cache lines, and so are streamed. */
static void write_image(bool typical_table)
{
    static const emlio_dtype dtypes[] = {EMLIO_FLOAT32, EMLIO_FLOAT16, EMLIO_BFLOAT16, EMLIO_UINT8,
                                         EMLIO_FLOAT64};
    emlio_output_format format;
    random_format(&format, dtypes[kernel_choice(0, 0, EMLIO_COUNT(dtypes) - 1)]);
    bool aligned = kernel_choice(1, 0, 1);
    int32_t width = aligned ? 32 * kernel_size(7, 4) : kernel_size(224, 100);
    emlio_rows rows = kernel_rows(kernel_size(224, 20), width);
    const emlio_level_table *table =
        kernel_choice(typical_table, 0, 1) ? kernel_input(sizeof *table, 1) : NULL;
    size_t pixels = (size_t)rows.count * (size_t)width;
    void *out =
        kernel_output(pixels * (size_t)format.channels * format.element_size, aligned ? 64 : 1);
    KERNEL_RUN(pixels, emlio_output_write(&format, rows, width, table, out));
}

KERNEL_CHECK(image)
{
    write_image(false);
}

KERNEL_CHECK(image_with_table)
{
    write_image(true);
}
