/* Contact sheets of arbitrary contents, and with each allocation failing in turn. */
#include <math.h>
#include <png.h>
#include <stdlib.h>

#include "base/util.h"
#include "faults/allocator.h"
#include "show/sheet.h"
#include "support/test.h"

enum {
    MAX_SIDE = 40,
    BOXES = 70
};

static uint64_t allocations, doomed;

bool allocation_fails(const void *caller)
{
    (void)caller;
    return ++allocations == doomed;
}

static int below(unsigned *seed, int bound)
{
    return rand_r(seed) % bound;
}

static emlio_status add_random_cell(emlio_sheet *sheet, unsigned *seed)
{
    static const float edges[] = {0, 3.5f, 20, MAX_SIDE, -7, 1e30f, INFINITY, -INFINITY, NAN};
    static const int64_t labels[] = {0, 1, 2, 255, -1, INT64_MIN, INT64_MAX};
    static const emlio_rgb pixels[MAX_SIDE * MAX_SIDE];
    int64_t mask[MAX_SIDE * MAX_SIDE], box_labels[BOXES];
    float boxes[4 * BOXES];
    char text[2000] = {0};
    int classes = 1 + below(seed, 60);
    for (size_t i = 0; i < EMLIO_COUNT(mask); i++)
        mask[i] = below(seed, classes) - 1;
    for (size_t i = 0; i < EMLIO_COUNT(boxes); i++) {
        boxes[i] = edges[below(seed, EMLIO_COUNT(edges))];
        box_labels[i / 4] = labels[below(seed, EMLIO_COUNT(labels))];
    }
    for (int i = below(seed, sizeof text) - 1; i >= 0; i--)
        text[i] = (char)(1 + below(seed, 255));
    emlio_annotated_image image = {.pixels = pixels,
                                   .height = 1 + below(seed, MAX_SIDE),
                                   .width = 1 + below(seed, MAX_SIDE),
                                   .mask = mask,
                                   .mask_fill = -1,
                                   .box_count = (size_t)below(seed, BOXES + 1),
                                   .boxes = boxes,
                                   .box_labels = box_labels,
                                   .box_crowds = mask,
                                   .box_classes = {2, LIST(text, "")}};
    emlio_status rc = emlio_sheet_add_cell(sheet, NULL);
    for (int i = below(seed, 3); i > 0 && rc == EMLIO_OK; i--)
        rc = emlio_sheet_add_image(sheet, &image, 1 + below(seed, 90), NULL);
    return rc == EMLIO_OK ? emlio_sheet_add_caption(sheet, text, NULL) : rc;
}

static emlio_status draw_random_sheet(unsigned seed, emlio_bytes *png)
{
    emlio_sheet *sheet = emlio_sheet_new();
    emlio_status rc = sheet ? EMLIO_OK : EMLIO_ENOMEM;
    for (int i = 1 + below(&seed, 5); i > 0 && rc == EMLIO_OK; i--)
        rc = add_random_cell(sheet, &seed);
    if (rc == EMLIO_OK)
        rc = emlio_sheet_encode(sheet, (size_t)below(&seed, 4), png, NULL);
    emlio_sheet_free(sheet);
    return rc;
}

static void any_contents_give_a_valid_file(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < 30; seed++) {
        emlio_bytes png = {0};
        assert_int_equal(draw_random_sheet(seed, &png), EMLIO_OK);
        png_image image = {.version = PNG_IMAGE_VERSION};
        assert_true(png_image_begin_read_from_memory(&image, png.data, png.size));
        void *pixels = malloc((size_t)image.height * image.width * 3);
        assert_true(png_image_finish_read(&image, NULL, pixels, 0, NULL));
        assert_int_equal(image.warning_or_error, 0);
        free(pixels);
        emlio_bytes_free(&png);
    }
}

static void a_failed_allocation_is_reported(void **state)
{
    (void)state;
    emlio_bytes png = {0};
    allocations = 0;
    assert_int_equal(draw_random_sheet(1, &png), EMLIO_OK);
    emlio_bytes_free(&png);
    uint64_t needed = allocations;
    assert_true(needed > 10);
    for (doomed = 1; doomed <= needed; doomed++) {
        png = (emlio_bytes){0};
        allocations = 0;
        assert_int_equal(draw_random_sheet(1, &png), EMLIO_ENOMEM);
        emlio_bytes_free(&png);
    }
    doomed = 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_contents_give_a_valid_file),
        cmocka_unit_test(a_failed_allocation_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
