/* The accumulator against samplers that follow a known curve, on a clock that the test moves. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "energy/accumulator.h"
#include "support/test.h"

#define INTERVAL (100 * EMLIO_MS)
#define START (1234 * EMLIO_SECOND + 56789012)
#define OFFSET (1700000000 * EMLIO_SECOND + 33333333)

static const emlio_quantity quantity_of[] = {EMLIO_CPU, EMLIO_GPU};

typedef struct run {
    emlio_accumulator *accumulator;
    int64_t now, offset, reached;
    double read[2], logged[2];
    unsigned ticks, interpolated, unaligned, without[2];
    double worst_error; /* of a tick that is not marked, in joules */
} run;

/* Joules by then, of a power that swings between 50 and 150 W. */
static double curve(int64_t time)
{
    double seconds = emlio_seconds(time - START);
    return 100 * seconds + 50 * sin(seconds);
}

static run begin(void)
{
    run r = {emlio_accumulator_new(2, INTERVAL, START, OFFSET), START, OFFSET, .reached = START};
    assert_non_null(r.accumulator);
    return r;
}

static void drain(run *r, bool last)
{
    for (emlio_tick tick; emlio_accumulator_next(r->accumulator, last, &tick); r->ticks++) {
        assert_true(fabs(tick.totals.seconds - emlio_seconds(tick.end - r->reached)) < 1e-12);
        assert_in_range(tick.end - r->reached, 1, INTERVAL);
        assert_true(isnan(tick.totals.amounts[EMLIO_DRAM]));
        r->unaligned += tick.wall_end % INTERVAL != 0;
        r->interpolated += tick.interpolated;
        for (size_t s = 0; s < 2; s++) {
            double joules = tick.totals.amounts[quantity_of[s]];
            assert_false(joules < 0);
            assert_true(tick.interpolated || !isnan(joules));
            r->without[s] += isnan(joules) != 0;
            r->logged[s] += isnan(joules) ? 0 : joules;
            if (!tick.interpolated && r->interpolated == 0)
                r->worst_error =
                    fmax(r->worst_error, fabs(joules - curve(tick.end) + curve(r->reached)));
        }
        r->reached = tick.end;
    }
}

static void sample(run *r, size_t sampler)
{
    emlio_energy_reading reading = {.at = r->now};
    for (int q = 0; q < EMLIO_QUANTITIES; q++)
        reading.amounts[q] = NAN;
    reading.amounts[quantity_of[sampler]] = r->read[sampler] = curve(r->now);
    emlio_accumulator_add(r->accumulator, sampler, &reading);
    drain(r, false);
}

/* `who` has a bit for each sampler that is awake. */
static void run_ticks(run *r, unsigned count, unsigned who)
{
    for (unsigned i = 0; i < count; i++) {
        r->now = emlio_accumulator_due(r->accumulator, r->now) + EMLIO_MS / 10;
        for (size_t s = 0; s < 2; s++)
            if (who >> s & 1)
                sample(r, s);
    }
}

static void finish(run *r, unsigned who)
{
    r->now += INTERVAL / 3;
    for (size_t s = 0; s < 2; s++)
        if (who >> s & 1)
            sample(r, s);
    drain(r, true);
    assert_int_equal(r->reached, r->now);
    assert_int_equal(r->unaligned, 1);
    for (size_t s = 0; s < 2; s++)
        assert_true(fabs(r->logged[s] - r->read[s]) <= 1e-9 * r->read[s]);
    free(r->accumulator);
}

static void punctual_samplers_give_the_curve(void **state)
{
    (void)state;
    run r = begin();
    run_ticks(&r, 500, 3);
    assert_int_equal(r.ticks, 500);
    finish(&r, 3);
    assert_int_equal(r.interpolated, 0);
    assert_true(r.worst_error < 0.001);
}

static void missed_ticks_are_filled_and_marked(void **state)
{
    (void)state;
    for (unsigned awake = 0; awake < 3; awake++) {
        run r = begin();
        run_ticks(&r, 20, 3);
        run_ticks(&r, 37, awake);
        assert_int_equal(r.ticks, 20);
        run_ticks(&r, 20, 3);
        finish(&r, 3);
        assert_int_equal(r.ticks, 78);
        assert_int_equal(r.interpolated, 37);
        assert_int_equal(r.without[0] + r.without[1], 0);
    }
}

static void a_sampler_that_hangs_does_not_hold_up_the_other_for_ever(void **state)
{
    (void)state;
    for (unsigned last = 1; last <= 3; last += 2) {
        run r = begin();
        run_ticks(&r, 10, 3);
        run_ticks(&r, 5000, 1);
        assert_true(r.ticks > 4000);
        finish(&r, last);
        assert_int_equal(r.without[0], 0);
        assert_true(r.without[1] > 4000);
    }
}

static void ticks_around_a_counter_that_fails_are_marked(void **state)
{
    (void)state;
    run r = begin();
    run_ticks(&r, 10, 3);
    for (int i = 0; i < 5; i++) {
        run_ticks(&r, 1, 2);
        emlio_energy_reading failed = {.at = r.now};
        for (int q = 0; q < EMLIO_QUANTITIES; q++)
            failed.amounts[q] = NAN;
        emlio_accumulator_add(r.accumulator, 0, &failed);
    }
    run_ticks(&r, 10, 3);
    finish(&r, 3);
    assert_int_equal(r.interpolated, 6);
}

static void any_mix_of_stalls_snapshots_and_clock_steps_keeps_the_total(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 100; seed++) {
        run r = begin();
        for (uint64_t round = 0; round < 40; round++) {
            uint64_t key = emlio_hash_number(seed, round);
            run_ticks(&r, key % 8 ? key % 30 : key % 900, key >> 16 & 3);
            for (uint64_t i = 0; i < (key >> 20) % 3 * (key >> 24) % 800; i++) {
                r.now += 1000;
                sample(&r, key >> 40 & 1);
            }
            if ((key >> 44) % 4 == 0) {
                r.offset += (int64_t)(emlio_mix(key) % (7200 * EMLIO_SECOND)) - 3600 * EMLIO_SECOND;
                emlio_accumulator_realign(r.accumulator, r.offset);
            }
        }
        finish(&r, 3);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(punctual_samplers_give_the_curve),
        cmocka_unit_test(missed_ticks_are_filled_and_marked),
        cmocka_unit_test(a_sampler_that_hangs_does_not_hold_up_the_other_for_ever),
        cmocka_unit_test(ticks_around_a_counter_that_fails_are_marked),
        cmocka_unit_test(any_mix_of_stalls_snapshots_and_clock_steps_keeps_the_total),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
