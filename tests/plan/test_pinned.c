/* Digests of what must be the same bytes on every CPU, taken on x86-64. `make arm64` checks them
 * under emulation. Other tests show that the values are right; test_plan.c pins the order. */
#include "support/images.h"

#include "jpeg/splice.h"
#include "plan/ownership.h"
#include "plan/rendezvous_hash.h"

enum {
    HEIGHT = 75,
    WIDTH = 101
};

static const jpeg_recipe recipes[] = {
    {.across = 1},
    {.across = 2},
    {.across = 2, .down = 2, .optimised = true},
    {.across = 2, .down = 2, .restart_interval = 3},
    {.space = JCS_GRAYSCALE},
    {.across = 2, .down = 2, .progressive = true},
    {.space = JCS_YCCK},
};

static uint64_t add_view(uint64_t digest, emlio_renderer *renderer, emlio_span file,
                         const char *const *options)
{
    static float pixels[3 * 128 * 128];
    emlio_image_spec *spec = new_spec(options);
    emlio_view view;
    memset(pixels, 0, sizeof pixels);
    assert_int_equal(emlio_renderer_open(renderer, file, false, NULL), EMLIO_OK);
    assert_int_equal(emlio_view_draw(&spec->geometry, digest, renderer->part.height,
                                     renderer->part.width, &view, NULL),
                     EMLIO_OK);
    assert_int_equal(emlio_renderer_render(renderer, &spec->format, &view, pixels, NULL), EMLIO_OK);
    free(spec);
    digest = emlio_hash_bytes(digest, view.crop, sizeof view.crop);
    return emlio_hash_bytes(digest, pixels, sizeof pixels);
}

static void pixels_are_pinned(void **state)
{
    static const char *const filters[] = {"interpolation=bilinear", "interpolation=bicubic",
                                          "interpolation=nearest"};
    static const char *const floats[] = {"dtype=float32", "dtype=float16", "dtype=bfloat16"};
    uint64_t seed = 1, digest = 0;
    for (size_t r = 0; r < EMLIO_COUNT(recipes); r++) {
        emlio_bytes jpeg = make_jpeg(&seed, HEIGHT, WIDTH, recipes[r]);
        for (size_t i = 0; i < 3; i++) {
            const char *const *views[] = {
                OPTIONS("layout=HWC"),
                OPTIONS("size=128", "crop=random", "flip=true", filters[i]),
                OPTIONS("size=17,23", "resize=31", "mode=L", filters[i]),
                OPTIONS("size=32", "crop=random", floats[i]),
                OPTIONS("size=40", "mean=0.485,0.456,0.406", "std=0.229,0.224,0.225", floats[i]),
            };
            for (size_t v = 0; v < EMLIO_COUNT(views); v++)
                digest = add_view(digest, *state, emlio_bytes_span(&jpeg), views[v]);
        }
        emlio_bytes_free(&jpeg);
    }
    assert_int_equal(digest, 0x0efb1402da90556dU);
}

static void entry_points_and_cuts_are_pinned(void **state)
{
    (void)state;
    const emlio_crop_bounds bounds = {{0.08, 0.3}, {0.75, 4.0 / 3}};
    uint64_t seed = 2, digest = 0;
    emlio_splicer splicer = {0};
    for (size_t r = 0; !recipes[r].progressive; r++) {
        emlio_bytes jpeg = make_jpeg(&seed, 2 * HEIGHT, 2 * WIDTH, recipes[r]), points = {0};
        emlio_span made;
        assert_true(emlio_splicer_open(&splicer, emlio_bytes_span(&jpeg)));
        assert_int_equal(emlio_splicer_index(&splicer, 2000, &made), EMLIO_OK);
        emlio_bytes_add(&points, made.data, made.size);
        digest = emlio_hash_bytes(digest, made.data, made.size);
        for (uint64_t key = 0; key < 20; key++) {
            emlio_box region = emlio_draw_crop(key, &bounds, 2 * HEIGHT, 2 * WIDTH), window;
            assert_int_equal(
                emlio_splicer_cut(&splicer, emlio_bytes_span(&points), region, &window, &made),
                EMLIO_OK);
            digest = emlio_hash_bytes(digest, &window, sizeof window);
            digest = emlio_hash_number(digest, emlio_crc32c(0, made.data, made.size));
        }
        emlio_bytes_free(&points);
        emlio_bytes_free(&jpeg);
    }
    emlio_splicer_free(&splicer);
    assert_int_equal(digest, 0x97999c2c25cfd094U);
}

static void weighted_draws_homes_and_owners_are_pinned(void **state)
{
    (void)state;
    double values[1000];
    for (size_t i = 0; i < EMLIO_COUNT(values); i++)
        values[i] = 1 / (3 + (double)i * 0.7);
    emlio_weights *weights;
    assert_int_equal(emlio_weights_new(values, EMLIO_COUNT(values), &weights, NULL), EMLIO_OK);
    emlio_plan plan = {.samples = 100000,
                       .shuffle = EMLIO_SHUFFLE_GLOBAL,
                       .batch_size = 8,
                       .rank = 2,
                       .world_size = 5,
                       .partition = EMLIO_PARTITION_LOCALITY};
    uint64_t digest = weights->digest, member = emlio_member_seed("cache1:7420");
    for (uint64_t i = 0; i < 2000; i++) {
        emlio_pick picks[8];
        assert_true(emlio_plan_batch(&plan, (emlio_cursor){3, 40 * i}, picks));
        digest = emlio_hash_number(digest, picks[i % 8].sample);
        digest =
            emlio_hash_number(digest, emlio_weights_draw(weights, emlio_draw_weighted(1, 2, i)));
        digest = emlio_hash_number(digest, emlio_member_score(member, emlio_block_slot("é", i)));
    }
    free(weights);
    assert_int_equal(digest, 0x10e65f69bef92cd6U);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pixels_are_pinned),
        cmocka_unit_test(entry_points_and_cuts_are_pinned),
        cmocka_unit_test(weighted_draws_homes_and_owners_are_pinned),
    };
    return cmocka_run_group_tests(tests, make_renderer, free_renderer);
}
