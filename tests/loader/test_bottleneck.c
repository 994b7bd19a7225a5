#include <string.h>

#include "base/hash.h"
#include "base/util.h"
#include "loader/diagnosis.h"
#include "support/test.h"

static void the_verdict_follows_the_timers(void **state)
{
    (void)state;
    /* waited, building; running, and of that waited and building; replying, daemon reading */
    static const struct {
        emlio_timers timers;
        const char *verdict;
    } cases[] = {
        {{0, 0, 0, 0, 0, 0, 0}, "trainer"},
        {{55, 95, 100, 5, 90, 900, 0}, "trainer"},   /* a cold start is left out */
        {{100, 95, 100, 99, 95, 900, 0}, "decode"},  /* whatever the network does meanwhile */
        {{100, 60, 100, 99, 60, 0, 0}, "storage"},   /* faster decoding would gain nothing */
        {{100, 5, 100, 99, 5, 400, 380}, "storage"}, /* behind a daemon */
        {{100, 5, 100, 99, 5, 400, 20}, "network"},
        {{40, 5, 100, 39, 5, 60, 1}, "network"},  /* with a trainer that does work too */
        {{100, 5, 100, 99, 5, 10, 0}, "storage"}, /* a cache's disk, in front of a daemon */
        {{100, 2, 2, 2, 2, 200, 0}, "network"},   /* all arrived with the first batch */
        {{100, 90, 0, 0, 0, 0, 0}, "decode"},     /* one batch */
    };
    for (size_t i = 0; i < EMLIO_COUNT(cases); i++) {
        emlio_time_fractions shares = emlio_time_fractions_of(&cases[i].timers);
        assert_string_equal(emlio_bottleneck_names[emlio_bottleneck_of(&shares)], cases[i].verdict);
    }
}

static int64_t any_time(uint64_t trial, uint64_t which)
{
    uint64_t random = emlio_hash_number(trial, which);
    return (int64_t)(random >> (12 + random % 52));
}

/* The timers are read at slightly different moments, so they need not add up. */
static void shares_are_shares_whatever_the_timers(void **state)
{
    (void)state;
    for (uint64_t i = 0; i < 10000; i++) {
        emlio_timers timers = {any_time(i, 0), any_time(i, 1), any_time(i, 2), any_time(i, 3),
                               any_time(i, 4), any_time(i, 5), any_time(i, 6)};
        emlio_time_fractions shares = emlio_time_fractions_of(&timers);
        for (size_t j = 0; j < EMLIO_BOTTLENECKS; j++)
            assert_true(shares.of[j] >= 0 && shares.of[j] <= 1);
        double starved = shares.of[EMLIO_BOUND_STORAGE] + shares.of[EMLIO_BOUND_NETWORK];
        assert_true(starved + shares.of[EMLIO_BOUND_TRAINER] < 1.001);
        assert_true(starved + shares.of[EMLIO_BOUND_DECODE] < 1.001);
    }
}

/* Ten idle seconds on eight CPUs, at 100 MB/s. */
static emlio_run_profile plain(emlio_bottleneck bottleneck, unsigned streams, double round_trip)
{
    return (emlio_run_profile){bottleneck,           .scattered = true,
                               .threads = 8,         .cpus = 8,
                               .streams = streams,   .seconds = 10,
                               .cpu_seconds = 1,     .rate = 100e6,
                               .origin_rate = 100e6, .round_trip = round_trip,
                               .ahead = 100e6,       .receive_limit = 6 << 20};
}

static bool mentions(const emlio_run_profile *situation, const char *words)
{
    emlio_strvec advice = {0};
    assert_true(emlio_diagnosis_advise(situation, &advice));
    bool found = false;
    for (size_t i = 0; i < advice.count; i++)
        found |= strstr(advice.items[i], words) != NULL;
    emlio_strvec_free(&advice);
    return found;
}

static void expect(const emlio_run_profile *situation, const char *cause, const char *words)
{
    assert_string_equal(emlio_cause_names[emlio_cause_of(situation)], cause);
    if (!mentions(situation, words))
        fail_msg("the advice for %s lacks '%s'", cause, words);
}

static void decoding_lacks_threads_or_cores(void **state)
{
    (void)state;
    emlio_run_profile s = plain(EMLIO_BOUND_DECODE, 0, 0);
    expect(&s, "assembly", "as fast as they can");
    s.decodes = true;
    expect(&s, "shared_cores", "only 0.1 of 8 CPUs");
    s.cpu_seconds = 78;
    expect(&s, "cores", "Add CPUs");
    s.threads = 2;
    s.cpu_seconds = 20;
    expect(&s, "threads", "--threads 8");
}

static void a_long_link_is_held_back_or_full(void **state)
{
    (void)state;
    emlio_run_profile s = plain(EMLIO_BOUND_NETWORK, 14, 0.1);
    expect(&s, "link", "100 MB/s");
    assert_false(mentions(&s, "--no-crops"));
    s.decodes = s.crops_off = true;
    expect(&s, "link", "--no-crops");
    s.receive_limit = 1.5e6;
    expect(&s, "tcp_buffers", "tcp_rmem");
    s.ahead = 12e6;
    expect(&s, "prefetch", "Set --prefetch-bytes");
    s.capped = true;
    expect(&s, "prefetch", "Leave out --prefetch-bytes");

    s = plain(EMLIO_BOUND_NETWORK, 32, 0.1);
    s.origin_rate = s.rate = 900e6;
    s.receive_limit = 64e6;
    s.ahead = 600e6;
    expect(&s, "tcp_buffers", "tcp_wmem");
    s.cpu_seconds = 75;
    expect(&s, "copying", "7.5 of 8 CPUs");
}

static void storage_is_named_by_where_it_is(void **state)
{
    (void)state;
    emlio_run_profile s = plain(EMLIO_BOUND_STORAGE, 0, 0);
    expect(&s, "disk", "emlio serve");
    s = plain(EMLIO_BOUND_STORAGE, 0, 0.03);
    expect(&s, "bucket", "--shuffle block");
    assert_true(mentions(&s, " MB/s, "));
    s.scattered = false;
    assert_false(mentions(&s, "--shuffle"));
    s.ahead = 4e6;
    expect(&s, "prefetch", "30 ms");
    s = plain(EMLIO_BOUND_STORAGE, 2, 0.001);
    expect(&s, "daemon_storage", "Give the daemon a cache");
    s.cached = s.mostly_disk = true;
    expect(&s, "cache_disk", "faster disk");
}

static void a_short_run_is_doubted_unless_the_trainer_is_the_limit(void **state)
{
    (void)state;
    emlio_run_profile s = plain(EMLIO_BOUND_STORAGE, 0, 0);
    assert_false(mentions(&s, "short"));
    s.seconds = 1;
    expect(&s, "disk", "short");
    s.bottleneck = EMLIO_BOUND_TRAINER;
    expect(&s, "step", "nothing to change");
    assert_false(mentions(&s, "short"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_verdict_follows_the_timers),
        cmocka_unit_test(shares_are_shares_whatever_the_timers),
        cmocka_unit_test(decoding_lacks_threads_or_cores),
        cmocka_unit_test(a_long_link_is_held_back_or_full),
        cmocka_unit_test(storage_is_named_by_where_it_is),
        cmocka_unit_test(a_short_run_is_doubted_unless_the_trainer_is_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
