/* The fakes do what other tests rely on. */
#include "support/fakes/source.h"
#include "support/fakes/store.h"
#include "support/test.h"

static void held_requests_complete_as_the_test_says(void **state)
{
    (void)state;
    fake_source *fake = fake_source_new((fake_source_setup){.shards = 2, .first_shard = 5});
    emlio_source *source = fake_source_base(fake);
    fake_source_hold(fake);
    fake_source_damage(fake, 1, 21);
    fake_request *requests[3];
    for (uint32_t i = 0; i < 3; i++) {
        requests[i] = fake_request_new(1, 10 * i, 2);
        emlio_source_submit(source, &requests[i]->base);
    }

    fake_source_answer(fake, 2);
    assert_int_equal(requests[2]->base.answered, 2);
    assert_true(fake_sample_is(&requests[2]->base.items[0], 6, 20));
    assert_false(fake_sample_is(&requests[2]->base.items[0], 6, 2));
    assert_true(requests[2]->base.items[1].damaged);
    assert_false(fake_request_is_complete(requests[0]));

    fake_source_fail(fake, 0, EMLIO_ESOURCE);
    assert_int_equal(fake_request_wait(requests[0]), EMLIO_ESOURCE);
    emlio_source_cancel(source, &requests[1]->base);
    assert_int_equal(fake_request_wait(requests[1]), EMLIO_ECANCELED);
    assert_int_equal(fake_source_count(fake).samples, 6);
    for (size_t i = 0; i < 3; i++)
        fake_request_free(requests[i]);
    emlio_source_free(source);
}

static void *read_range(void *range)
{
    return emlio_store_read(range, 1, NULL, NULL, NULL) == EMLIO_OK ? range : NULL;
}

static void held_read_sees_the_file_that_replaced_its_own(void **state)
{
    (void)state;
    fake_store *store = fake_store_new();
    fake_store_put(store, "a/b", "old", 3);
    emlio_stat before, after;
    assert_int_equal(emlio_store_stat(&store->base, "a/b", NULL, &before, NULL), EMLIO_OK);
    char text[8] = "";
    emlio_range range = {.size = sizeof text, .into = (uint8_t *)text};
    assert_int_equal(emlio_object_open(&store->base, "a/b", &range.object, NULL), EMLIO_OK);

    fake_gate_close(&store->reads);
    pthread_t reader;
    assert_int_equal(pthread_create(&reader, NULL, read_range, &range), 0);
    fake_gate_await(&store->reads, 1);
    fake_store_put(store, "a/b", "newer", 5);
    fake_gate_admit(&store->reads, 1);
    pthread_join(reader, NULL);
    assert_string_equal(text, "newer");
    assert_int_equal(emlio_object_restat(range.object, NULL, &after, NULL), EMLIO_OK);
    assert_int_not_equal(after.version, before.version);

    fake_gate_open(&store->reads);
    fake_gate_fail(&store->reads, 1, 2, EMLIO_ESOURCE);
    for (int i = 0; i < 4; i++)
        assert_int_equal(read_range(&range) == NULL, i == 1 || i == 2);
    assert_int_equal(store->bytes_read, 3 * 5);
    emlio_object_close(range.object);
    emlio_store_release(&store->base);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(held_requests_complete_as_the_test_says),
        cmocka_unit_test(held_read_sees_the_file_that_replaced_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
