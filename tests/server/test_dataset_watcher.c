/* The dataset watcher over a fake store, whose files change and whose calls hang on demand. */
#include "server/dataset_watcher.h"
#include "support/fakes/source.h"
#include "support/fakes/store.h"
#include "support/test.h"

typedef struct watched {
    fake_store *store;
    emlio_watcher_setup setup;
    fake_gate news;
    emlio_cache_node *node;
    emlio_watcher *watcher;
    bool stopped;
    char index_dir[32];
} watched;

/* Its samples are those of the fake source. */
static void put_shard(const watched *w, unsigned shard, unsigned records)
{
    char path[32], text[1024];
    size_t size = 0;
    for (unsigned i = 0; i < records; i++)
        size += (size_t)snprintf(text + size, sizeof text - size, "{\"shard\":%u,\"record\":%u}\n",
                                 shard, i);
    (void)snprintf(path, sizeof path, "fake://data/%u.jsonl", shard);
    fake_store_put(w->store, path, text, size);
}

static void note_progress(emlio_watcher_setup *setup)
{
    (void)fake_gate_pass(&EMLIO_CONTAINER(setup, watched, setup)->news, NULL, NULL);
}

/* NULL if the rescan fails. Only the watcher's news wakes it, as it is with a session. */
static emlio_snapshot *await_rescan(watched *w, uint64_t number, emlio_error *err)
{
    while (true) {
        uint64_t heard = fake_gate_calls(&w->news);
        emlio_rescan rescan = emlio_watcher_poll(w->watcher, number, err);
        if (rescan.state != EMLIO_RESCAN_RUNNING)
            return rescan.state == EMLIO_RESCAN_DONE ? rescan.snapshot : NULL;
        fake_gate_await(&w->news, heard + 1);
    }
}

static emlio_snapshot *expect_snapshot(watched *w, uint64_t number, uint64_t samples)
{
    emlio_error err;
    emlio_snapshot *snapshot = await_rescan(w, number, &err);
    if (!snapshot)
        fail_msg("%s", err.message);
    assert_int_equal(emlio_snapshot_source(snapshot)->manifest->samples, samples);
    return snapshot;
}

/* As a client that arrives now. */
static emlio_snapshot *arrive(watched *w, uint64_t samples)
{
    return expect_snapshot(w, emlio_watcher_request(w->watcher), samples);
}

/* It starts with one shard of 10 samples, which has been scanned. */
static int start_watching(void **state)
{
    static watched w;
    w = (watched){.store = fake_store_new(),
                  .setup = {.pool = emlio_buffer_pool_new(0), .on_progress = note_progress},
                  .index_dir = "/tmp/emlio-test-XXXXXX"};
    assert_non_null(mkdtemp(w.index_dir));
    fake_gate_init(&w.news);
    put_shard(&w, 0, 10);
    assert_int_equal(emlio_thread_pool_new("reader", 2, &w.setup.readers, NULL), EMLIO_OK);

    const emlio_export export = {.name = "data", .sources = LIST("fake://data")};
    const emlio_cache_node_setup node = {
        .cache = {.ram = EMLIO_SIZE_UNSET, .disk = EMLIO_SIZE_UNSET},
        .index_dir = w.index_dir,
        .listener = -1,
        .readers = w.setup.readers,
        .local_files = fake_store_scheme(w.store),
        .exports = &export,
        .export_count = 1};
    emlio_credentials *credentials = emlio_credentials_new(NULL, NULL);
    emlio_cached_dataset *dataset;
    assert_int_equal(emlio_cache_node_new(&node, &w.node, NULL), EMLIO_OK);
    assert_int_equal(emlio_cache_node_add(w.node, &export, credentials, &dataset, NULL), EMLIO_OK);
    emlio_credentials_release(credentials);
    assert_int_equal(emlio_watcher_new("data", dataset, &w.setup, &w.watcher, NULL), EMLIO_OK);
    emlio_snapshot_release(expect_snapshot(&w, 1, 10));
    *state = &w;
    return 0;
}

static int stop_watching(void **state)
{
    watched *w = *state;
    if (!w->stopped)
        emlio_watcher_stop(w->watcher);
    emlio_watcher_free(w->watcher);
    emlio_cache_node_free(w->node);
    emlio_thread_pool_free(w->setup.readers);
    emlio_buffer_pool_close(w->setup.pool);
    assert_int_equal(atomic_load(&w->store->base.references), 1);
    emlio_store_release(&w->store->base);
    return remove_tree(w->index_dir);
}

static void files_that_have_not_changed_keep_their_snapshot(void **state)
{
    watched *w = *state;
    emlio_snapshot *first = arrive(w, 10), *second = arrive(w, 10);
    assert_ptr_equal(first, second);
    emlio_snapshot_release(first);
    emlio_snapshot_release(second);
}

static void an_old_snapshot_serves_and_can_be_found_until_its_last_client_goes(void **state)
{
    watched *w = *state;
    emlio_snapshot *old = arrive(w, 10);
    put_shard(w, 1, 5);
    /* The watcher lets go of the old one after it has told of the new, but before the next rescan.
     */
    for (int i = 0; i < 2; i++)
        emlio_snapshot_release(arrive(w, 15));

    emlio_source *source = emlio_snapshot_source(old);
    fake_request *request = fake_request_new(0, 9, 1);
    emlio_source_submit(source, &request->base);
    assert_int_equal(fake_request_wait(request), EMLIO_OK);
    assert_true(fake_sample_is(request->base.items, 0, 9));
    fake_request_free(request);

    const emlio_open reconnect = {.has_snapshot = true, .snapshot = source->manifest->snapshot};
    assert_ptr_equal(emlio_watcher_find(w->watcher, &reconnect), old);
    emlio_snapshot_release(old);
    emlio_snapshot_release(old);
    assert_null(emlio_watcher_find(w->watcher, &reconnect));
}

/* Returns the number of a rescan that has listed the folder, and hangs in a new shard of 5. */
static uint64_t hang_in_a_rescan(watched *w)
{
    put_shard(w, 1, 5);
    uint64_t reads = fake_gate_calls(&w->store->reads);
    fake_gate_close(&w->store->reads);
    uint64_t number = emlio_watcher_request(w->watcher);
    fake_gate_await(&w->store->reads, reads + 1);
    return number;
}

static void clients_that_arrive_during_a_rescan_share_the_next_one(void **state)
{
    watched *w = *state;
    uint64_t running = hang_in_a_rescan(w);
    put_shard(w, 2, 3);
    uint64_t next = emlio_watcher_request(w->watcher);
    assert_int_equal(next, running + 1);
    assert_int_equal(emlio_watcher_request(w->watcher), next);
    emlio_error err;
    assert_int_equal(emlio_watcher_poll(w->watcher, running, &err).state, EMLIO_RESCAN_RUNNING);
    fake_gate_open(&w->store->reads);
    emlio_snapshot_release(expect_snapshot(w, next, 18));
}

static void a_client_can_reconnect_while_a_rescan_hangs(void **state)
{
    watched *w = *state;
    emlio_snapshot *held = arrive(w, 10);
    const emlio_open reconnect = {.has_snapshot = true,
                                  .snapshot = emlio_snapshot_source(held)->manifest->snapshot};
    uint64_t number = hang_in_a_rescan(w);
    assert_ptr_equal(emlio_watcher_find(w->watcher, &reconnect), held);
    emlio_snapshot_release(held);
    emlio_snapshot_release(held);
    fake_gate_open(&w->store->reads);
    emlio_snapshot_release(expect_snapshot(w, number, 15));
}

static void a_failed_rescan_gives_no_stale_snapshot_and_is_not_remembered(void **state)
{
    watched *w = *state;
    fake_gate_fail(&w->store->lists, 0, UINT64_MAX, EMLIO_ESOURCE);
    emlio_error err;
    assert_null(await_rescan(w, emlio_watcher_request(w->watcher), &err));
    assert_non_null(strstr(err.message, "an injected fault"));
    fake_gate_fail(&w->store->lists, 0, 0, EMLIO_OK);
    emlio_snapshot_release(arrive(w, 10));
}

static void stopping_cancels_a_rescan_that_hangs(void **state)
{
    watched *w = *state;
    uint64_t number = hang_in_a_rescan(w);
    emlio_watcher_stop(w->watcher);
    w->stopped = true;
    emlio_error err;
    assert_null(await_rescan(w, number, &err));
    assert_int_equal(err.status, EMLIO_ECANCELED);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, start_watching, stop_watching)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(files_that_have_not_changed_keep_their_snapshot),
        TEST(an_old_snapshot_serves_and_can_be_found_until_its_last_client_goes),
        TEST(clients_that_arrive_during_a_rescan_share_the_next_one),
        TEST(a_client_can_reconnect_while_a_rescan_hangs),
        TEST(a_failed_rescan_gives_no_stale_snapshot_and_is_not_remembered),
        TEST(stopping_cancels_a_rescan_that_hangs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
