#include "support/images.h"

#include <math.h>
#include <png.h>

enum {
    FILL = -7
};

typedef struct png_recipe {
    int type, depth, interlace;
    uint8_t orientation;
} png_recipe;

static void append_png(png_structp png, png_bytep data, size_t size)
{
    emlio_bytes_add(png_get_io_ptr(png), data, size);
}

/* Each level goes to all the channels of its pixel. At 16 bits it is the high byte, over a 1. */
static emlio_bytes make_png(const uint8_t *levels, int height, int width, png_recipe recipe)
{
    uint8_t exif[] = "MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\0\0\0";
    png_color palette[256] = {{1, 2, 3}};
    exif[19] = recipe.orientation;
    emlio_bytes file = {0};
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    png_set_write_fn(png, &file, append_png, NULL);
    png_set_IHDR(png, info, (uint32_t)width, (uint32_t)height, recipe.depth, recipe.type,
                 recipe.interlace, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    if (recipe.type == PNG_COLOR_TYPE_PALETTE) {
        png_set_PLTE(png, info, palette, 1 << recipe.depth);
        png_set_tRNS(png, info, (png_const_bytep) "\0", 1, NULL);
    }
    png_write_info(png, info);
    png_write_chunk(png, (png_const_bytep) "eXIf", exif, sizeof exif - 1);
    int size = recipe.depth > 8 ? 2 : 1, step = size * png_get_channels(png, info);
    uint8_t *row = must_allocate((size_t)width * (size_t)step);
    png_set_packing(png);
    for (int pass = png_set_interlace_handling(png); pass > 0; pass--) {
        for (int y = 0; y < height; y++) {
            for (int i = 0; i < width * step; i++)
                row[i] = i % size ? 1 : levels[y * width + i / step];
            png_write_row(png, row);
        }
    }
    png_write_end(png, NULL);
    png_destroy_write_struct(&png, &info);
    free(row);
    return file;
}

static int64_t value_of(png_recipe recipe, int level)
{
    if (recipe.depth == 16)
        return level * 256 + 1;
    bool stretched = recipe.type == PNG_COLOR_TYPE_GRAY && recipe.depth > 1;
    return stretched ? level * 255 / ((1 << recipe.depth) - 1) : level;
}

/* The image holds the mask's levels plus one, so that its black is padding. */
static void expect_mask(emlio_renderer *renderer, const emlio_image_spec *spec, png_recipe recipe,
                        uint64_t seed)
{
    int height = 1 + random_below(&seed, 40), width = 1 + random_below(&seed, 40);
    size_t count = (size_t)height * (size_t)width;
    uint8_t *levels = must_allocate(count);
    for (size_t i = 0; i < count; i++)
        levels[i] = (uint8_t)random_below(&seed, EMLIO_MIN((size_t)1 << recipe.depth, 255));
    recipe.interlace = random_below(&seed, 2);
    recipe.orientation = (uint8_t)random_below(&seed, 9);
    emlio_bytes mask = make_png(levels, height, width, recipe);
    for (size_t i = 0; i < count; i++)
        levels[i]++;
    png_recipe grey = {PNG_COLOR_TYPE_GRAY, 8, .orientation = (uint8_t)random_below(&seed, 9)};
    emlio_bytes image = make_png(levels, height, width, grey);

    rendering r = render(renderer, emlio_bytes_span(&image), spec, seed);
    assert_int_equal(r.status, EMLIO_OK);
    int64_t *out = must_allocate(r.size * sizeof *out);
    emlio_mask numbers = {emlio_bytes_span(&mask), r.orientation, .fill = FILL};
    assert_int_equal(emlio_mask_render(renderer, &numbers, &r.view, out, NULL), EMLIO_OK);
    for (size_t i = 0; i < r.size; i++)
        assert_int_equal(out[i], r.pixels[i] ? value_of(recipe, r.pixels[i] - 1) : FILL);
    free(out);
    free(r.pixels);
    free(levels);
    emlio_bytes_free(&image);
    emlio_bytes_free(&mask);
}

static void a_mask_keeps_its_values_in_the_geometry_of_its_image(void **state)
{
    static const png_recipe recipes[] = {
        {.type = PNG_COLOR_TYPE_GRAY, 1},       {.type = PNG_COLOR_TYPE_GRAY, 2},
        {.type = PNG_COLOR_TYPE_GRAY, 4},       {.type = PNG_COLOR_TYPE_GRAY, 8},
        {.type = PNG_COLOR_TYPE_GRAY, 16},      {.type = PNG_COLOR_TYPE_PALETTE, 1},
        {.type = PNG_COLOR_TYPE_PALETTE, 4},    {.type = PNG_COLOR_TYPE_PALETTE, 8},
        {.type = PNG_COLOR_TYPE_GRAY_ALPHA, 8}, {.type = PNG_COLOR_TYPE_GRAY_ALPHA, 16},
        {.type = PNG_COLOR_TYPE_RGB, 8},        {.type = PNG_COLOR_TYPE_RGB_ALPHA, 8},
    };
#define SPEC(...) new_spec(OPTIONS("mode=L", "interpolation=nearest", "flip=true", __VA_ARGS__))
    emlio_image_spec *specs[] = {
        SPEC("size=19", "crop=random", "exif=true"),
        SPEC("size=23,10", "resize=15", "exif=true", "layout=HWC"),
        SPEC("size=7,50", "crop=none"),
        SPEC("resize=11"),
    };
    for (size_t i = 0; i < EMLIO_COUNT(specs); i++) {
        for (uint64_t round = 0; round < 20 * EMLIO_COUNT(recipes); round++)
            expect_mask(*state, specs[i], recipes[round % EMLIO_COUNT(recipes)], round);
        free(specs[i]);
    }
}

static void expect_refusal(emlio_renderer *renderer, emlio_bytes mask, const char *message)
{
    emlio_image_spec *spec = new_spec(OPTIONS("size=1", "resize=5"));
    emlio_view view;
    emlio_error err;
    int64_t out;
    assert_int_equal(emlio_view_draw(&spec->geometry, 0, 5, 6, &view, NULL), EMLIO_OK);
    assert_int_equal(emlio_mask_render(renderer, &(emlio_mask){.file = emlio_bytes_span(&mask)},
                                       &view, &out, &err),
                     EMLIO_EDATA);
    if (!strstr(err.message, message))
        fail_msg("'%s' lacks '%s'", err.message, message);
    free(spec);
    emlio_bytes_free(&mask);
}

static void a_mask_of_colours_or_of_another_size_is_refused(void **state)
{
    const uint8_t levels[30] = {0};
    uint64_t seed = 0;
    expect_refusal(*state, make_png(levels, 6, 5, (png_recipe){.depth = 8}),
                   "the mask is 5x6, but its image is 6x5");
    expect_refusal(*state, make_png(levels, 5, 6, (png_recipe){.type = PNG_COLOR_TYPE_RGB, 16}),
                   "colours of over 8 bits");
    expect_refusal(*state, make_jpeg(&seed, 5, 6, (jpeg_recipe){0}), "lossy compression");
}

static void a_box_goes_where_its_pixels_go(void **state)
{
    enum {
        HEIGHT = 30,
        WIDTH = 41,
        SIDE = 64
    };
    emlio_image_spec *specs[] = {SPEC("size=64", "crop=random"), SPEC("size=64", "resize=55")};
    for (uint64_t round = 0; round < 200; round++) {
        uint64_t seed = round;
        uint8_t levels[HEIGHT][WIDTH] = {0};
        int left = random_below(&seed, WIDTH - 6), top = random_below(&seed, HEIGHT - 5);
        for (int y = top; y < top + 5; y++)
            memset(&levels[y][left], 1, 6);
        emlio_bytes image = make_png(*levels, HEIGHT, WIDTH, (png_recipe){.depth = 8});
        rendering r = render(*state, emlio_bytes_span(&image), specs[round % 2], seed);
        double box[4] = {left, top, left + 6, top + 5};
        bool shown = emlio_view_map_box(&r.view, box);
        assert_true(box[0] >= 0 && box[1] >= 0 && box[2] <= SIDE && box[3] <= SIDE);
        for (int y = 0; y < SIDE; y++) {
            for (int x = 0; x < SIDE; x++) {
                double inside = fmin(fmin(x + 0.5 - box[0], box[2] - x - 0.5),
                                     fmin(y + 0.5 - box[1], box[3] - y - 0.5));
                if (fabs(inside) > 1e-6)
                    assert_int_equal(r.pixels[y * SIDE + x], shown && inside > 0);
            }
        }
        free(r.pixels);
        emlio_bytes_free(&image);
    }
    for (size_t i = 0; i < EMLIO_COUNT(specs); i++)
        free(specs[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mask_keeps_its_values_in_the_geometry_of_its_image),
        cmocka_unit_test(a_mask_of_colours_or_of_another_size_is_refused),
        cmocka_unit_test(a_box_goes_where_its_pixels_go),
    };
    return cmocka_run_group_tests(tests, make_renderer, free_renderer);
}
