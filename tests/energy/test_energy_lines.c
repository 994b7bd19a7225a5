/* The parts of a sink that need no thread: lines, URLs and the spool. */
#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/hash.h"
#include "energy/influx_client.h"
#include "energy/line_protocol.h"
#include "energy/sink.h"
#include "energy/spool.h"
#include "support/test.h"

static void expect_text(emlio_span got, const char *expected)
{
    char *text = emlio_span_to_text(got);
    assert_string_equal(text, expected);
    free(text);
}

static void values_cannot_break_out_of_their_place(void **state)
{
    (void)state;
    const char *const cases[][2] = {
        {"a b,c=d", "m,t=a\\ b\\,c\\=d f=\"a b,c=d\" -1\n"},
        {"\"q\"", "m,t=\"q\" f=\"\\\"q\\\"\" -1\n"},
        {"a\\b\\", "m,t=a\\b\\x5c f=\"a\\\\b\\\\\" -1\n"},
        {"\\,", "m,t=\\x5c\\, f=\"\\\\,\" -1\n"},
        {"\n\xff", "m,t=\\x0a\\xff f=\"\\\\x0a\\\\xff\" -1\n"},
        {"", "m f=\"\" -1\n"},
    };
    for (size_t i = 0; i < EMLIO_COUNT(cases); i++) {
        emlio_bytes out = {0};
        emlio_lp_writer line = emlio_lp_begin(&out, "m");
        emlio_lp_tag(&line, "t", cases[i][0]);
        emlio_lp_number(&line, "nan", NAN);
        emlio_lp_text(&line, "f", cases[i][0]);
        emlio_lp_number(&line, "inf", -INFINITY);
        emlio_lp_end(&line, -1);
        expect_text(emlio_bytes_span(&out), cases[i][1]);
        emlio_bytes_free(&out);
    }
}

static void numbers_of_any_size_keep_their_digits(void **state)
{
    (void)state;
    for (uint64_t i = 0; i < 5000; i++) {
        double value = ldexp((double)(int64_t)emlio_mix(i), (int)(i % 400) - 260);
        emlio_bytes out = {0};
        emlio_lp_writer line = emlio_lp_begin(&out, "m");
        emlio_lp_number(&line, "f", value);
        emlio_lp_end(&line, 0);
        char *text = emlio_span_to_text(emlio_bytes_span(&out)), *end;
        assert_true(fabs(strtod(text + strlen("m f="), &end) - value) <= 1e-11 * fabs(value));
        assert_string_equal(end, " 0\n");
        free(text);
        emlio_bytes_free(&out);
    }
}

static void every_spelling_of_a_url_gives_one_address(void **state)
{
    (void)state;
    static const char v1[] = "http://h:8086/write?db=x";
    static const char v2[] = "http://h:8086/api/v2/write?org=o&bucket=b";
    const char *const cases[][4] = {
        /* as typed, where lines go, user, password */
        {v1, v1},
        {"http://h:8086?db=x", v1},
        {"HTTP://h:8086/x/", v1},
        {"http://h:8086/query?precision=s&db=x&", v1},
        {"http://me:p%40s+s@h:8086/x", v1, "me", "p@s+s"},
        {"http://h:8086/write?u=me&p=a%26b+c&db=x", v1, "me", "a&b+c"},
        {v2, v2},
        {"http://h:8086?bucket=b&org=o&precision=ms", v2},
        {"http://h:8086/b?org=o", v2},
        {"http://:t0k==@h:8086/api/v2?org=o&bucket=b", v2, NULL, "t0k=="},
        {"http://h:8086/?org=o&bucket=b&token=t0k==", v2, NULL, "t0k=="},
        {"https://h/a/b/x?rp=r", "https://h/a/b/write?db=x&rp=r"},
        {"https://h/a?db=x+y%2f", "https://h/a/write?db=x%20y%2F"},
        {"http://[::1]:1/a/api/v2/write?org=My Org&bucket=b",
         "http://[::1]:1/a/api/v2/write?org=My%20Org&bucket=b"},
    };
    unsetenv("INFLUX_TOKEN");
    for (size_t i = 0; i < EMLIO_COUNT(cases); i++) {
        emlio_influx_url url;
        assert_true(emlio_influx_is_url(cases[i][0]));
        assert_int_equal(emlio_influx_url_parse(cases[i][0], &url, NULL), EMLIO_OK);
        assert_string_equal(url.write, cases[i][1]);
        assert_string_equal(url.user ? url.user : "-", cases[i][2] ? cases[i][2] : "-");
        assert_string_equal(url.password ? url.password : "-", cases[i][3] ? cases[i][3] : "-");
        emlio_influx_url_free(&url);
    }
}

static void a_wrong_url_is_explained_without_its_secret(void **state)
{
    (void)state;
    const char *const cases[][2] = {
        {"udp://me:secret@h:8089/x", "not udp://"},
        {"h:8086/write?db=x&p=secret", "http://"},
        {"me:secret@h:8086", "http://"},
        {"http:/me:secret@h/x", "http://"},
        {"http:///x?p=secret", "no host"},
        {"http://me:secret@h:8086", "one database"},
        {"http://h/write?bucket=b&p=secret", "one database"},
        {"http://h/api/v2/write?db=x&p=secret", "one database"},
        {"http://h?db=x&bucket=b&p=secret", "one database"},
        {"http://h?db=&p=secret", "one database"},
        {"http://h?db=x&p=a&secret", "%26"},
        {"http://h?db=x&p=a#secret", "%23"},
        {"http://me:a/secret@h/x", "%2F"},
        {"http://me:1/secret@h/x", "%2F"},
        {"http://secret@h/x", "no password"},
        {"http://h?db=x%00&p=secret", "%00"},
        {"http://h?db=x&token=secret%0d%0aHost:", "newline"},
    };
    unsetenv("INFLUX_TOKEN");
    for (size_t i = 0; i < EMLIO_COUNT(cases); i++) {
        emlio_influx *influx;
        emlio_error err;
        assert_true(emlio_influx_is_url(cases[i][0]));
        assert_int_equal(emlio_influx_open(cases[i][0], &influx, &err), EMLIO_EINVAL);
        if (!strstr(err.message, cases[i][1]) || strstr(err.message, "secret"))
            fail_msg("%s: %s", cases[i][0], err.message);
    }
    assert_false(emlio_influx_is_url("run-12:30.lp"));
    assert_false(emlio_influx_is_url("./h:8086"));
    assert_false(emlio_influx_is_url("logs/db=a/run.lp"));
}

static void batch_events_leave_the_last_quarter_to_other_lines(void **state)
{
    (void)state;
    const char lines[] = "e,kind=batch_sent 1\ne,kind=epoch_end  2\ne,kind=batch_sent 3\n"
                         "e,kind=epoch_end  4\ne,kind=epoch_end  5\n";
    emlio_bytes kept = {0};
    assert_int_equal(emlio_sink_admit(&kept, emlio_span_of(lines), 100, 160), 2);
    expect_text(emlio_bytes_span(&kept),
                "e,kind=batch_sent 1\ne,kind=epoch_end  2\ne,kind=epoch_end  4\n");
    emlio_bytes_free(&kept);
}

typedef struct spools {
    char folder[32];
    emlio_spool *a, *b, *elsewhere;
} spools;

static int open_spools(void **state)
{
    static spools s;
    s = (spools){.folder = "/tmp/emlio-test-XXXXXX"};
    *state = &s;
    return !mkdtemp(s.folder) || emlio_spool_open(s.folder, "db", &s.a, NULL) ||
           emlio_spool_open(s.folder, "db", &s.b, NULL) ||
           emlio_spool_open(s.folder, "other", &s.elsewhere, NULL);
}

static glob_t find(const spools *s, const char *pattern)
{
    char text[64];
    glob_t found = {0};
    snprintf(text, sizeof text, "%s/%s", s->folder, pattern);
    glob(text, 0, NULL, &found);
    return found;
}

/* Fails if a file is left. */
static int close_spools(void **state)
{
    spools *s = *state;
    emlio_spool_close(s->a);
    emlio_spool_close(s->b);
    emlio_spool_close(s->elsewhere);
    glob_t found = find(s, "*");
    for (size_t i = 0; i < found.gl_pathc; i++)
        rmdir(found.gl_pathv[i]);
    globfree(&found);
    return rmdir(s->folder);
}

static void add(emlio_spool *spool, const char *lines)
{
    assert_int_equal(emlio_spool_add(spool, emlio_span_of(lines), NULL), EMLIO_OK);
}

static void expect_claim(emlio_spool *spool, const char *expected)
{
    emlio_span lines;
    assert_true(emlio_spool_claim(spool, &lines));
    expect_text(lines, expected);
}

static void each_spooled_line_goes_to_one_sink(void **state)
{
    spools *s = *state;
    emlio_span lines;
    add(s->a, "1\n");
    add(s->a, "2\n3\n");
    assert_false(emlio_spool_claim(s->elsewhere, &lines));
    expect_claim(s->b, "1\n2\n3\n");
    assert_false(emlio_spool_claim(s->a, &lines));
    add(s->a, "4\n");
    assert_int_equal(emlio_spool_measure(s->b).lines, 4);
    assert_int_equal(emlio_spool_measure(s->b).bytes, 8);

    assert_int_equal(emlio_spool_release(s->b, 0), 0);
    expect_claim(s->a, "1\n2\n3\n");
    expect_claim(s->b, "4\n");
    assert_int_equal(emlio_spool_release(s->b, 2), 0);
    assert_int_equal(emlio_spool_release(s->a, 2), 0);
    expect_claim(s->b, "2\n3\n");
    assert_int_equal(emlio_spool_release(s->b, 4), 0);

    add(s->a, "5\n"); /* the piece that it was adding to is gone */
    expect_claim(s->b, "5\n");
    assert_int_equal(emlio_spool_release(s->b, 2), 0);
}

static void a_piece_cut_anywhere_gives_its_whole_lines_and_counts_the_rest(void **state)
{
    spools *s = *state;
    const char text[] = "m 1\nm 2\nm 3\n";
    for (size_t size = 0; size <= strlen(text); size++) {
        add(s->a, text);
        glob_t found = find(s, "*/*.lp");
        assert_int_equal(found.gl_pathc, 1);
        assert_int_equal(truncate(found.gl_pathv[0], (off_t)size), 0);
        globfree(&found);
        emlio_span lines;
        assert_true(emlio_spool_claim(s->b, &lines));
        assert_true(emlio_span_equal(lines, (emlio_span){(const uint8_t *)text, size / 4 * 4}));
        assert_int_equal(emlio_spool_release(s->b, lines.size), 3 - size / 4);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_cannot_break_out_of_their_place),
        cmocka_unit_test(numbers_of_any_size_keep_their_digits),
        cmocka_unit_test(every_spelling_of_a_url_gives_one_address),
        cmocka_unit_test(a_wrong_url_is_explained_without_its_secret),
        cmocka_unit_test(batch_events_leave_the_last_quarter_to_other_lines),
        cmocka_unit_test_setup_teardown(each_spooled_line_goes_to_one_sink, open_spools,
                                        close_spools),
        cmocka_unit_test_setup_teardown(
            a_piece_cut_anywhere_gives_its_whole_lines_and_counts_the_rest, open_spools,
            close_spools),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
