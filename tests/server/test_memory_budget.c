/* Who gets a server's memory, and when. */
#include <stdlib.h>

#include "server/memory_budget.h"
#include "support/test.h"

/* As in server/memory_budget.c. */
#define QUOTA (128 * EMLIO_MIB)
#define CEILING (256 * EMLIO_MIB)
enum {
    CLIENTS = 8,
    DATASETS = 2
};

typedef struct fetch {
    emlio_reservation reservation;
    unsigned grants;
} fetch;

static const char clients[CLIENTS];
static emlio_budget *budget;

static void note_grant(emlio_reservation *reservation)
{
    EMLIO_CONTAINER(reservation, fetch, reservation)->grants++;
}

/* Returns whether it was granted at once. */
static bool reserve_in(fetch *f, unsigned client, uint64_t size, size_t dataset, emlio_op op)
{
    *f = (fetch){.reservation = {.client = &clients[client], .size = size, .granted = note_grant}};
    emlio_budget_reserve(budget, dataset, op, &f->reservation);
    return f->grants > 0;
}

static bool reserve(fetch *f, unsigned client, uint64_t mebibytes)
{
    return reserve_in(f, client, mebibytes * EMLIO_MIB, 0, EMLIO_OP_FETCH);
}

/* Clients 0 to 3 take a quarter each. */
static void fill_quota(fetch held[4], emlio_op op)
{
    for (unsigned i = 0; i < 4; i++)
        assert_true(reserve_in(&held[i], i, QUOTA / 4, 0, op));
}

static int make_budget(void **state)
{
    (void)state;
    budget = emlio_budget_new(DATASETS);
    return !budget;
}

static int free_budget(void **state)
{
    (void)state;
    free(budget);
    return 0;
}

static void replies_shrink_and_pipelining_stops_as_unsent_bytes_grow(void **state)
{
    (void)state;
    uint64_t charged = 0, size = emlio_budget_reply_size(budget);
    assert_int_equal(size, 4 * EMLIO_MIB);
    assert_true(emlio_budget_allows_pipelining(budget));
    for (uint64_t bytes = 0; bytes <= 2 * CEILING; bytes += EMLIO_MIB) {
        emlio_budget_charge(budget, &charged, bytes);
        assert_int_equal(emlio_budget_used(budget), bytes);
        assert_in_range(emlio_budget_reply_size(budget), 1, size);
        size = emlio_budget_reply_size(budget);
        assert_int_equal(emlio_budget_is_short(budget, NULL), bytes >= CEILING);
    }
    assert_int_equal(size, 32 * EMLIO_KIB);
    assert_false(emlio_budget_allows_pipelining(budget));
    emlio_budget_charge(budget, &charged, 0);
    assert_int_equal(emlio_budget_used(budget), 0);
}

static void a_client_that_holds_nothing_goes_before_one_that_asked_earlier(void **state)
{
    (void)state;
    fetch held[4], again, newcomer;
    fill_quota(held, EMLIO_OP_FETCH);
    assert_false(reserve(&again, 0, 16));
    assert_false(reserve(&newcomer, 4, 32));
    emlio_reservation_release(&held[1].reservation);
    assert_int_equal(newcomer.grants, 1);
    assert_int_equal(again.grants, 0);
    emlio_reservation_release(&held[2].reservation);
    assert_int_equal(again.grants, 1);
}

static void a_large_fetch_is_not_overtaken_until_it_is_canceled(void **state)
{
    (void)state;
    fetch held[4], half, large, small;
    fill_quota(held, EMLIO_OP_FETCH);
    emlio_reservation_release(&held[0].reservation);
    assert_true(reserve(&half, 0, 16));
    assert_false(reserve(&large, 4, 32));
    assert_false(reserve(&small, 5, 1));
    assert_false(emlio_reservation_cancel(&half.reservation));
    assert_int_equal(small.grants, 0);
    assert_true(emlio_reservation_cancel(&large.reservation));
    assert_int_equal(small.grants, 1);
    emlio_reservation_release(&large.reservation);
    assert_int_equal(large.grants, 0);
}

static void a_client_at_its_own_limit_holds_up_nobody_else(void **state)
{
    (void)state;
    fetch first, second, third, medium, other;
    assert_true(reserve(&first, 0, 32));
    assert_true(reserve(&second, 0, 16));
    assert_false(reserve(&third, 0, 2));
    assert_true(reserve(&medium, 0, 1));
    assert_true(reserve(&other, 1, 32));
}

static void a_full_quota_spares_small_answers_other_datasets_and_peers(void **state)
{
    (void)state;
    fetch held[4], small, other_dataset, own, copy;
    fill_quota(held, EMLIO_OP_FETCH);
    assert_true(reserve_in(&small, 0, 128 * EMLIO_KIB, 0, EMLIO_OP_FETCH));
    assert_true(reserve_in(&other_dataset, 0, QUOTA / 4, 1, EMLIO_OP_FETCH));
    assert_true(reserve_in(&own, 0, QUOTA / 4, 0, EMLIO_OP_FETCH_OWN));
    assert_true(reserve_in(&copy, 0, QUOTA / 4, 0, EMLIO_OP_FETCH_HELD));
    assert_int_equal(emlio_budget_reply_size(budget), 4 * EMLIO_MIB);
}

static void a_holder_is_in_the_way_while_others_wait_unless_it_is_a_peer(void **state)
{
    (void)state;
    fetch held[2][4], waiting[2];
    const emlio_op ops[] = {EMLIO_OP_FETCH, EMLIO_OP_FETCH_OWN};
    for (size_t i = 0; i < 2; i++) {
        fill_quota(held[i], ops[i]);
        assert_false(emlio_budget_is_short(budget, &held[i][0].reservation));
        assert_false(reserve_in(&waiting[i], 4, EMLIO_MIB, 0, ops[i]));
        assert_int_equal(emlio_budget_is_short(budget, &held[i][0].reservation), i == 0);
    }
}

static void any_traffic_stays_within_the_quota_and_is_served_in_the_end(void **state)
{
    (void)state;
    fetch fetches[48];
    bool open[EMLIO_COUNT(fetches)] = {0};
    unsigned seed = 1;
    for (int step = 0; step < 20000; step++) {
        size_t i = (size_t)rand_r(&seed) % EMLIO_COUNT(fetches);
        if (!open[i])
            reserve(&fetches[i], i % CLIENTS, 1 + (uint64_t)rand_r(&seed) % 32);
        else if (!emlio_reservation_cancel(&fetches[i].reservation))
            emlio_reservation_release(&fetches[i].reservation);
        open[i] = !open[i];

        uint64_t total = 0, of_client[CLIENTS] = {0};
        bool some_wait = false;
        for (i = 0; i < EMLIO_COUNT(fetches); i++) {
            if (!open[i])
                continue;
            assert_in_range(fetches[i].grants, 0, 1);
            some_wait |= fetches[i].grants == 0;
            total += fetches[i].grants * fetches[i].reservation.size;
            of_client[i % CLIENTS] += fetches[i].grants * fetches[i].reservation.size;
            assert_in_range(of_client[i % CLIENTS], 0, QUOTA / 2);
        }
        /* Whoever waits does so for a holder, whose release will look at the queue again. */
        assert_in_range(total, some_wait, QUOTA);
    }
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, make_budget, free_budget)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(replies_shrink_and_pipelining_stops_as_unsent_bytes_grow),
        TEST(a_client_that_holds_nothing_goes_before_one_that_asked_earlier),
        TEST(a_large_fetch_is_not_overtaken_until_it_is_canceled),
        TEST(a_client_at_its_own_limit_holds_up_nobody_else),
        TEST(a_full_quota_spares_small_answers_other_datasets_and_peers),
        TEST(a_holder_is_in_the_way_while_others_wait_unless_it_is_a_peer),
        TEST(any_traffic_stays_within_the_quota_and_is_served_in_the_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
