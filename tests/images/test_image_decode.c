#include "support/images.h"

#include <png.h>
#include <webp/encode.h>

enum {
    HEIGHT = 45,
    WIDTH = 53,
    MARKER_DHT = 0xc4,
    MARKER_SOS = 0xda
};

static const jpeg_recipe RECIPES[] = {
    {.across = 1, .down = 1},
    {.across = 2, .down = 1},
    {.across = 1, .down = 2},
    {.across = 2, .down = 2, .optimised = true},
    {.across = 3, .down = 1},
    {.across = 4, .down = 1},
    {.across = 1, .down = 4},
    {.across = 4, .down = 2},
    {.across = 2, .down = 4},
    {.across = 2, .down = 2, .restart_interval = 2},
    {.across = 2, .down = 2, .progressive = true},
    {.across = 2, .down = 1, .scan_each_component = true},
    {.across = 2, .down = 2, .arithmetic = true},
    {.space = JCS_GRAYSCALE},
    {.space = JCS_GRAYSCALE, .across = 2, .down = 2},
    {.space = JCS_GRAYSCALE, .across = 2, .down = 2, .progressive = true},
    {.space = JCS_RGB},
    {.space = JCS_CMYK},
    {.space = JCS_YCCK, .across = 2, .down = 2},
};

/* The JPEGs of RECIPES, then two PNGs and two WebPs. */
#define KINDS (EMLIO_COUNT(RECIPES) + 4)

static void append_png(png_structp png, png_bytep data, size_t size)
{
    emlio_bytes_add(png_get_io_ptr(png), data, size);
}

static emlio_bytes make_png(const uint8_t *rgb, int height, int width, int interlace)
{
    /* Orientation 6, a quarter turn. */
    uint8_t exif[] = "MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0";
    emlio_bytes file = {0};
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    png_set_write_fn(png, &file, append_png, NULL);
    png_set_IHDR(png, info, (uint32_t)width, (uint32_t)height, 8, PNG_COLOR_TYPE_RGB, interlace,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, info);
    png_write_chunk(png, (png_const_bytep) "eXIf", exif, sizeof exif - 1);
    for (int pass = png_set_interlace_handling(png); pass > 0; pass--)
        for (int y = 0; y < height; y++)
            png_write_row(png, rgb + y * width * 3);
    png_write_end(png, NULL);
    png_destroy_write_struct(&png, &info);
    return file;
}

static emlio_bytes make_webp(const uint8_t *rgb, int height, int width, bool lossless)
{
    emlio_bytes file = {0};
    uint8_t *data;
    size_t size = lossless ? WebPEncodeLosslessRGB(rgb, width, height, 3 * width, &data)
                           : WebPEncodeRGB(rgb, width, height, 3 * width, 75, &data);
    emlio_bytes_add(&file, data, size);
    WebPFree(data);
    return file;
}

static emlio_bytes make_file(uint64_t *seed, size_t kind, int height, int width)
{
    if (kind < EMLIO_COUNT(RECIPES))
        return make_jpeg(seed, height, width, RECIPES[kind]);
    int other = (int)(kind - EMLIO_COUNT(RECIPES));
    uint8_t *rgb = new_noise(seed, (size_t)height * (size_t)width * 3);
    emlio_bytes file =
        other < 2 ? make_png(rgb, height, width, other) : make_webp(rgb, height, width, other == 2);
    free(rgb);
    return file;
}

static size_t find_marker(emlio_bytes file, size_t from, uint8_t marker)
{
    const uint8_t *found = memmem(file.data + from, file.size - from, (uint8_t[]){0xff, marker}, 2);
    return found ? (size_t)(found - file.data) : file.size;
}

/* Puts `count` copies of `byte` in place of `removed` bytes. */
static void splice(emlio_bytes *file, size_t at, size_t removed, uint8_t byte, size_t count)
{
    emlio_bytes edited = {0};
    emlio_bytes_add(&edited, file->data, at);
    memset(emlio_bytes_extend(&edited, count), byte, count);
    emlio_bytes_add(&edited, file->data + at + removed, file->size - at - removed);
    emlio_bytes_free(file);
    *file = edited;
}

static rendering render_whole(emlio_renderer *renderer, emlio_bytes file)
{
    emlio_image_spec *spec = new_spec(OPTIONS("layout=HWC"));
    rendering whole = render(renderer, emlio_bytes_span(&file), spec, 0);
    free(spec);
    if (whole.status != EMLIO_OK)
        fail_msg("%s", whole.err.message);
    return whole;
}

/* Renders a box at its own size into `out`, which no spec can ask for. */
static emlio_status render_box(emlio_renderer *renderer, emlio_span file, emlio_box box,
                               uint8_t *out, emlio_error *err)
{
    emlio_view view = {
        .height = box.height,
        .width = box.width,
        .rows = {box.top, box.height, box.height, .count = box.height},
        .columns = {box.left, box.width, box.width, .count = box.width},
    };
    emlio_image_spec *spec = new_spec(OPTIONS("layout=HWC"));
    emlio_status rc = emlio_renderer_open(renderer, file, false, err);
    view.source_height = renderer->part.height;
    view.source_width = renderer->part.width;
    if (rc == EMLIO_OK)
        rc = emlio_renderer_render(renderer, &spec->format, &view, out, err);
    free(spec);
    return rc;
}

static void expect_regions_of(emlio_renderer *renderer, emlio_bytes file, const rendering *whole,
                              uint64_t *seed)
{
    int32_t height = whole->view.source_height, width = whole->view.source_width;
    for (int round = 0; round < 60; round++) {
        emlio_box box = {.top = random_below(seed, (size_t)height),
                         .left = random_below(seed, (size_t)width)};
        box.height = 1 + random_below(seed, (size_t)(height - box.top));
        box.width = 1 + random_below(seed, (size_t)(width - box.left));
        size_t row_size = (size_t)box.width * 3;
        uint8_t *out = must_allocate((size_t)box.height * row_size);
        assert_int_equal(render_box(renderer, emlio_bytes_span(&file), box, out, NULL), EMLIO_OK);
        for (int32_t y = 0; y < box.height; y++)
            assert_memory_equal(out + (size_t)y * row_size,
                                whole->pixels + ((box.top + y) * width + box.left) * 3, row_size);
        free(out);
    }
}

static void expect_regions(emlio_renderer *renderer, emlio_bytes file, uint64_t *seed)
{
    rendering whole = render_whole(renderer, file);
    expect_regions_of(renderer, file, &whole, seed);
    free(whole.pixels);
}

/* The first pixel is the view that has the least chance to meet the damage. */
static void expect_refusal(emlio_renderer *renderer, emlio_span file, const char *message)
{
    uint8_t pixel[3];
    emlio_error err;
    assert_int_equal(render_box(renderer, file, (emlio_box){0, 0, 1, 1}, pixel, &err), EMLIO_EDATA);
    if (!strstr(err.message, message))
        fail_msg("'%s' lacks '%s'", err.message, message);
}

static void a_region_equals_that_part_of_the_whole(void **state)
{
    for (uint64_t round = 0; round < 8 * KINDS; round++) {
        uint64_t seed = round;
        int height = 1 + random_below(&seed, 100);
        int width = 1 + random_below(&seed, round < KINDS ? 8 : 100);
        emlio_bytes file = make_file(&seed, round % KINDS, height, width);
        expect_regions(*state, file, &seed);
        emlio_bytes_free(&file);
    }
}

static void a_progressive_jpeg_may_end_unrefined_but_not_be_cut_there(void **state)
{
    uint64_t seed = 1;
    jpeg_recipe recipe = {.across = 2, .down = 2, .progressive = true};
    emlio_bytes file = make_jpeg(&seed, HEIGHT, WIDTH, recipe);
    size_t second_scan = find_marker(file, find_marker(file, 0, MARKER_SOS), MARKER_DHT);
    expect_refusal(*state, (emlio_span){file.data, second_scan}, "cut short");
    splice(&file, second_scan, file.size - 2 - second_scan, 0, 0);
    expect_regions(*state, file, &seed);
    emlio_bytes_free(&file);
}

static void a_component_without_a_scan_is_damage(void **state)
{
    uint64_t seed = 2;
    emlio_bytes file = make_jpeg(&seed, HEIGHT, WIDTH, (jpeg_recipe){.scan_each_component = true});
    size_t second_scan = find_marker(file, find_marker(file, 0, MARKER_SOS) + 2, MARKER_SOS);
    splice(&file, second_scan, file.size - 2 - second_scan, 0, 0);
    expect_refusal(*state, emlio_bytes_span(&file), "no scan");
    emlio_bytes_free(&file);
}

static void a_file_cut_short_is_damaged_whatever_the_region(void **state)
{
    const size_t signature = 12, trailer = 13;
    for (size_t kind = 0; kind < KINDS; kind++) {
        uint64_t seed = kind;
        emlio_bytes file = make_file(&seed, kind, HEIGHT, WIDTH);
        size_t last = file.size - (kind < EMLIO_COUNT(RECIPES) ? 3 : trailer);
        expect_refusal(*state, (emlio_span){file.data, last}, "cut short");
        for (size_t size = signature; size < last; size += 1 + (size_t)random_below(&seed, 30))
            expect_refusal(*state, (emlio_span){file.data, size}, "cut short");
        emlio_bytes_free(&file);
    }
}

static void what_follows_a_cut_does_not_hide_it(void **state)
{
    uint64_t seed = 3;
    emlio_bytes file = make_jpeg(&seed, HEIGHT, WIDTH, RECIPES[0]), joined = {0};
    size_t cut = file.size * 3 / 4;
    emlio_bytes_add(&joined, file.data, cut);
    emlio_bytes_add(&joined, file.data, file.size);
    expect_refusal(*state, emlio_bytes_span(&joined), "damaged");
    splice(&file, cut, file.size - cut, 0, file.size);
    expect_refusal(*state, emlio_bytes_span(&file), "cut short");
    emlio_bytes_free(&joined);
    emlio_bytes_free(&file);
}

static void untidy_bytes_around_whole_pixels_are_ignored(void **state)
{
    for (size_t kind = 0; kind < EMLIO_COUNT(RECIPES); kind++) {
        uint64_t seed = kind;
        emlio_bytes file = make_file(&seed, kind, HEIGHT, WIDTH);
        rendering tidy = render_whole(*state, file);
        splice(&file, find_marker(file, 0, MARKER_SOS), 0, 'x', 3);
        splice(&file, file.size - 2, 0, 0, 20);
        splice(&file, file.size, 0, 'x', 20);
        expect_regions_of(*state, file, &tidy, &seed);
        /* Only the end marker tells where an arithmetic scan ends. */
        if (!RECIPES[kind].arithmetic) {
            file.size -= 20 + 2 + 20;
            expect_regions_of(*state, file, &tidy, &seed);
        }
        free(tidy.pixels);
        emlio_bytes_free(&file);
    }
}

static void a_jpeg_without_huffman_tables_gets_the_standard_ones(void **state)
{
    uint64_t seed = 4;
    emlio_bytes file = make_jpeg(&seed, HEIGHT, WIDTH, RECIPES[0]);
    emlio_bytes other = make_jpeg(&seed, HEIGHT, WIDTH, (jpeg_recipe){.optimised = true});
    rendering with_tables = render_whole(*state, file);
    size_t tables = find_marker(file, 0, MARKER_DHT);
    splice(&file, tables, find_marker(file, 0, MARKER_SOS) - tables, 0, 0);
    free(render_whole(*state, other).pixels);
    expect_regions_of(*state, file, &with_tables, &seed);
    free(with_tables.pixels);
    emlio_bytes_free(&other);
    emlio_bytes_free(&file);
}

static void a_jpeg_of_endless_scans_is_refused(void **state)
{
    uint64_t seed = 5;
    emlio_bytes file = make_jpeg(&seed, 8, 8, (jpeg_recipe){.scan_each_component = true});
    emlio_bytes endless = {0};
    size_t scans = find_marker(file, 0, MARKER_DHT), end = file.size - 2;
    emlio_bytes_add(&endless, file.data, scans);
    for (int i = 0; i < 200; i++)
        emlio_bytes_add(&endless, file.data + scans, end - scans);
    emlio_bytes_add(&endless, file.data + end, 2);
    expect_refusal(*state, emlio_bytes_span(&endless), "too many scans");
    emlio_bytes_free(&endless);
    emlio_bytes_free(&file);
}

/* Half the changes fall on the headers, where they do the most. */
static void mutate(emlio_bytes *file, uint64_t *seed)
{
    for (int changes = 1 + random_below(seed, 3); changes > 0; changes--) {
        size_t reach = random_below(seed, 2) ? EMLIO_MIN(file->size, 200) : file->size;
        size_t at = (size_t)random_below(seed, reach);
        uint8_t byte = random_below(seed, 4) ? (uint8_t)random_below(seed, 256) : 0xff;
        int how = random_below(seed, 8);
        splice(file, at, how != 0, byte, how != 1);
    }
}

static void mutated_files_are_decoded_or_refused(void **state)
{
    emlio_image_spec *specs[] = {
        new_spec(OPTIONS("size=19", "crop=random", "flip=true", "exif=true")),
        new_spec(OPTIONS("size=23,9", "resize=15", "interpolation=bicubic", "mode=L", "flip=true")),
        new_spec(OPTIONS("size=7", "crop=none", "interpolation=nearest", "layout=HWC")),
    };
    for (size_t kind = 0; kind < KINDS; kind++) {
        uint64_t seed = kind;
        emlio_bytes sound = make_file(&seed, kind, HEIGHT, WIDTH);
        for (size_t round = 0; round < 300; round++) {
            emlio_bytes file = {0};
            emlio_bytes_add(&file, sound.data, sound.size);
            mutate(&file, &seed);
            rendering r = render(*state, emlio_bytes_span(&file), specs[round % 3], seed);
            assert_true(r.status == EMLIO_OK || (r.status == EMLIO_EDATA && r.err.message[0]));
            free(r.pixels);
            emlio_bytes_free(&file);
        }
        emlio_bytes_free(&sound);
    }
    for (size_t i = 0; i < EMLIO_COUNT(specs); i++)
        free(specs[i]);
}

/* Returns whether the whole file is a picture. No shorter part of it may be one. */
static bool cut_everywhere(emlio_renderer *renderer, const emlio_image_spec *spec, emlio_span file)
{
    emlio_status status = EMLIO_EDATA;
    for (size_t size = 0; size <= file.size; size++) {
        assert_int_equal(status, EMLIO_EDATA);
        rendering r = render(renderer, (emlio_span){file.data, size}, spec, 0);
        status = r.status;
        free(r.pixels);
    }
    return status == EMLIO_OK;
}

static void our_own_decoders_read_nothing_past_a_cut(void **state)
{
    static const uint32_t headers[] = {40, 52, 56, 108, 124};
    /* Bits, compression, and how many bytes of palette or masks follow a header of 40. */
    static const uint8_t kinds[][3] = {{1, 0, 8},  {8, 0, 8},   {8, 1, 8},  {4, 2, 8},
                                       {16, 0, 0}, {16, 3, 12}, {32, 0, 0}, {32, 3, 12}};
    emlio_image_spec *spec = new_spec(NULL);
    for (size_t h = 0; h < EMLIO_COUNT(headers); h++) {
        for (size_t k = 0; k < EMLIO_COUNT(kinds); k++) {
            /* One row that fills four bytes; or two runs, each of two bytes. */
            bool runs = kinds[k][1] == 1 || kinds[k][1] == 2;
            uint32_t start = 14 + headers[h] + kinds[k][2];
            uint8_t file[160] = {
                'B', 'M', [22] = 1, [26] = 1, [28] = kinds[k][0], [30] = kinds[k][1], [46] = 2};
            emlio_store32(file + 10, start);
            emlio_store32(file + 14, headers[h]);
            emlio_store32(file + 18, runs ? 2 : 32U / kinds[k][0]);
            memset(file + start, 1, 4);
            assert_true(cut_everywhere(*state, spec, (emlio_span){file, start + 4}));
        }
    }
    const char *const netpbm[] = {"P1 2 1 01", "P2 2 1 9 1 2",  "P3 1 1 #\n9 1 2 3",
                                  "P4 9 1 ab", "P5 1 1 999 ab", "P6 1 1 255 abc"};
    for (size_t i = 0; i < EMLIO_COUNT(netpbm); i++)
        assert_true(cut_everywhere(*state, spec, emlio_span_of(netpbm[i])));
    free(spec);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(our_own_decoders_read_nothing_past_a_cut),
        cmocka_unit_test(a_region_equals_that_part_of_the_whole),
        cmocka_unit_test(a_progressive_jpeg_may_end_unrefined_but_not_be_cut_there),
        cmocka_unit_test(a_component_without_a_scan_is_damage),
        cmocka_unit_test(a_file_cut_short_is_damaged_whatever_the_region),
        cmocka_unit_test(what_follows_a_cut_does_not_hide_it),
        cmocka_unit_test(untidy_bytes_around_whole_pixels_are_ignored),
        cmocka_unit_test(a_jpeg_without_huffman_tables_gets_the_standard_ones),
        cmocka_unit_test(a_jpeg_of_endless_scans_is_refused),
        cmocka_unit_test(mutated_files_are_decoded_or_refused),
    };
    return cmocka_run_group_tests(tests, make_renderer, free_renderer);
}
