/* The scheduler against simulated streams, on a clock that the test moves. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "support/test.h"
#include "wire/stream_scheduler.h"

enum {
    WINDOW = 128,
    CRAWL = 50
};
#define TIMEOUT (2 * EMLIO_SECOND)
#define HOUR (3600 * EMLIO_SECOND)

typedef struct conditions {
    uint64_t seed, entries, ticket_bytes;
    int64_t rtt;
    uint64_t rate; /* of one stream, in bytes a second */
    /* Chances in a thousand, for each reply. */
    unsigned cuts, stalls, partial_replies, cancels;
    unsigned refusals, crawls; /* for each connection; one that crawls is CRAWL times slower */
} conditions;

typedef struct line {
    enum {
        CLOSED,
        DIALLING,
        OPEN,
        STALLED
    } state;
    int64_t free_at;
    uint64_t rate;
    uint32_t sent, landed;
} line;

typedef struct world {
    conditions is;
    emlio_scheduler *scheduler;
    int64_t now;
    uint64_t draws;
    line lines[EMLIO_MAX_STREAMS];
    emlio_scheduler_entry entries[WINDOW];
    bool out[WINDOW];
    uint64_t added, ended, received;
    unsigned most_streams, resets;
    emlio_scheduler_stats stats;
} world;

static uint64_t draw(world *w, uint64_t below)
{
    return emlio_hash_number(w->is.seed, w->draws++) % below;
}

static bool chance(world *w, unsigned in_a_thousand)
{
    return draw(w, 1000) < in_a_thousand;
}

static void end_ticket(world *w, emlio_scheduler_entry *entry)
{
    assert_true(w->out[entry - w->entries]);
    emlio_scheduler_remove(entry);
    w->out[entry - w->entries] = false;
    w->ended++;
}

static void cut(world *w, unsigned stream)
{
    w->lines[stream].state = CLOSED;
    emlio_scheduler_down(w->scheduler, stream, w->now);
}

static void obey(world *w, const emlio_scheduler_action *action)
{
    line *l = &w->lines[action->stream];
    if (action->kind == EMLIO_CONNECT) {
        assert_int_equal(l->state, CLOSED);
        *l = (line){DIALLING, .free_at = w->now + 2 * w->is.rtt};
        l->rate = w->is.crawls && chance(w, w->is.crawls) ? w->is.rate / CRAWL : w->is.rate;
    } else if (action->kind == EMLIO_RESET) {
        assert_int_equal(l->state, STALLED);
        w->resets++;
        cut(w, action->stream);
    } else {
        const emlio_scheduler_entry *entry = action->inflight->entry;
        assert_true(l->state == OPEN || l->state == STALLED);
        assert_true(w->out[entry - w->entries]);
        assert_int_equal(action->inflight->id, l->sent++);
        assert_true(!entry->inflights[1] ||
                    entry->inflights[0]->stream != entry->inflights[1]->stream);
    }
}

static void land(world *w, unsigned stream, const emlio_inflight *inflight)
{
    assert_int_equal(inflight->id, w->lines[stream].landed++);
    w->received += inflight->bytes;
    emlio_scheduler_received(w->scheduler, stream, inflight->bytes, w->now);
    emlio_scheduler_progressed(w->scheduler);
    if (inflight->entry && !chance(w, w->is.partial_replies))
        end_ticket(w, inflight->entry);
    emlio_scheduler_replied(w->scheduler, stream, w->now);

    uint64_t victim = draw(w, WINDOW);
    if (chance(w, w->is.cancels) && w->out[victim])
        end_ticket(w, &w->entries[victim]);
}

static void advance_line(world *w, unsigned stream)
{
    line *l = &w->lines[stream];
    if (l->state == DIALLING && w->now >= l->free_at) {
        l->state = OPEN;
        if (chance(w, w->is.refusals))
            cut(w, stream);
        else
            emlio_scheduler_up(w->scheduler, stream, w->is.rtt, w->now);
    }
    for (const emlio_inflight *f;
         l->state == OPEN && (f = emlio_scheduler_expected(w->scheduler, stream));) {
        int64_t due = EMLIO_MAX(l->free_at, f->sent_at + w->is.rtt) +
                      (int64_t)(f->bytes * EMLIO_SECOND / l->rate);
        if (due > w->now)
            break;
        l->free_at = due;
        if (chance(w, w->is.cuts))
            cut(w, stream);
        else if (chance(w, w->is.stalls))
            l->state = STALLED;
        else
            land(w, stream, f);
    }
}

/* Like a loader's, the window moves on only when its oldest entry has ended. */
static void fill_window(world *w)
{
    for (; w->added < w->is.entries && !w->out[w->added % WINDOW]; w->added++) {
        w->out[w->added % WINDOW] = true;
        w->entries[w->added % WINDOW].bytes = 1 + draw(w, 2 * w->is.ticket_bytes);
        emlio_scheduler_add(w->scheduler, &w->entries[w->added % WINDOW]);
    }
}

/* Returns once every entry has ended and the scheduler has come to rest. */
static void simulate(world *w, conditions is)
{
    *w = (world){.is = is, .scheduler = emlio_scheduler_new(TIMEOUT, 1), .now = HOUR};
    assert_non_null(w->scheduler);
    while (w->ended < is.entries || emlio_scheduler_active(w->scheduler)) {
        assert_true(w->now < 2 * HOUR);
        fill_window(w);
        for (emlio_scheduler_action action; emlio_scheduler_step(w->scheduler, w->now, &action);)
            obey(w, &action);
        assert_true(w->ended == w->added || emlio_scheduler_active(w->scheduler));
        w->now += 5 * EMLIO_MS;
        unsigned up = 0;
        for (unsigned i = 0; i < EMLIO_MAX_STREAMS; i++) {
            advance_line(w, i);
            up += w->lines[i].state >= OPEN;
        }
        w->stats = emlio_scheduler_report(w->scheduler);
        assert_int_equal(w->stats.streams, up);
        assert_true(w->stats.hedged_bytes <= 8 * EMLIO_MIB + w->received / 32);
        w->most_streams = EMLIO_MAX(w->most_streams, up);
    }
    free(w->scheduler);
}

static void every_ticket_ends_once_whatever_the_streams_do(void **state)
{
    (void)state;
    uint64_t hedged = 0, reconnects = 0, resets = 0;
    for (uint64_t seed = 0; seed < 120; seed++) {
        world w = {.is.seed = ~seed};
        conditions is = {seed, .entries = 300};
        is.ticket_bytes = UINT64_C(64) << draw(&w, 17);
        is.rtt = (EMLIO_MS / 8) << draw(&w, 11);
        is.rate = (20 * EMLIO_MIB) << draw(&w, 6);
        is.cuts = (unsigned)draw(&w, 60);
        is.stalls = (unsigned)draw(&w, 15);
        is.partial_replies = (unsigned)draw(&w, 400);
        is.cancels = (unsigned)draw(&w, 200);
        is.refusals = (unsigned)draw(&w, 500);
        simulate(&w, is);
        assert_int_equal(w.ended, is.entries);
        hedged += w.stats.hedged_bytes;
        reconnects += w.stats.reconnects;
        resets += w.resets;
    }
    assert_true(hedged > 0 && reconnects > 0 && resets > 0);
}

static unsigned streams_for(int64_t rtt_ms, uint64_t megabytes_a_second)
{
    world w;
    simulate(&w, (conditions){1, 3000, EMLIO_MIB, .rtt = rtt_ms * EMLIO_MS,
                              .rate = megabytes_a_second * EMLIO_MIB});
    assert_int_equal(w.stats.hedged_bytes, 0);
    assert_int_equal(w.stats.reconnects, 0);
    return w.most_streams;
}

static void streams_grow_with_round_trip_and_rate(void **state)
{
    (void)state;
    assert_true(streams_for(1, 100) <= 4);
    assert_true(streams_for(1, 10) < streams_for(30, 10));
    assert_true(streams_for(30, 10) < streams_for(30, 200));
}

static void crawling_streams_do_not_hold_up_the_others(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 10; seed++) {
        conditions is = {seed, 8000, EMLIO_MIB, .rtt = 30 * EMLIO_MS, .rate = 100 * EMLIO_MIB};
        world even, uneven;
        simulate(&even, is);
        is.crawls = 250;
        simulate(&uneven, is);
        assert_true(uneven.now - HOUR < 3 * (even.now - HOUR) / 2);
    }
}

static void a_stalled_stream_is_hedged_before_it_is_reset(void **state)
{
    (void)state;
    world w;
    simulate(&w, (conditions){3, 2000, 16 * EMLIO_KIB, .rtt = 30 * EMLIO_MS,
                              .rate = 100 * EMLIO_MIB, .stalls = 1});
    assert_true(w.resets > 0);
    assert_true(w.stats.hedged_bytes > 0);
}

/* Moves the clock to the scheduler's next action, which must be of this kind. */
static int64_t wait_for(emlio_scheduler *scheduler, int64_t *now, unsigned kind)
{
    int64_t start = *now;
    emlio_scheduler_action action;
    for (; !emlio_scheduler_step(scheduler, *now, &action); *now += EMLIO_MS)
        assert_true(emlio_scheduler_active(scheduler) && *now - start < 60 * EMLIO_SECOND);
    assert_int_equal(action.kind, kind);
    assert_int_equal(action.stream, 0);
    return *now - start;
}

static void expect_pause(int64_t pause, int64_t longest)
{
    assert_in_range(pause, longest / 2, longest);
}

static void retries_back_off_to_a_second_until_there_is_progress(void **state)
{
    (void)state;
    emlio_scheduler *scheduler = emlio_scheduler_new(TIMEOUT, 1);
    assert_false(emlio_scheduler_active(scheduler));
    emlio_scheduler_keep_one(scheduler, true);
    int64_t now = HOUR, longest = 5 * EMLIO_MS;
    assert_int_equal(wait_for(scheduler, &now, EMLIO_CONNECT), 0);
    for (int i = 0; i < 80; i++, longest = EMLIO_MIN(2 * longest, EMLIO_SECOND)) {
        emlio_scheduler_down(scheduler, 0, now);
        expect_pause(wait_for(scheduler, &now, EMLIO_CONNECT), longest);
    }
    emlio_scheduler_progressed(scheduler);
    emlio_scheduler_down(scheduler, 0, now);
    expect_pause(wait_for(scheduler, &now, EMLIO_CONNECT), 5 * EMLIO_MS);
    free(scheduler);
}

/* How long a client that keeps failing takes for twenty attempts. */
static int64_t time_of_retries(uint64_t seed)
{
    emlio_scheduler *scheduler = emlio_scheduler_new(TIMEOUT, seed);
    emlio_scheduler_keep_one(scheduler, true);
    int64_t now = HOUR;
    for (int i = 0; i < 20; i++) {
        wait_for(scheduler, &now, EMLIO_CONNECT);
        emlio_scheduler_down(scheduler, 0, now);
    }
    free(scheduler);
    return now;
}

static void clients_retry_out_of_step_and_a_seed_replays(void **state)
{
    (void)state;
    assert_int_equal(time_of_retries(1), time_of_retries(1));
    assert_int_not_equal(time_of_retries(1), time_of_retries(2));
}

static void the_timeout_for_silence_doubles_twice(void **state)
{
    (void)state;
    emlio_scheduler *scheduler = emlio_scheduler_new(TIMEOUT, 1);
    emlio_scheduler_keep_one(scheduler, true);
    int64_t now = HOUR;
    for (int i = 0; i < 5; i++) {
        wait_for(scheduler, &now, EMLIO_CONNECT);
        assert_int_equal(wait_for(scheduler, &now, EMLIO_RESET) / TIMEOUT, 1 << EMLIO_MIN(i, 2));
        emlio_scheduler_down(scheduler, 0, now);
    }
    free(scheduler);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_ticket_ends_once_whatever_the_streams_do),
        cmocka_unit_test(streams_grow_with_round_trip_and_rate),
        cmocka_unit_test(crawling_streams_do_not_hold_up_the_others),
        cmocka_unit_test(a_stalled_stream_is_hedged_before_it_is_reset),
        cmocka_unit_test(clients_retry_out_of_step_and_a_seed_replays),
        cmocka_unit_test(retries_back_off_to_a_second_until_there_is_progress),
        cmocka_unit_test(the_timeout_for_silence_doubles_twice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
