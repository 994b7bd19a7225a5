/* One check of the splicer on any bytes, for the fuzzer and the unit test alike: what it indexes
 * must decode, and every cut must give the pixels that libjpeg by itself gives for the whole file.
 */
#ifndef EMLIO_TESTS_FUZZ_SPLICE_H
#define EMLIO_TESTS_FUZZ_SPLICE_H

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>

#include "base/hash.h"
#include "base/util.h"
#include "fuzz/require.h"
#include "image/renderer.h"
#include "image/spec.h"
#include "jpeg/splice.h"

enum {
    MOST_FUZZED_PIXELS = 1 << 18,
    CUTS = 4
};

typedef struct oracle {
    struct jpeg_decompress_struct info;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    emlio_bytes pixels; /* four bytes each */
} oracle;

static void escape(j_common_ptr info)
{
    longjmp(((oracle *)info->client_data)->escape, 1);
}

static void keep_quiet(j_common_ptr info)
{
    (void)info;
}

static bool read_pixels(oracle *o, emlio_span file)
{
    j_decompress_ptr info = &o->info;
    if (setjmp(o->escape))
        return false;
    jpeg_mem_src(info, file.data, file.size);
    jpeg_read_header(info, TRUE);
    info->out_color_space = info->num_components == 4 ? JCS_CMYK : JCS_EXT_RGBX;
    jpeg_start_decompress(info);
    while (info->output_scanline < info->output_height) {
        JSAMPROW row = emlio_bytes_extend(&o->pixels, 4 * (size_t)info->output_width);
        jpeg_read_scanlines(info, &row, 1);
    }
    return true;
}

/* Empty if libjpeg refuses the file. */
static emlio_bytes decode_plainly(emlio_span file)
{
    oracle o = {.info.client_data = &o};
    o.info.err = jpeg_std_error(&o.errors);
    o.errors.error_exit = escape;
    o.errors.output_message = keep_quiet;
    jpeg_create_decompress(&o.info);
    if (!read_pixels(&o, file))
        emlio_bytes_free(&o.pixels);
    jpeg_destroy_decompress(&o.info);
    return o.pixels;
}

/* The product's decoder, with its own Huffman reader, has to agree wherever it gives pixels. */
static bool check_decoder(emlio_span file, const emlio_bytes *expected, unsigned components)
{
    emlio_image_spec *spec = &(emlio_image_spec){0};
    emlio_renderer *renderer = &(emlio_renderer){0};
    emlio_view view;
    REQUIRE(emlio_image_spec_parse((const char *[]){"layout=HWC", NULL}, spec, NULL) == EMLIO_OK);
    uint8_t *rgb = malloc(3 * (size_t)MOST_FUZZED_PIXELS);
    bool decoded = emlio_renderer_open(renderer, file, false, NULL) == EMLIO_OK &&
                   emlio_view_draw(&spec->geometry, 0, renderer->part.height, renderer->part.width,
                                   &view, NULL) == EMLIO_OK &&
                   emlio_renderer_render(renderer, &spec->format, &view, rgb, NULL) == EMLIO_OK;
    REQUIRE(!decoded || expected->size == 4 * (size_t)view.height * (size_t)view.width);
    for (size_t i = 0; decoded && components < 4 && i < expected->size / 4; i++)
        REQUIRE(memcmp(rgb + 3 * i, expected->data + 4 * i, 3) == 0);
    free(rgb);
    emlio_renderer_clear(renderer);
    return decoded;
}

static int32_t below(uint64_t *seed, int32_t limit)
{
    *seed = emlio_hash_number(*seed, 1);
    return (int32_t)(*seed % (uint64_t)limit);
}

static emlio_box any_region(uint64_t *seed, int32_t height, int32_t width)
{
    emlio_box box = {.top = below(seed, height)};
    box.left = below(seed, width);
    box.height = 1 + below(seed, height - box.top);
    box.width = 1 + below(seed, width - box.left);
    return box;
}

static void compare_cut(const emlio_bytes *whole, int32_t width, emlio_box region, emlio_box window,
                        const emlio_bytes *part)
{
    REQUIRE(part->size == 4 * (size_t)window.height * (size_t)window.width);
    for (int32_t y = region.top; y < region.top + region.height; y++)
        REQUIRE(memcmp(whole->data + 4 * (size_t)(y * width + region.left),
                       part->data + 4 * (size_t)((y - window.top) * window.width + region.left -
                                                 window.left),
                       4 * (size_t)region.width) == 0);
}

/* Returns how many cuts were compared. */
static int check_splicing(emlio_splicer *splicer, emlio_span file, uint64_t seed)
{
    const emlio_jpeg_layout *layout = &splicer->layout;
    if (!emlio_splicer_open(splicer, file) ||
        (int64_t)layout->height * layout->width > MOST_FUZZED_PIXELS)
        return 0;
    emlio_bytes whole = decode_plainly(file), points = {0};
    bool decoded = check_decoder(file, &whole, layout->components);
    emlio_span found, jpeg;
    if (emlio_splicer_index(splicer, (size_t)(layout->rows + 2) * (12U << below(&seed, 6)),
                            &found) == EMLIO_OK)
        emlio_bytes_add(&points, found.data, found.size);
    int compared = 0;
    for (int i = 0; points.size > 0 && i < CUTS; i++) {
        emlio_box region = any_region(&seed, layout->height, layout->width), window;
        if (emlio_splicer_cut(splicer, emlio_bytes_span(&points), region, &window, &jpeg) !=
            EMLIO_OK)
            continue;
        emlio_bytes part = decode_plainly(jpeg);
        REQUIRE(check_decoder(jpeg, &part, layout->components) == decoded);
        if (decoded)
            compare_cut(&whole, layout->width, region, window, &part);
        compared += decoded;
        emlio_bytes_free(&part);
    }
    /* Entry points that are wrong may give anything, but only within bounds. */
    for (int i = 0; points.size > 0 && i < CUTS; i++) {
        points.data[below(&seed, (int32_t)points.size)] ^= (uint8_t)(1 << below(&seed, 8));
        emlio_splicer_cut(splicer, emlio_bytes_span(&points),
                          any_region(&seed, layout->height, layout->width), &(emlio_box){0}, &jpeg);
    }
    emlio_bytes_free(&points);
    emlio_bytes_free(&whole);
    return compared;
}

#endif
