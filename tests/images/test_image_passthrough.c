#include "support/images.h"

#include "base/hash.h"
#include "image/passthrough.h"

enum {
    HEIGHT = 45,
    WIDTH = 53
};

static const struct {
    jpeg_recipe recipe;
    bool as_stored;
} FILES[] = {
    {{.across = 1, .down = 1}, true},
    {{.across = 2, .down = 2, .optimised = true, .restart_interval = 2}, true},
    {{.space = JCS_GRAYSCALE}, true},
    {{.across = 3, .down = 1}, false},
    {{.progressive = true}, false},
    {{.scan_each_component = true}, false},
    {{.arithmetic = true}, false},
    {{.space = JCS_RGB}, false},
    {{.space = JCS_YCCK}, false},
};

static emlio_validated_jpegs *validated;

static emlio_status pass_through(const emlio_image_spec *spec, emlio_span file, bool *as_stored)
{
    emlio_renderer *renderer = &(emlio_renderer){0};
    emlio_validated_jpegs *fresh = emlio_validated_jpegs_new(1);
    emlio_view view;
    emlio_passthrough plan = {0};
    emlio_status rc = emlio_renderer_open(renderer, file, false, NULL);
    if (rc == EMLIO_OK)
        rc = emlio_view_draw(&spec->geometry, file.size, renderer->part.height,
                             renderer->part.width, &view, NULL);
    if (rc == EMLIO_OK)
        rc = emlio_passthrough_plan(renderer, &spec->format, &view, validated ? validated : fresh,
                                    &plan, NULL);
    *as_stored = rc == EMLIO_OK && !plan.rendered_size;
    if (rc == EMLIO_OK && plan.rendered_size) {
        uint8_t *out = must_allocate(plan.rendered_size);
        rc = emlio_passthrough_render(renderer, &spec->format, &view, out, NULL);
        free(out);
    }
    emlio_renderer_clear(renderer);
    free(fresh);
    return rc;
}

static void only_a_whole_ordinary_jpeg_goes_as_stored(void **state)
{
    (void)state;
    uint64_t seed = 0;
    emlio_image_spec *spec = new_spec(OPTIONS("size=9,14", "crop=random", "dtype=float32"));
    for (size_t kind = 0; kind < EMLIO_COUNT(FILES); kind++) {
        emlio_bytes file = make_jpeg(&seed, HEIGHT, WIDTH, FILES[kind].recipe);
        bool as_stored;
        assert_int_equal(pass_through(spec, emlio_bytes_span(&file), &as_stored), EMLIO_OK);
        assert_int_equal(as_stored, FILES[kind].as_stored);
        for (size_t size = 0; FILES[kind].as_stored && size < file.size; size++) {
            uint8_t *cut = memcpy(must_allocate(size), file.data, size);
            emlio_status rc = pass_through(spec, (emlio_span){cut, size}, &as_stored);
            assert_false(as_stored);
            assert_true(rc == EMLIO_EDATA || size + 4 > file.size);
            free(cut);
        }
        emlio_bytes_free(&file);
    }
    free(spec);
}

/* Such a file is made here, and so gets the verdict and the pixels of any image field. */
static void a_cut_jpeg_with_a_new_end_marker_is_never_passed_through(void **state)
{
    (void)state;
    uint64_t seed = 2;
    emlio_image_spec *spec = new_spec(OPTIONS("size=9,14", "crop=none"));
    for (size_t kind = 0; FILES[kind].as_stored; kind++) {
        emlio_bytes file = make_jpeg(&seed, HEIGHT, WIDTH, FILES[kind].recipe);
        for (size_t size = 4; size + 2 < file.size; size++) {
            uint8_t *cut = memcpy(must_allocate(size), file.data, size);
            cut[size - 2] = 0xff;
            cut[size - 1] = JPEG_EOI;
            bool as_stored;
            assert_int_equal(pass_through(spec, (emlio_span){cut, size}, &as_stored), EMLIO_EDATA);
            free(cut);
        }
        emlio_bytes_free(&file);
    }
    free(spec);
}

static void a_valid_file_is_remembered_by_its_bytes(void **state)
{
    (void)state;
    uint64_t seed = 3;
    emlio_image_spec *spec = new_spec(OPTIONS("size=9,14", "crop=none"));
    validated = emlio_validated_jpegs_new(1);
    emlio_bytes file = make_jpeg(&seed, HEIGHT, WIDTH, FILES[0].recipe);
    bool as_stored;
    assert_int_equal(pass_through(spec, emlio_bytes_span(&file), &as_stored), EMLIO_OK);
    assert_true(emlio_validated_jpegs_has(validated, emlio_hash_bytes(0, file.data, file.size)));

    /* As long and in the same place, but now with bits that are no code. */
    memcpy(file.data + file.size - 40, "\x00\xff\x00\xff\x00\xff\x00\xff\x00\xff\x00\x00", 12);
    for (int epoch = 0; epoch < 2; epoch++) {
        pass_through(spec, emlio_bytes_span(&file), &as_stored);
        assert_false(as_stored);
    }
    /* The codes of a file that is remembered are not read. */
    emlio_validated_jpegs_add(validated, emlio_hash_bytes(0, file.data, file.size));
    assert_int_equal(pass_through(spec, emlio_bytes_span(&file), &as_stored), EMLIO_OK);
    assert_true(as_stored);

    emlio_bytes_free(&file);
    free(validated);
    validated = NULL;
    free(spec);
}

static void nearly_all_files_find_room_and_no_other_is_remembered(void **state)
{
    (void)state;
    const uint64_t files = 10000;
    emlio_validated_jpegs *set = emlio_validated_jpegs_new(files);
    for (uint64_t i = 0; i < files; i++)
        emlio_validated_jpegs_add(set, emlio_hash_number(1, i));
    uint64_t found = 0;
    for (uint64_t i = 0; i < files; i++) {
        found += emlio_validated_jpegs_has(set, emlio_hash_number(1, i));
        assert_false(emlio_validated_jpegs_has(set, emlio_hash_number(2, i)));
    }
    assert_true(found > files * 99 / 100);
    free(set);
}

static void mutated_headers_are_passed_through_or_refused(void **state)
{
    (void)state;
    uint64_t seed = 1;
    emlio_image_spec *specs[] = {new_spec(OPTIONS("size=12", "flip=true")),
                                 new_spec(OPTIONS("size=12", "resize=9", "mode=L"))};
    for (size_t round = 0; round < 2000; round++) {
        emlio_bytes file =
            make_jpeg(&seed, HEIGHT, WIDTH, FILES[round % EMLIO_COUNT(FILES)].recipe);
        size_t place = (size_t)random_below(&seed, 700);
        file.data[place] = (uint8_t)random_below(&seed, 256);
        bool as_stored;
        emlio_status rc = pass_through(specs[round % 2], emlio_bytes_span(&file), &as_stored);
        assert_true(rc == EMLIO_OK || rc == EMLIO_EDATA);
        emlio_bytes_free(&file);
    }
    for (size_t i = 0; i < EMLIO_COUNT(specs); i++)
        free(specs[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_whole_ordinary_jpeg_goes_as_stored),
        cmocka_unit_test(a_cut_jpeg_with_a_new_end_marker_is_never_passed_through),
        cmocka_unit_test(a_valid_file_is_remembered_by_its_bytes),
        cmocka_unit_test(nearly_all_files_find_room_and_no_other_is_remembered),
        cmocka_unit_test(mutated_headers_are_passed_through_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
