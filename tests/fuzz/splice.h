/* One check of the splicer on any bytes, for the fuzzer and the unit test alike: what it indexes
 * must decode, and every cut must give the pixels that libjpeg by itself gives for the whole file.
 */
#ifndef EMLIO_TESTS_FUZZ_SPLICE_H
#define EMLIO_TESTS_FUZZ_SPLICE_H

#include "fuzz/jpeg.h"
#include "jpeg/splice.h"

enum {
    CUTS = 4
};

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
    emlio_arena arena = {0};
    emlio_bytes points = {0};
    library_result whole = decode_with_library(file);
    bool decoded = check_region(&arena, file, &whole, whole_of(&whole));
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
        library_result part = decode_with_library(jpeg);
        REQUIRE(check_region(&arena, jpeg, &part, whole_of(&part)) == decoded);
        if (decoded)
            compare_cut(&whole.pixels, layout->width, region, window, &part.pixels);
        compared += decoded;
        emlio_bytes_free(&part.pixels);
    }
    /* Entry points that are wrong may give anything, but only within bounds. */
    for (int i = 0; points.size > 0 && i < CUTS; i++) {
        points.data[below(&seed, (int32_t)points.size)] ^= (uint8_t)(1 << below(&seed, 8));
        emlio_splicer_cut(splicer, emlio_bytes_span(&points),
                          any_region(&seed, layout->height, layout->width), &(emlio_box){0}, &jpeg);
    }
    emlio_bytes_free(&points);
    emlio_bytes_free(&whole.pixels);
    emlio_arena_free(&arena);
    return compared;
}

#endif
