/* The balancer against simulated replicas, on a clock that the test moves. Each replica is a pipe
 * that serves its attempts in turn; the reader takes entries in order, through a window. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "support/test.h"
#include "wire/replica_balancer.h"

enum {
    HOLDERS = 4,
    ERRANDS = 2000,
    WINDOW = 32,
    BYTES = 1000000
};

typedef struct replica {
    double rate; /* in bytes a second; 0 is dead */
    int64_t rtt;
    bool refuses;
    struct {
        size_t entry;
        int64_t sent_at;
    } attempts[2 * ERRANDS];
    size_t sent, landed;
    double moved; /* of the oldest attempt */
} replica;

typedef struct world {
    emlio_balancer *balancer;
    int64_t now;
    uint32_t holder_count;
    bool owned;
    replica replicas[HOLDERS];
    emlio_balancer_entry entries[ERRANDS];
    uint32_t holders[ERRANDS][HOLDERS];
    bool arrived[ERRANDS];
    size_t added, taken;
} world;

typedef struct stretch {
    double rate, repeats; /* in entries a second, and attempts an entry beyond the first */
    int64_t longest_wait;
} stretch;

static bool send_attempt(void *context, emlio_balancer_entry *entry, uint32_t holder)
{
    world *w = context;
    replica *r = &w->replicas[holder];
    size_t number = (size_t)(entry - w->entries);
    assert_false(w->arrived[number]);
    for (size_t i = r->landed; i < r->sent; i++)
        assert_int_not_equal(r->attempts[i].entry, number);
    r->attempts[r->sent].entry = number;
    r->attempts[r->sent++].sent_at = w->now;
    return true;
}

static world *new_world(uint32_t holders, double rate, int64_t rtt)
{
    world *w = calloc(1, sizeof *w);
    assert_non_null(w);
    w->balancer = emlio_balancer_new(holders, send_attempt, w);
    w->holder_count = holders;
    w->now = EMLIO_SECOND;
    for (uint32_t i = 0; i < holders; i++) {
        w->replicas[i].rate = rate;
        w->replicas[i].rtt = rtt;
        emlio_balancer_set_link(w->balancer, i, rtt, false);
    }
    return w;
}

static void free_world(world *w)
{
    free(w->balancer);
    free(w);
}

static void serve(world *w, uint32_t holder)
{
    replica *r = &w->replicas[holder];
    if (r->landed == r->sent || w->now < r->attempts[r->landed].sent_at + r->rtt)
        return;
    r->moved += r->refuses ? BYTES : r->rate * emlio_seconds(EMLIO_MS);
    if (r->moved < BYTES)
        return;
    r->moved = 0;
    size_t number = r->attempts[r->landed++].entry;
    emlio_balancer_ended(w->balancer, &w->entries[number], holder,
                         r->refuses ? EMLIO_ATTEMPT_REFUSED : EMLIO_ATTEMPT_ANSWERED, w->now);
    if (!r->refuses) {
        w->arrived[number] = true;
        emlio_balancer_remove(&w->entries[number]);
    } else if (!w->arrived[number]) {
        emlio_balancer_ask_again(w->balancer, &w->entries[number], holder);
    }
}

static size_t trips_sent(const world *w)
{
    size_t sent = 0;
    for (uint32_t i = 0; i < w->holder_count; i++)
        sent += w->replicas[i].sent;
    return sent;
}

static stretch take(world *w, size_t count)
{
    stretch s = {0};
    int64_t start = w->now, taken_at = w->now;
    size_t sent = trips_sent(w), end = w->taken + count;
    assert_true(end + WINDOW <= ERRANDS);
    while (w->taken < end) {
        for (; w->added < w->taken + WINDOW; w->added++) {
            for (uint32_t i = 0; i < w->holder_count; i++)
                w->holders[w->added][i] = w->owned ? (i + w->added) % w->holder_count : i;
            w->entries[w->added] = (emlio_balancer_entry){.bytes = BYTES,
                                                          .holders = w->holders[w->added],
                                                          .holder_count = w->holder_count,
                                                          .owned = w->owned};
            emlio_balancer_add(w->balancer, &w->entries[w->added]);
        }
        emlio_balancer_step(w->balancer, w->now);
        w->now += EMLIO_MS;
        for (uint32_t i = 0; i < w->holder_count; i++)
            serve(w, i);
        s.longest_wait = EMLIO_MAX(s.longest_wait, w->now - taken_at);
        assert_true(s.longest_wait < 60 * EMLIO_SECOND);
        for (; w->taken < end && w->arrived[w->taken]; w->taken++)
            taken_at = w->now;
    }
    s.rate = (double)count / emlio_seconds(w->now - start);
    s.repeats = (double)(trips_sent(w) - sent) / (double)count - 1;
    return s;
}

static void rates_add_up_at_any_distance(void **state)
{
    (void)state;
    for (int64_t rtt = 0; rtt <= 100 * EMLIO_MS; rtt += 25 * EMLIO_MS) {
        world *w = new_world(4, 25e6, rtt);
        w->replicas[1].rate = 50e6;
        w->replicas[3].rate = 10e6;
        take(w, 200);
        stretch s = take(w, 1000);
        assert_true(s.rate > 0.9 * 110);
        assert_true(s.repeats < 0.03);
        free_world(w);
    }
}

static void a_slow_replica_does_not_hold_up_the_reader(void **state)
{
    (void)state;
    for (int slowdown = 2; slowdown <= 2000; slowdown *= 5) {
        world *w = new_world(2, 25e6, EMLIO_MS);
        take(w, 200);
        w->replicas[1].rate /= slowdown;
        assert_true(take(w, 200).longest_wait < 500 * EMLIO_MS);
        stretch s = take(w, 1000);
        assert_true(s.longest_wait <= 80 * EMLIO_MS);
        assert_true(s.rate > 0.96 * 25);
        assert_true(s.repeats < 0.04);
        free_world(w);
    }
}

static void a_replica_that_recovers_is_used_again(void **state)
{
    (void)state;
    for (int fault = 0; fault < 3; fault++) {
        world *w = new_world(2, 25e6, 10 * EMLIO_MS);
        take(w, 100);
        w->replicas[0].rate = fault == 0 ? 0 : 0.5e6;
        w->replicas[0].refuses = fault == 2;
        assert_true(take(w, 600).rate > 0.9 * 25);
        w->replicas[0].rate = 25e6;
        w->replicas[0].refuses = false;
        take(w, 200);
        assert_true(take(w, 500).rate > 0.95 * 50);
        free_world(w);
    }
}

static void a_replica_takes_over_promptly_however_long_it_was_away(void **state)
{
    (void)state;
    for (int fault = 0; fault < 4; fault++) {
        world *w = new_world(2, 25e6, EMLIO_MS);
        take(w, 100);
        w->replicas[0].rate = fault % 2 ? 25e6 : 0;
        w->replicas[0].refuses = fault % 2;
        take(w, 100 + 7 * (size_t)fault);
        w->now += fault < 2 ? 0 : 3600 * EMLIO_SECOND;
        w->replicas[0].rate = 25e6;
        w->replicas[0].refuses = false;
        w->replicas[1].rate = 0;
        stretch s = take(w, 300);
        assert_true(s.longest_wait < 5 * EMLIO_SECOND);
        assert_true(s.rate > 0.7 * 25);
        free_world(w);
    }
}

static void one_living_replica_is_enough_whatever_the_others_do(void **state)
{
    (void)state;
    static const double rates[] = {0, 0, 1e5, 5e6, 25e6, 500e6};
    for (uint64_t seed = 0; seed < 20; seed++) {
        world *w = new_world(HOLDERS, 25e6, (int64_t)(seed % 4) * 20 * EMLIO_MS);
        for (uint64_t round = 0; round < 30; round++) {
            uint64_t key = emlio_hash_number(seed, round);
            for (uint32_t i = 0; i < HOLDERS; i++)
                w->replicas[i].rate = rates[emlio_hash_number(key, i) % EMLIO_COUNT(rates)];
            w->replicas[key % HOLDERS].rate = 25e6;
            assert_true(take(w, 1 + key % 60).longest_wait < 10 * EMLIO_SECOND);
        }
        free_world(w);
    }
}

static void an_owner_is_passed_over_only_while_it_is_lost_or_refuses(void **state)
{
    (void)state;
    world *w = new_world(3, 25e6, EMLIO_MS);
    w->owned = true;
    w->replicas[1].rate = 2e6;
    take(w, 300);
    assert_int_equal(trips_sent(w), w->added);
    assert_in_range(w->replicas[1].sent, w->added / 3, w->added / 3 + 1);

    w->replicas[1].rate = 0;
    assert_true(take(w, 100).longest_wait < 4 * EMLIO_SECOND);
    assert_true(take(w, 200).repeats < 0.01);
    w->replicas[1].rate = 25e6;
    take(w, 100);
    size_t before = w->replicas[1].sent;
    take(w, 300);
    assert_in_range(w->replicas[1].sent - before, 99, 101);

    w->replicas[0].refuses = true;
    w->replicas[2].rate = 0;
    emlio_balancer_set_link(w->balancer, 2, w->replicas[2].rtt, true);
    assert_true(take(w, 200).longest_wait < 2 * EMLIO_SECOND);
    free_world(w);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rates_add_up_at_any_distance),
        cmocka_unit_test(a_slow_replica_does_not_hold_up_the_reader),
        cmocka_unit_test(a_replica_that_recovers_is_used_again),
        cmocka_unit_test(a_replica_takes_over_promptly_however_long_it_was_away),
        cmocka_unit_test(one_living_replica_is_enough_whatever_the_others_do),
        cmocka_unit_test(an_owner_is_passed_over_only_while_it_is_lost_or_refuses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
