/* The baseline decoder against libjpeg-turbo, with each instruction set in turn. One arena serves
 * all the files, so that each meets the tables of the one before. */
#include "image/jpeg_baseline.h"
#include "jpeg/kernels.h"
#include "jpeg/layout.h"
#include "support/jpegs.h"
#include "support/test.h"

enum {
    ROUNDS = 1000
};

static emlio_bytes begin_round(uint64_t round)
{
    use_kernels(emlio_hash_number(round, 2));
    return generate_jpeg(round);
}

/* How many of the region's rows come without the library. The file is grey or YCbCr. */
static int32_t own_rows(emlio_arena *arena, emlio_span file, const library_result *expected,
                        emlio_box region)
{
    comparing_stage last = {.stage = {compare_rows}, .expected = expected, .region = region};
    emlio_decode_request request = {.region = region, .arena = arena, .next = &last.stage};
    emlio_baseline_jpeg jpeg = {
        file, {expected->quantisation[0], expected->quantisation[1], expected->quantisation[2]}};
    int32_t rows;
    assert_int_equal(emlio_baseline_decode(&jpeg, &request, &rows), EMLIO_OK);
    assert_int_equal(rows, last.rows);
    emlio_arena_reset(arena);
    return rows;
}

/* The body of the first segment with this marker. */
static uint8_t *find_segment(emlio_bytes file, uint8_t marker)
{
    uint8_t *at = file.data + 2;
    while (at[1] != marker)
        at += 2 + (at[2] << 8 | at[3]);
    return at + 4;
}

static bool is_usual(emlio_bytes file)
{
    /* libjpeg writes no JFIF segment for RGB or CMYK, and no SOF0 with 16-bit steps. */
    if (file.data[3] != EMLIO_APP0 || find_segment(file, EMLIO_DQT)[0] != 0 ||
        !memmem(file.data, file.size, "\xff\xc0\x00", 3))
        return false;
    const uint8_t *frame = find_segment(file, EMLIO_SOF0);
    int width = frame[3] << 8 | frame[4], across = frame[7] >> 4, down = frame[7] & 15;
    return frame[5] == 1 ||
           (across <= 2 && down <= 2 && frame[10] == 0x11 && (across == 1 || width > 4));
}

static void every_region_has_the_librarys_pixels(void **state)
{
    for (uint64_t round = 0; round < ROUNDS; round++) {
        emlio_bytes file = begin_round(round);
        assert_true(check_decoding(*state, emlio_bytes_span(&file), round));
        emlio_bytes_free(&file);
    }
}

static void usual_files_need_nothing_of_the_library(void **state)
{
    int usual = 0;
    for (uint64_t round = 0, seed = 0; round < ROUNDS; round++) {
        emlio_bytes file = begin_round(round);
        library_result expected = decode_with_library(emlio_bytes_span(&file));
        for (int i = 0; i < 8 && is_usual(file); i++) {
            emlio_box region = any_region(&seed, expected.height, expected.width);
            assert_int_equal(own_rows(*state, emlio_bytes_span(&file), &expected, region),
                             region.height);
        }
        usual += is_usual(file);
        emlio_bytes_free(&expected.pixels);
        emlio_bytes_free(&file);
    }
    assert_true(usual > ROUNDS / 4);
}

static void the_library_takes_over_where_coefficients_are_too_large(void **state)
{
    int midway = 0;
    for (uint64_t round = 0, seed = 0; round < 2 * (uint64_t)ROUNDS; round++) {
        emlio_bytes file = begin_round(round);
        if (is_usual(file)) {
            uint8_t *steps = find_segment(file, EMLIO_DQT) + 1;
            for (int i = 1 << below(&seed, 6); i > 0; i--)
                steps[below(&seed, 64)] = (uint8_t)below(&seed, 256);
            library_result expected = decode_with_library(emlio_bytes_span(&file));
            int32_t rows =
                own_rows(*state, emlio_bytes_span(&file), &expected, whole_of(&expected));
            midway += rows > 0 && rows < expected.height;
            assert_true(check_decoding(*state, emlio_bytes_span(&file), round));
            emlio_bytes_free(&expected.pixels);
        }
        emlio_bytes_free(&file);
    }
    assert_true(midway >= 10);
}

static void damage_gets_the_librarys_verdict(void **state)
{
    int refused = 0;
    for (uint64_t round = 0, seed = 0; round < 2 * (uint64_t)ROUNDS; round++) {
        emlio_bytes file = begin_round(round);
        uint8_t *byte = &file.data[below(&seed, (int32_t)file.size - 1)];
        *byte = round % 3 ? *byte ^ (uint8_t)(1 << below(&seed, 8)) : 0xff;
        if (round % 9 == 0)
            byte[1] = (uint8_t)(EMLIO_RST0 + below(&seed, 10));
        refused += !check_decoding(*state, emlio_bytes_span(&file), round);
        emlio_bytes_free(&file);
    }
    assert_in_range(refused, ROUNDS / 4, 2 * ROUNDS - ROUNDS / 4);
}

static void a_region_is_refused_from_the_row_where_the_library_meets_a_cut(void **state)
{
    int cuts = 0;
    for (uint64_t round = 0, seed = 0; round < ROUNDS; round++) {
        emlio_bytes file = begin_round(round);
        file.size -= (size_t)below(&seed, (int32_t)file.size / 2);
        memcpy(file.data + file.size - 2, "\xff\xd9", 2);
        emlio_span cut = emlio_bytes_span(&file);
        library_result expected = decode_with_library(cut);
        if (expected.lost_data && expected.sound_rows > 0) {
            emlio_box region = {.top = below(&seed, expected.sound_rows), .width = expected.width};
            region.height = expected.sound_rows - region.top;
            assert_true(check_region(*state, cut, &expected, region));
            region.height++;
            assert_false(check_region(*state, cut, &expected, region));
            cuts++;
        }
        emlio_bytes_free(&expected.pixels);
        emlio_bytes_free(&file);
    }
    assert_true(cuts > ROUNDS / 4);
}

/* The library has tables of these products, with 16 bits after the point. */
static int32_t library_term(double cb_factor, int cb, double cr_factor, int cr)
{
    int32_t per_cb = (int32_t)(cb_factor * 65536 + 0.5),
            per_cr = (int32_t)(cr_factor * 65536 + 0.5);
    return (per_cb * cb + per_cr * cr + 32768) >> 16;
}

static void every_chroma_converts_as_in_the_library(void **state)
{
    (void)state;
    uint8_t luma[320], cb[320], cr[320] = {0}, out[4 * 320];
    for (int x = 0; x < 256; x++)
        cr[x] = (uint8_t)x;
    for (int i = 0; emlio_cpu_levels[i / 512].name; i++) {
        /* Between them, these two levels leave every term unclamped. */
        int level = i & 256 ? 255 : 0, blue = i % 256 - 128;
        use_kernels((uint64_t)i / 512);
        memset(luma, level, sizeof luma);
        memset(cb, blue + 128, sizeof cb);
        emlio_jpeg_kernels_choose().to_rgb(luma, cb, cr, 256, out);
        for (int red = -128; red < 128; red++) {
            const int32_t terms[] = {library_term(0, 0, 1.402, red),
                                     library_term(0.34414, -blue, 0.71414, -red),
                                     library_term(1.772, blue, 0, 0)};
            for (int c = 0; c < 3; c++)
                assert_int_equal(out[4 * (red + 128) + c], EMLIO_CLAMP(level + terms[c], 0, 255));
        }
    }
}

int main(void)
{
    emlio_arena arena = {0};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_region_has_the_librarys_pixels, &arena),
        cmocka_unit_test_prestate(usual_files_need_nothing_of_the_library, &arena),
        cmocka_unit_test_prestate(the_library_takes_over_where_coefficients_are_too_large, &arena),
        cmocka_unit_test_prestate(damage_gets_the_librarys_verdict, &arena),
        cmocka_unit_test_prestate(a_region_is_refused_from_the_row_where_the_library_meets_a_cut,
                                  &arena),
        cmocka_unit_test(every_chroma_converts_as_in_the_library),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    emlio_arena_free(&arena);
    return failed;
}
