/* The block cache by itself, and behind a caching store whose origin the test holds, fails and
 * changes. Each test runs on both tiers. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "cache/caching_store.h"
#include "support/fakes/store.h"
#include "support/test.h"

#define BLOCK ((size_t)EMLIO_BLOCK_SIZE)
#define BIG "fake://data/big"
#define BIG_SIZE (11 * BLOCK + 5)
enum {
    SEED = 7,
    THREADS = 6,
    ROOM = 4 /* blocks that the cache holds */
};

typedef struct fixture {
    bool on_disk;
    char folder[32];
    emlio_retention retention; /* of every block */
    fake_store *origin;
    emlio_file_list *listing;
    emlio_block_cache *cache;
    emlio_read_through through;
    const emlio_store *store;
} fixture;

static emlio_retention retention_of(void *context, emlio_cache_key key)
{
    (void)key;
    return ((fixture *)context)->retention;
}

static void close_cache(fixture *f)
{
    atomic_store(&f->through.stopping, true);
    emlio_thread_pool_free(f->through.prefetchers);
    emlio_store_release(f->store);
    emlio_file_list_release(f->listing);
    emlio_block_cache_free(f->cache);
}

/* As a daemon's restart does: the origin is listed again, and only the disk tier stays. */
static void open_cache(fixture *f, const char *eviction, unsigned prefetchers)
{
    close_cache(f);
    uint64_t limit = ROOM * BLOCK + BLOCK / 2;
    f->cache = emlio_block_cache_new(
        &(emlio_block_cache_setup){.ram = f->on_disk ? 0 : limit,
                                   .disk = limit,
                                   .folder = f->on_disk ? f->folder : NULL,
                                   .eviction = emlio_eviction_named(eviction)});
    f->through = (emlio_read_through){.namespace_id = 1};
    assert_int_equal(
        emlio_block_cache_add_partition(f->cache, 1, retention_of, f, &f->through.partition, NULL),
        EMLIO_OK);
    emlio_block_cache_expire(f->through.partition, true);
    if (prefetchers > 0)
        assert_int_equal(emlio_thread_pool_new("test", prefetchers, &f->through.prefetchers, NULL),
                         EMLIO_OK);
    emlio_store_scheme scheme = fake_store_scheme(f->origin);
    assert_int_equal(emlio_file_list_scan((emlio_names){1, LIST("fake://data")},
                                          &(emlio_store_registry){&scheme, .scheme_count = 1}, true,
                                          FAKE_HANG, NULL, &f->listing, NULL),
                     EMLIO_OK);
    assert_int_equal(
        emlio_caching_store_new(&f->through, f->listing, &f->origin->base, &f->store, NULL),
        EMLIO_OK);
}

static int set_up(void **state, bool on_disk)
{
    fixture *f = *state = malloc(sizeof *f);
    *f = (fixture){on_disk, "/tmp/emlio-blocks-XXXXXX", .origin = fake_store_new()};
    assert_non_null(mkdtemp(f->folder));
    fake_store_put_pattern(f->origin, BIG, BIG_SIZE, SEED);
    open_cache(f, "steady", 0);
    return 0;
}

static int in_ram(void **state)
{
    return set_up(state, false);
}

static int on_disk(void **state)
{
    return set_up(state, true);
}

static int tear_down(void **state)
{
    fixture *f = *state;
    close_cache(f);
    assert_int_equal(f->origin->open_objects, 0);
    emlio_store_release(&f->origin->base);
    remove_tree(f->folder);
    free(f);
    return 0;
}

/* EMLIO_EDATA if the store says that the file has changed, and EMLIO_ESTATE for wrong bytes. */
static emlio_status read_big(const fixture *f, uint64_t offset, size_t size, uint64_t seed,
                             const emlio_watch *watch)
{
    emlio_range range = {.offset = offset, .size = size, .into = malloc(size)};
    emlio_stat now;
    emlio_status rc = emlio_object_open(f->store, BIG, &range.object, NULL);
    if (rc == EMLIO_OK)
        rc = emlio_store_read(&range, 1, watch, NULL, NULL);
    if (rc == EMLIO_OK)
        rc = emlio_object_restat(range.object, NULL, &now, NULL);
    if (rc == EMLIO_OK && now.version != emlio_file_list_find_path(f->listing, BIG)->stat.version)
        rc = range.got < size ? EMLIO_EDATA : EMLIO_ESTATE;
    for (size_t i = 0; i < size && rc == EMLIO_OK; i++)
        rc = i < range.got && range.into[i] == fake_byte(seed, offset + i) ? rc : EMLIO_ESTATE;
    emlio_object_close(range.object);
    free(range.into);
    return rc;
}

static void expect_read(const fixture *f, uint64_t block)
{
    assert_int_equal(read_big(f, block * BLOCK + 20000, 30000, SEED, NULL), EMLIO_OK);
}

static bool is_cached(fixture *f, uint64_t block)
{
    emlio_block_range range =
        emlio_block_range_whole(emlio_file_list_find_path(f->listing, BIG), block);
    return emlio_block_cache_tier(f->through.partition,
                                  emlio_read_through_key(&f->through, &range)) !=
           EMLIO_BLOCK_ABSENT;
}

typedef struct reader {
    const fixture *fixture;
    uint64_t number;
    pthread_t thread;
    fake_gate waits; /* counts how often its call has said that it is waiting */
    emlio_status status;
    atomic_bool canceled;
} reader;

static bool on_event(void *context, const emlio_event *event)
{
    reader *r = context;
    if (event->kind == EMLIO_EVENT_WAITING)
        fake_gate_pass(&r->waits, NULL, NULL);
    return !atomic_load(&r->canceled);
}

static void *read_first_block(void *context)
{
    reader *r = context;
    r->status = read_big(r->fixture, 1000 * r->number, 1000, SEED, &(emlio_watch){on_event, r});
    return NULL;
}

static void start(reader *r, const fixture *f, uint64_t number, void *(*run)(void *))
{
    *r = (reader){f, .number = number};
    fake_gate_init(&r->waits);
    assert_int_equal(pthread_create(&r->thread, NULL, run, r), 0);
}

static emlio_status finish(reader *r)
{
    pthread_join(r->thread, NULL);
    return r->status;
}

/* The first has claimed block 0, and is held at the origin. The others wait for it. */
static void start_crowd(fixture *f, reader *readers)
{
    fake_gate_close(&f->origin->reads);
    start(&readers[0], f, 0, read_first_block);
    fake_gate_await(&f->origin->reads, 1);
    for (uint64_t i = 1; i < THREADS; i++)
        start(&readers[i], f, i, read_first_block);
    for (uint64_t i = 1; i < THREADS; i++)
        fake_gate_await(&readers[i].waits, 1);
}

static void simultaneous_misses_make_one_read(void **state)
{
    fixture *f = *state;
    reader readers[THREADS];
    start_crowd(f, readers);
    fake_gate_open(&f->origin->reads);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(finish(&readers[i]), EMLIO_OK);
    assert_int_equal(fake_gate_calls(&f->origin->reads), 1);
    assert_int_equal(f->origin->bytes_read, BLOCK);
    assert_int_equal(f->through.hit_bytes, 1000 * (THREADS - 1));
}

static void a_waiter_takes_over_from_a_fetch_that_was_canceled(void **state)
{
    fixture *f = *state;
    reader readers[THREADS];
    start_crowd(f, readers);
    atomic_store(&readers[1].canceled, true);
    assert_int_equal(finish(&readers[1]), EMLIO_ECANCELED);
    atomic_store(&readers[0].canceled, true);
    assert_int_equal(finish(&readers[0]), EMLIO_ECANCELED);
    fake_gate_open(&f->origin->reads);
    for (size_t i = 2; i < THREADS; i++)
        assert_int_equal(finish(&readers[i]), EMLIO_OK);
    assert_int_equal(f->origin->bytes_read, BLOCK);
}

static void a_failure_of_the_origin_is_not_cached(void **state)
{
    fixture *f = *state;
    fake_gate *gates[] = {&f->origin->opens, &f->origin->reads, &f->origin->restats};
    for (uint64_t block = 0; block < EMLIO_COUNT(gates); block++) {
        uint64_t used = emlio_block_cache_used(f->cache);
        fake_gate_fail(gates[block], 0, 1, EMLIO_ESOURCE);
        assert_int_equal(read_big(f, block * BLOCK, 10, SEED, NULL), EMLIO_ESOURCE);
        assert_int_equal(emlio_block_cache_used(f->cache), used);
        expect_read(f, block);
    }
    fake_gate_fail(&f->origin->opens, 0, 100, EMLIO_ESOURCE);
    assert_int_equal(read_big(f, 0, 3 * BLOCK, SEED, NULL), EMLIO_OK);
}

static void a_file_that_changes_never_gives_other_bytes(void **state)
{
    fixture *f = *state;
    expect_read(f, 1);
    reader r;
    fake_gate_close(&f->origin->reads);
    start(&r, f, 0, read_first_block);
    fake_gate_await(&f->origin->reads, 2);
    fake_store_put_pattern(f->origin, BIG, BIG_SIZE, SEED + 1);
    fake_gate_open(&f->origin->reads);
    assert_int_equal(finish(&r), EMLIO_EDATA);
    assert_false(is_cached(f, 0));
    expect_read(f, 1);
    assert_int_equal(read_big(f, BLOCK, 2 * BLOCK, SEED, NULL), EMLIO_EDATA);

    open_cache(f, "steady", 0);
    assert_int_equal(read_big(f, 0, 3 * BLOCK, SEED + 1, NULL), EMLIO_OK);
    fake_store_remove(f->origin, BIG);
    assert_int_equal(read_big(f, 5 * BLOCK, 1, SEED + 1, NULL), EMLIO_EDATA);
}

static void a_full_cache_reads_only_what_is_asked_until_a_block_is_hot(void **state)
{
    fixture *f = *state;
    for (uint64_t block = 0; block < ROOM; block++)
        expect_read(f, block);
    expect_read(f, ROOM);
    assert_int_equal(f->origin->bytes_read, ROOM * BLOCK + 30000);
    /* Ghosts are dated to the millisecond, and count only reads after the victim's last use. */
    for (int i = 0; i < 1000 && !is_cached(f, ROOM); i++)
        assert_int_equal(read_big(f, ROOM * BLOCK, BLOCK, SEED, NULL), EMLIO_OK);
    assert_true(is_cached(f, ROOM));
    assert_false(is_cached(f, 0));
    assert_true(is_cached(f, 1));
}

static void *read_anywhere(void *context)
{
    reader *r = context;
    for (uint64_t i = 0; i < 40 && r->status == EMLIO_OK; i++) {
        uint64_t draw = emlio_hash_number(r->number, i), offset = draw % BIG_SIZE;
        size_t size = i % 10 ? 1 + (draw >> 50) : BLOCK + 1;
        r->status = read_big(r->fixture, offset, EMLIO_MIN(size, BIG_SIZE - offset), SEED, NULL);
    }
    return NULL;
}

static void readers_get_the_right_bytes_while_blocks_are_evicted(void **state)
{
    fixture *f = *state;
    open_cache(f, "lru", 0);
    reader readers[THREADS];
    for (uint64_t i = 0; i < THREADS; i++)
        start(&readers[i], f, i, read_anywhere);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(finish(&readers[i]), EMLIO_OK);
    assert_true(f->origin->bytes_read > BIG_SIZE);
    assert_true(emlio_block_cache_used(f->cache) <= emlio_block_cache_capacity(f->cache));
}

static void claimed_blocks_are_never_evicted(void **state)
{
    fixture *f = *state;
    open_cache(f, "lru", 0);
    emlio_cache_partition *partition = f->through.partition;
    emlio_cache_key keys[ROOM + 1];
    for (uint64_t i = 0; i <= ROOM; i++) {
        keys[i] = (emlio_cache_key){9, i};
        assert_int_equal(emlio_block_cache_claim(partition, keys[i], BLOCK, 1, 0),
                         i < ROOM ? EMLIO_CLAIM_GRANTED : EMLIO_CLAIM_REFUSED);
    }
    assert_int_equal(emlio_block_cache_claim(partition, keys[0], BLOCK, 1, 0), EMLIO_CLAIM_PENDING);
    uint8_t *data = calloc(1, BLOCK);
    assert_false(emlio_block_cache_read(partition, keys[0], 0, 1, data));
    assert_true(emlio_block_cache_fill(partition, keys[0], data));
    assert_int_equal(emlio_block_cache_claim(partition, keys[0], BLOCK, 1, 0), EMLIO_CLAIM_CACHED);
    assert_false(emlio_block_cache_read(partition, keys[0], BLOCK - 1, 2, data));
    assert_int_equal(emlio_block_cache_claim(partition, keys[ROOM], BLOCK, 1, 0),
                     EMLIO_CLAIM_GRANTED);
    for (uint64_t i = 1; i <= ROOM; i++)
        assert_false(emlio_block_cache_fill(partition, keys[i], NULL));
    assert_int_equal(emlio_block_cache_used(f->cache), 0);
    free(data);
}

static void pinned_blocks_stay_until_they_are_freed(void **state)
{
    fixture *f = *state;
    open_cache(f, "lru", 0);
    f->retention = (emlio_retention){.pinned = true, .ttl = 1};
    for (uint64_t block = 0; block < 2 * ROOM; block++)
        expect_read(f, block);
    emlio_block_cache_expire(f->through.partition, true);
    for (uint64_t block = 0; block < 2 * ROOM; block++)
        assert_int_equal(is_cached(f, block), block < ROOM);
    assert_false(emlio_block_cache_expire(f->through.partition, false));

    f->retention = (emlio_retention){.freed_at = emlio_wall_microseconds() + 1000000};
    emlio_block_cache_expire(f->through.partition, true);
    assert_int_equal(emlio_block_cache_used(f->cache), 0);
    expect_read(f, 0);
    assert_true(is_cached(f, 0));
}

static void only_the_disk_outlives_the_cache(void **state)
{
    fixture *f = *state;
    assert_int_equal(read_big(f, BIG_SIZE - BLOCK, BLOCK, SEED, NULL), EMLIO_OK);
    f->origin->bytes_read = 0;
    open_cache(f, "steady", 0);
    assert_int_equal(read_big(f, BIG_SIZE - BLOCK, BLOCK, SEED, NULL), EMLIO_OK);
    assert_int_equal(f->origin->bytes_read, f->on_disk ? 0 : BLOCK + 5);

    remove_tree(f->folder);
    assert_int_equal(read_big(f, BIG_SIZE - BLOCK, BLOCK, SEED, NULL), EMLIO_OK);
}

static void prefetch(const fixture *f, uint64_t offset, size_t size)
{
    emlio_range range = {.offset = offset, .size = size};
    assert_int_equal(emlio_object_open(f->store, BIG, &range.object, NULL), EMLIO_OK);
    assert_int_equal(emlio_store_read(&range, 1, NULL, NULL, NULL), EMLIO_OK);
    emlio_object_close(range.object);
}

static void a_reader_waits_for_a_prefetch_that_has_not_begun(void **state)
{
    fixture *f = *state;
    open_cache(f, "lru", 1);
    fake_gate_close(&f->origin->reads);
    prefetch(f, BLOCK, BLOCK);
    prefetch(f, 0, 1);
    reader r;
    start(&r, f, 0, read_first_block);
    fake_gate_await(&r.waits, 1);
    fake_gate_open(&f->origin->reads);
    assert_int_equal(finish(&r), EMLIO_OK);
    expect_read(f, 1);
    assert_int_equal(f->origin->bytes_read, 2 * BLOCK);

    /* Such a cache is not filled by reads. */
    expect_read(f, 2);
    assert_int_equal(f->origin->bytes_read, 2 * BLOCK + 30000);
}

static void a_prefetch_that_fails_or_hangs_harms_nobody(void **state)
{
    fixture *f = *state;
    open_cache(f, "lru", 1);
    fake_gate_fail(&f->origin->reads, 0, 1, EMLIO_ESOURCE);
    prefetch(f, 0, 1);
    expect_read(f, 0);
    fake_gate_close(&f->origin->reads);
    prefetch(f, BLOCK, 2 * BIG_SIZE);
    fake_gate_await(&f->origin->reads, 3);
}

static void paths_that_were_not_listed_are_the_origins(void **state)
{
    fixture *f = *state;
    fake_store_put(f->origin, "fake://beside", "index", 5);
    char text[8] = "";
    emlio_range range = {.size = sizeof text, .into = (uint8_t *)text};
    assert_int_equal(emlio_object_open(f->store, "fake://beside", &range.object, NULL), EMLIO_OK);
    assert_int_equal(emlio_store_read(&range, 1, NULL, NULL, NULL), EMLIO_OK);
    emlio_object_close(range.object);
    assert_string_equal(text, "index");
    assert_int_equal(emlio_block_cache_used(f->cache), 0);
}

#define ON_BOTH_TIERS(test)                                                                        \
    {#test " in RAM", test, in_ram, tear_down, NULL},                                              \
    {                                                                                              \
#test " on disk", test, on_disk, tear_down, NULL                                           \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_BOTH_TIERS(simultaneous_misses_make_one_read),
        ON_BOTH_TIERS(a_waiter_takes_over_from_a_fetch_that_was_canceled),
        ON_BOTH_TIERS(a_failure_of_the_origin_is_not_cached),
        ON_BOTH_TIERS(a_file_that_changes_never_gives_other_bytes),
        ON_BOTH_TIERS(a_full_cache_reads_only_what_is_asked_until_a_block_is_hot),
        ON_BOTH_TIERS(readers_get_the_right_bytes_while_blocks_are_evicted),
        ON_BOTH_TIERS(claimed_blocks_are_never_evicted),
        ON_BOTH_TIERS(pinned_blocks_stay_until_they_are_freed),
        ON_BOTH_TIERS(only_the_disk_outlives_the_cache),
        ON_BOTH_TIERS(a_reader_waits_for_a_prefetch_that_has_not_begun),
        ON_BOTH_TIERS(a_prefetch_that_fails_or_hangs_harms_nobody),
        ON_BOTH_TIERS(paths_that_were_not_listed_are_the_origins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
