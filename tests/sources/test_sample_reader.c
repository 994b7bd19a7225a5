/* Reading a request's samples from a store that fails now and then. */

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "source/sample_reader.h"
#include "support/test.h"

static unsigned short_reads;

static emlio_status read_short(emlio_range *ranges, size_t count, const emlio_watch *watch,
                               size_t *failed, emlio_error *err)
{
    emlio_status rc = emlio_file_store.ops->read(ranges, count, watch, failed, err);
    if (short_reads > 0) {
        short_reads--;
        ranges[0].got /= 2;
    }
    return rc;
}

static emlio_status open_own(const emlio_store *store, const char *path, emlio_object **object,
                             emlio_error *err)
{
    emlio_status rc = emlio_object_open(&emlio_file_store, path, object, err);
    if (rc == EMLIO_OK)
        (*object)->store = store;
    return rc;
}

/* Of a line that is large enough to stay in its file when it is forwarded. */
static void gather_line(unsigned shortened, bool forwarding, const char *damage)
{
    char path[] = "/tmp/emlio-gather-XXXXXX.jsonl";
    int fd = mkstemps(path, (int)strlen(".jsonl"));
    assert_true(dprintf(fd, "{\"a\":\"%*s\"}\n{}\n", (int)EMLIO_SENDFILE_BYTES, "") > 0);
    close(fd);
    emlio_catalog *catalog;
    assert_int_equal(emlio_catalog_open((emlio_names){1, (const char *[]){path}},
                                        &(emlio_catalog_setup){.index_dir = "/dev/null/none"}, NULL,
                                        NULL, &catalog, NULL),
                     EMLIO_OK);
    emlio_store store = emlio_file_store;
    emlio_store_ops ops = *store.ops;
    ops.open = open_own;
    ops.read = read_short;
    store.ops = &ops;
    catalog->files.items[0]->store = &store;
    short_reads = shortened;

    emlio_fd_cache *shelf = emlio_fd_cache_new(catalog);
    emlio_buffer_pool *pool = emlio_buffer_pool_new(0);
    emlio_sample item = {0};
    emlio_request request = {&(emlio_selection){.whole = true}, &item, 1, .forwarding = forwarding};
    emlio_read_log log = {.lock = PTHREAD_MUTEX_INITIALIZER};
    assert_int_equal(emlio_read_samples(catalog, shelf, pool, &request, &log, NULL), EMLIO_OK);
    assert_int_equal(short_reads, 0);
    assert_int_equal(item.damaged, damage != NULL);
    if (damage) {
        assert_string_equal((const char *)item.data + 1, damage);
    } else {
        assert_int_equal(item.size, EMLIO_SENDFILE_BYTES + strlen("{\"a\":\"\"}"));
        assert_int_equal(item.data == NULL, forwarding);
    }
    emlio_samples_release(&item, 1);
    emlio_buffer_pool_close(pool);
    emlio_fd_cache_free(shelf);
    emlio_catalog_free(catalog);
    unlink(path);
}

static void short_read_is_made_again(void **state)
{
    (void)state;
    gather_line(1, true, NULL);
    gather_line(1, false, NULL);
}

static void record_that_stays_short_is_called_so(void **state)
{
    (void)state;
    gather_line(2, true, "the record is cut short");
    gather_line(2, false, "the record is cut short");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(short_read_is_made_again),
                                       cmocka_unit_test(record_that_stays_short_is_called_so)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
