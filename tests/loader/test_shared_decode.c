/* That views and copies come from one decode. A field after the first view wipes the stored image,
 * so whatever opens it again finds damage. */
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"
#include "field/assembler.h"
#include "loader/dataset.h"
#include "loader/prefetcher.h"
#include "support/test.h"

enum {
    SIDE = 32,
    BATCH = 4
};

static char root[] = "/tmp/emlio-test-XXXXXX";
static emlio_dataset *dataset;

static emlio_status wipe_image(emlio_sample_ctx *ctx, emlio_error *err)
{
    emlio_span file;
    emlio_status rc = emlio_ctx_find_bytes(ctx, "image", &file, err);
    if (rc == EMLIO_OK)
        memset(ctx->sample->data + (file.data - ctx->sample->data), 0, file.size);
    return rc;
}

/* Builds the first batch from two views, of which the second has these options. */
static emlio_status build(const char *const *options, uint32_t repeats)
{
    static const emlio_field_type wiper = {.kind = "wiper", .fill = wipe_image};
    const emlio_field fields[] = {{.kind = "image", .options = LIST("size=8", "crop=random")},
                                  {.kind = "index"},
                                  {.kind = "image", .options = options}};
    emlio_batch_schema *schema;
    assert_int_equal(emlio_batch_schema_new(fields, options ? 3 : 2, dataset->source->manifest,
                                            false, &schema, NULL),
                     EMLIO_OK);
    assert_int_equal(emlio_batch_schema_set_repeats(schema, repeats, NULL), EMLIO_OK);
    schema->fields[1]->type = &wiper;
    const emlio_pipeline_setup setup = {
        .source = dataset->source,
        .schema = schema,
        .plan = {.samples = BATCH, .batch_size = BATCH, .world_size = 1, .repeats = repeats},
        .threads = 2,
        .ordered = true};
    emlio_prefetcher *prefetcher;
    assert_int_equal(emlio_prefetcher_new(&setup, 0, dataset->timeout, &prefetcher, NULL),
                     EMLIO_OK);
    emlio_batch_result result = {0};
    emlio_error err;
    emlio_prefetcher_seek(prefetcher, (emlio_cursor){0, 0});
    emlio_status rc = emlio_prefetcher_take(prefetcher, true, NULL, &result, &err);
    emlio_batch_result_clear(&result);
    emlio_prefetcher_free(prefetcher);
    emlio_batch_schema_free(schema);
    return rc;
}

static void views_and_copies_do_not_open_the_file_again(void **state)
{
    (void)state;
    for (uint32_t repeats = 1; repeats <= BATCH; repeats++) {
        assert_int_equal(build(NULL, repeats), EMLIO_OK);
        assert_int_equal(build(LIST("size=5", "crop=random", "mode=L"), repeats), EMLIO_OK);
        assert_int_equal(build(LIST("augment=RandAugment()"), repeats), EMLIO_OK);
    }
}

static void a_view_of_other_pixels_does(void **state)
{
    (void)state;
    assert_int_equal(build(LIST("size=5", "exif=true"), 1), EMLIO_EDATA);
}

static int write_dataset(void **state)
{
    (void)state;
    assert_non_null(mkdtemp(root));
    char path[64];
    snprintf(path, sizeof path, "%s/class", root);
    assert_int_equal(mkdir(path, 0700), 0);
    for (int i = 0; i < BATCH; i++) {
        snprintf(path, sizeof path, "%s/class/%d.ppm", root, i);
        FILE *file = fopen(path, "w");
        assert_non_null(file);
        fprintf(file, "P6 %d %d 255\n%*d", SIDE, SIDE, 3 * SIDE * SIDE, i);
        assert_int_equal(fclose(file), 0);
    }
    snprintf(path, sizeof path, "%s/.indexes", root);
    setenv("EMLIO_INDEX_DIR", path, 1);
    return emlio_dataset_open(LIST(root), NULL, NULL, &dataset, NULL) != EMLIO_OK;
}

static int remove_dataset(void **state)
{
    (void)state;
    emlio_dataset_close(dataset);
    return remove_tree(root);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(views_and_copies_do_not_open_the_file_again),
        cmocka_unit_test(a_view_of_other_pixels_does),
    };
    return cmocka_run_group_tests(tests, write_dataset, remove_dataset);
}
