/* The table against an array, slabs cut short at every write, and the rate estimator on a moved
 * clock. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hashmap.h"
#include "base/thread.h"
#include "base/util.h"
#include "cache/disk_tier.h"
#include "cache/ram_tier.h"
#include "cache/rate_estimator.h"
#include "cache/slab.h"
#include "support/test.h"

enum {
    KEYS = 300,
    SLAB_SIZE = 2000,
    LONGEST = 200,
    THREADS = 4
};

static void a_table_agrees_with_an_array(void **state)
{
    (void)state;
    emlio_hashmap table = {0};
    uint64_t values[KEYS] = {0};
    for (uint64_t step = 1; step < 50000; step++) {
        uint64_t draw = emlio_mix(step), key = draw % KEYS, other = (draw >> 20) % KEYS;
        values[key] = draw >> 63 ? step : 0;
        if (values[key])
            assert_true(emlio_hashmap_put(&table, key, (emlio_hashmap_value){step}));
        else
            emlio_hashmap_remove(&table, key);
        assert_int_equal(emlio_hashmap_get(&table, other).number, values[other]);
    }
    size_t count = 0;
    for (size_t key = 0; key < KEYS; key++)
        count += values[key] != 0;
    assert_int_equal(table.count, count);
    emlio_hashmap_free(&table);
}

static emlio_cache_entry entry_of(uint64_t number, uint8_t data[LONGEST])
{
    uint32_t size = (uint32_t)(emlio_mix(number) % LONGEST);
    for (uint32_t i = 0; i < size; i++)
        data[i] = (uint8_t)emlio_hash_number(number, i);
    return (emlio_cache_entry){data, size, emlio_crc32c(0, data, size), number, NULL};
}

static bool is_entry(uint64_t number, emlio_cache_entry *got)
{
    uint8_t data[LONGEST];
    emlio_cache_entry wanted = entry_of(number, data);
    bool same = got->size == wanted.size && got->note == number &&
                emlio_crc32c(0, got->data, got->size) == wanted.crc;
    emlio_buffer_release(got->buffer);
    return same;
}

typedef struct reader {
    int fd;
    emlio_buffer_pool *pool;
    unsigned sound;
} reader;

static void read_row(void *context, const emlio_slab_row *row)
{
    reader *r = context;
    emlio_cache_entry got;
    if (emlio_slab_read(r->fd, row, r->pool, &got) != EMLIO_OK)
        return;
    assert_true(is_entry(row->key.number, &got));
    r->sound++;
}

static void a_flipped_bit_costs_a_slab_at_most_one_entry(void **state)
{
    (void)state;
    reader r = {memfd_create("slab", 0), emlio_buffer_pool_new(0), 0};
    assert_int_equal(ftruncate(r.fd, SLAB_SIZE), 0);
    emlio_slab slab = {.size = SLAB_SIZE};
    uint8_t data[LONGEST], image[SLAB_SIZE];
    for (emlio_cache_entry e = entry_of(0, data); emlio_slab_fits(&slab, e.size);
         e = entry_of(slab.rows, data))
        assert_true(emlio_slab_append(&slab, r.fd, (emlio_cache_key){7, slab.rows}, &e));
    emlio_slab_seal(&slab, r.fd);
    assert_true(slab.rows > 10);
    assert_int_equal(pread(r.fd, image, SLAB_SIZE, 0), SLAB_SIZE);
    for (size_t place = 0; place < SLAB_SIZE; place++) {
        image[place] ^= 1 << place % 8;
        assert_int_equal(pwrite(r.fd, image, SLAB_SIZE, 0), SLAB_SIZE);
        image[place] ^= 1 << place % 8;
        r.sound = 0;
        emlio_slab_scan(&(emlio_slab){.size = SLAB_SIZE}, r.fd, read_row, &r);
        assert_in_range(r.sound, slab.rows - 1, slab.rows);
    }
    emlio_buffer_pool_close(r.pool);
    close(r.fd);
}

typedef struct user {
    emlio_ram_tier *ram;
    emlio_disk_tier *disk;
    emlio_buffer_pool *pool;
    uint64_t seed, hits, wrong;
} user;

static void *use_tiers(void *argument)
{
    user *u = argument;
    for (uint64_t step = 0; step < 3000; step++) {
        uint64_t draw = emlio_hash_number(u->seed, step);
        emlio_cache_key key = {1, draw % (UINT64_C(4) * KEYS)};
        uint8_t data[LONGEST];
        emlio_cache_entry entry = entry_of(key.number, data), got;
        bool in_ram = draw >> 63;
        if (in_ram ? emlio_ram_get(u->ram, key, u->pool, &got)
                   : emlio_disk_get(u->disk, key, u->pool, &got)) {
            u->hits++;
            u->wrong += !is_entry(key.number, &got);
        } else if (in_ram) {
            emlio_ram_put(u->ram, key, &entry);
        } else if (emlio_disk_has_room(u->disk, entry.size)) {
            emlio_disk_put(u->disk, key, &entry);
        }
        if (step % 16 == 0)
            emlio_ram_drop(u->ram, key);
        u->wrong += emlio_ram_used(u->ram) > 64 * EMLIO_KIB;
    }
    return NULL;
}

static void threads_share_the_tiers(void **state)
{
    (void)state;
    char folder[] = "cache-XXXXXX";
    assert_non_null(mkdtemp(folder));
    emlio_ram_tier *ram = emlio_ram_new(64 * EMLIO_KIB);
    emlio_buffer_pool *pool = emlio_buffer_pool_new(0);
    emlio_disk_tier *disks[2];
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(emlio_disk_open(folder, 150 * EMLIO_KIB, 1, NULL, &disks[i], NULL), 0);
    user users[THREADS];
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        users[i] = (user){ram, disks[i % 2], pool, .seed = i};
        assert_int_equal(emlio_thread_start(&threads[i], "user", use_tiers, &users[i], NULL), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(users[i].wrong, 0);
        assert_true(users[i].hits > 300);
    }
    emlio_disk_close(disks[0]);
    emlio_disk_close(disks[1]);
    emlio_ram_free(ram);
    emlio_buffer_pool_close(pool);

    /* With a limit of nothing, only the lock is left. */
    assert_int_equal(emlio_disk_open(folder, 0, 1, NULL, &disks[0], NULL), 0);
    emlio_disk_close(disks[0]);
    char lock[64];
    snprintf(lock, sizeof lock, "%s/emlio.lock", folder);
    assert_int_equal(unlink(lock), 0);
    assert_int_equal(rmdir(folder), 0);
}

static emlio_rate_estimator measured(double rate, int64_t excused, int64_t *now)
{
    emlio_rate_estimator pace = {0};
    for (int64_t end = *now + 3 * EMLIO_SECOND; *now < end;) {
        emlio_rate_begin(&pace, EMLIO_MIB, *now);
        *now += (int64_t)(EMLIO_MIB / rate * 1e9) + excused;
        emlio_rate_end(&pace, EMLIO_MIB, true, excused, *now);
    }
    return pace;
}

/* How much of a window of 32 MiB goes to the tier. */
static unsigned share_of(emlio_rate_estimator tier, const emlio_rate_estimator *origin, int64_t now)
{
    int64_t allowance = emlio_rate_allowance(origin, 32 * EMLIO_MIB, now);
    unsigned taken = 0;
    for (; taken < 32 && emlio_rate_suffices(&tier, EMLIO_MIB, allowance, now); taken++)
        emlio_rate_begin(&tier, EMLIO_MIB, now);
    return taken;
}

static void only_a_tier_that_is_much_slower_than_the_origin_is_passed_over(void **state)
{
    (void)state;
    int64_t now = 0;
    emlio_rate_estimator fast = measured(1e9, 0, &now), slow = measured(10e6, 0, &now);
    assert_int_equal(share_of(measured(2e9, 0, &now), &fast, now), 32);
    assert_int_equal(share_of(measured(0.5e9, 0, &now), &fast, now), 32);
    assert_in_range(share_of(measured(50e6, 0, &now), &fast, now), 4, 10);
    assert_int_equal(share_of(measured(5e6, 0, &now), &slow, now), 32);
    assert_int_equal(share_of(measured(1e9, EMLIO_SECOND, &now), &fast, now), 32);

    emlio_rate_estimator crawling = measured(1e6, 0, &now);
    assert_int_equal(share_of(crawling, &fast, now), 0);
    assert_int_equal(share_of(crawling, &fast, now + 60 * EMLIO_SECOND), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_table_agrees_with_an_array),
        cmocka_unit_test(a_flipped_bit_costs_a_slab_at_most_one_entry),
        cmocka_unit_test(threads_share_the_tiers),
        cmocka_unit_test(only_a_tier_that_is_much_slower_than_the_origin_is_passed_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
