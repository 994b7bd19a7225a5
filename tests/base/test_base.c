#include <stdlib.h>
#include <string.h>

#include "base/buffer_pool.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/options.h"
#include "base/parallel_for.h"
#include "base/text.h"
#include "base/util.h"
#include "support/test.h"

static uint32_t bitwise_crc32c(const uint8_t *data, size_t size)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= data[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    }
    return ~crc;
}

static void crc32c_is_right_at_any_size_alignment_and_split(void **state)
{
    (void)state;
    assert_int_equal(emlio_crc32c(0, "123456789", 9), 0xe3069283);
    uint8_t data[1200];
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (uint8_t)emlio_mix(i);
    for (size_t size = 0; size < 1100; size++) {
        const uint8_t *from = data + size % 67;
        size_t split = emlio_mix(size) % (size + 1);
        assert_int_equal(emlio_crc32c(emlio_crc32c(0, from, split), from + split, size - split),
                         bitwise_crc32c(from, size));
    }
}

static void names_cannot_forge_lines_or_break_utf8(void **state)
{
    (void)state;
    const char *const cases[][2] = {
        {"caf\xc3\xa9 \xf0\x9f\x90\x88", "caf\xc3\xa9 \xf0\x9f\x90\x88"},
        {"a\nb\x1b[0m", "a\\x0ab\\x1b[0m"},
        {"\xe9t\xc3", "\\xe9t\\xc3"},
        {"\xc0\xaf\xed\xa0\x80", "\\xc0\\xaf\\xed\\xa0\\x80"},
        {"\xc2\x9b", "\\xc2\\x9b"},
    };
    char out[64];
    for (size_t i = 0; i < EMLIO_COUNT(cases); i++) {
        emlio_text_printable(out, sizeof out, cases[i][0]);
        assert_string_equal(out, cases[i][1]);
    }
    emlio_text_printable(out, 5, cases[0][0]);
    assert_string_equal(out, "caf");
}

typedef struct limits {
    uint64_t size;
    int64_t time;
} limits;

static const emlio_option limit_options[] = {
    {"size", EMLIO_OPTION_SIZE, EMLIO_OPTION_AT(limits, size), .initial = "1K"},
    {"time", EMLIO_OPTION_TIME, EMLIO_OPTION_AT(limits, time)},
    {0}};

static void sizes_and_times_take_units(void **state)
{
    (void)state;
    limits read;
    const struct {
        const char *size, *time;
        uint64_t bytes;
        int64_t nanoseconds;
    } good[] = {{"size=4096", "time=90", 4096, 90 * EMLIO_SECOND},
                {"size=64M", "time=250ms", 64 * EMLIO_MIB, 250 * EMLIO_MS},
                {"size=8GiB", "time=12h", 8 * EMLIO_GIB, 43200 * EMLIO_SECOND},
                {"size=1.5kb", "time=0.5s", 1536, 500 * EMLIO_MS}};
    for (size_t i = 0; i < EMLIO_COUNT(good); i++) {
        const char *options[] = {good[i].size, good[i].time, NULL};
        assert_int_equal(emlio_options_read(limit_options, options, &read, NULL), EMLIO_OK);
        assert_int_equal(read.size, good[i].bytes);
        assert_int_equal(read.time, good[i].nanoseconds);
    }
    const char *const bad[] = {"size=",  "size=-1",  "size=3X",  "size=1e30", "size=nan",
                               "time=0", "time=nan", "time=5yr", "sizes=1",   "size"};
    for (size_t i = 0; i < EMLIO_COUNT(bad); i++)
        assert_int_equal(emlio_options_set(limit_options, bad[i], &read, NULL), EMLIO_EINVAL);
}

static void options_set_only_their_own_members(void **state)
{
    (void)state;
    typedef struct settings {
        bool fast, next_to_fast;
        uint32_t count, next_to_count;
        limits nested;
        uint64_t bounded;
        const char *path, *text;
    } settings;
    const emlio_option table[] = {
        {"speed", EMLIO_OPTION_CHOICE, EMLIO_OPTION_AT(settings, fast),
         .choices = (const char *const[]){"slow", "fast", NULL}, .initial = "fast"},
        {"count", EMLIO_OPTION_INT, EMLIO_OPTION_AT(settings, count), .max = 9, .initial = "3"},
        {.type = EMLIO_OPTION_GROUP, EMLIO_OPTION_AT(settings, nested), .group = limit_options},
        {"bounded", EMLIO_OPTION_SIZE, EMLIO_OPTION_AT(settings, bounded), .min = 4096,
         .max = 64 * EMLIO_MIB},
        {"path", EMLIO_OPTION_PATH, EMLIO_OPTION_AT(settings, path)},
        {"text", EMLIO_OPTION_TEXT, EMLIO_OPTION_AT(settings, text)},
        {0}};
    settings s = {.next_to_fast = true, .next_to_count = 7, .bounded = 5};
    emlio_strvec options = {0};
    setenv("HOME", "/home/user", 1);
    const char *const given[] = {"count=4", "time=2", "path=~/a", "text=~/a", NULL};
    assert_int_equal(emlio_options_expand_home(table, given, &options, NULL), EMLIO_OK);
    assert_int_equal(emlio_options_read(table, emlio_strvec_view(&options).items, &s, NULL),
                     EMLIO_OK);
    assert_true(s.fast && s.next_to_fast && s.count == 4 && s.next_to_count == 7);
    assert_true(s.nested.size == 1024 && s.nested.time == 2 * EMLIO_SECOND && s.bounded == 5);
    assert_string_equal(s.path, "/home/user/a");
    assert_string_equal(s.text, "~/a");
    emlio_strvec_free(&options);

    emlio_error err;
    assert_int_equal(emlio_options_set(table, "bounded=65M", &s, &err), EMLIO_EINVAL);
    assert_string_equal(err.message, "bounded must be from 4K to 64M, not '65M'");
}

static void buffers_are_reused_and_outlive_their_pool(void **state)
{
    (void)state;
    emlio_buffer_pool *pool = emlio_buffer_pool_new(64 * EMLIO_MIB);
    emlio_buffer *kept[40];
    for (size_t i = 0; i < EMLIO_COUNT(kept); i++) {
        size_t size = i * i * i * 37;
        emlio_buffer *first = emlio_buffer_pool_take(pool, size);
        uintptr_t address = (uintptr_t)emlio_buffer_data(first);
        emlio_buffer_release(first);
        kept[i] = emlio_buffer_pool_take(pool, size);
        assert_int_equal((uintptr_t)emlio_buffer_data(kept[i]) % 64, 0);
        assert_true(size < EMLIO_MIB || (uintptr_t)emlio_buffer_data(kept[i]) == address);
        memset(emlio_buffer_data(kept[i]), (int)i, size);
    }
    assert_null(emlio_buffer_pool_take(pool, SIZE_MAX));
    emlio_buffer_pool_close(pool);
    for (size_t i = 0; i < EMLIO_COUNT(kept); i++) {
        for (size_t at = 0; at < i * i * i * 37; at += 997)
            assert_int_equal(emlio_buffer_data(kept[i])[at], i);
        emlio_buffer_release(kept[i]);
    }
}

static emlio_status fail_from_300(emlio_parallel *run, void *context, size_t number,
                                  emlio_error *err)
{
    (void)run;
    ((bool *)context)[number] = true;
    return number < 300 ? EMLIO_OK : emlio_fail(err, EMLIO_EDATA, "job %zu", number);
}

static void parallel_jobs_report_their_lowest_failure(void **state)
{
    (void)state;
    for (int trial = 0; trial < 20; trial++) {
        bool ran[1000] = {false};
        emlio_error err;
        assert_int_equal(emlio_parallel_for(fail_from_300, ran, 1000, "", NULL, &err), EMLIO_EDATA);
        assert_string_equal(err.message, "job 300");
        assert_null(memchr(ran, false, 300));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(crc32c_is_right_at_any_size_alignment_and_split),
        cmocka_unit_test(names_cannot_forge_lines_or_break_utf8),
        cmocka_unit_test(sizes_and_times_take_units),
        cmocka_unit_test(options_set_only_their_own_members),
        cmocka_unit_test(buffers_are_reused_and_outlive_their_pool),
        cmocka_unit_test(parallel_jobs_report_their_lowest_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
