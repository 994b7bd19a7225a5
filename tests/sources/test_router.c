/* The router over fake members, whose answers come in the order that each test chooses. */
#include "base/util.h"
#include "source/router.h"
#include "support/fakes/source.h"
#include "support/test.h"

typedef struct routed {
    emlio_source *router;
    fake_source *members[2];
} routed;

/* Both members hold their requests. Replicas have the same two shards; otherwise each has its own
 * two. */
static int open_router(void **state, bool replicas)
{
    static routed r;
    emlio_source *members[2];
    const emlio_manifest *manifests[2];
    for (uint32_t i = 0; i < 2; i++) {
        r.members[i] = fake_source_new((fake_source_setup){
            .name = i ? "second" : "first", .shards = 2, .first_shard = replicas ? 0 : 2 * i});
        fake_source_hold(r.members[i]);
        members[i] = fake_source_base(r.members[i]);
        manifests[i] = members[i]->manifest;
    }
    emlio_shard_map map = {0};
    emlio_status rc = replicas ? emlio_shard_map_unite(&map, "both", manifests, 2, NULL)
                               : emlio_shard_map_join(&map, manifests, 2, NULL);
    assert_int_equal(rc, EMLIO_OK);
    assert_int_equal(emlio_router_new("both", &map, members, &r.router, NULL), EMLIO_OK);
    *state = &r;
    return 0;
}

static int open_halves(void **state)
{
    return open_router(state, false);
}

static int open_replicas(void **state)
{
    return open_router(state, true);
}

/* The fakes abort if the router leaves one of their requests behind. */
static int close_router(void **state)
{
    emlio_source_free(((routed *)*state)->router);
    return 0;
}

static const uint32_t mixed_shards[] = {3, 0, 2, 1, 0, 3};

/* Sample i is record i of mixed_shards[i]. */
static fake_request *submit_mixed(const routed *r)
{
    fake_request *request = fake_request_new(0, 0, EMLIO_COUNT(mixed_shards));
    for (size_t i = 0; i < EMLIO_COUNT(mixed_shards); i++)
        request->base.items[i].shard = mixed_shards[i];
    emlio_source_submit(r->router, &request->base);
    return request;
}

static void expect_mixed(fake_request *request)
{
    assert_int_equal(fake_request_wait(request), EMLIO_OK);
    assert_int_equal(request->base.answered, EMLIO_COUNT(mixed_shards));
    for (uint32_t i = 0; i < EMLIO_COUNT(mixed_shards); i++) {
        assert_int_equal(request->base.items[i].shard, mixed_shards[i]);
        assert_true(fake_sample_is(&request->base.items[i], mixed_shards[i], i));
    }
    fake_request_free(request);
}

static void a_split_request_is_put_together_whichever_member_answers_first(void **state)
{
    routed *r = *state;
    for (unsigned first = 0; first < 2; first++) {
        fake_request *request = submit_mixed(r);
        for (unsigned m = 0; m < 2; m++)
            assert_int_equal(fake_source_await(r->members[m], first)->count, 3);
        fake_source_answer(r->members[first], first);
        assert_false(fake_request_is_complete(request));
        fake_source_answer(r->members[!first], first);
        expect_mixed(request);
    }
}

static void a_stuck_member_holds_up_only_the_requests_that_need_it(void **state)
{
    routed *r = *state;
    fake_request *stuck = submit_mixed(r), *other = fake_request_new(2, 7, 1);
    fake_source_resume(r->members[1]);
    emlio_source_submit(r->router, &other->base);
    assert_int_equal(fake_request_wait(other), EMLIO_OK);
    assert_true(fake_sample_is(other->base.items, 2, 7));
    assert_false(fake_request_is_complete(stuck));
    fake_request_free(other);
    fake_source_answer(r->members[0], 0);
    expect_mixed(stuck);
}

static void a_failure_of_the_only_holder_ends_the_request_and_its_other_parts(void **state)
{
    routed *r = *state;
    fake_request *request = submit_mixed(r);
    fake_source_await(r->members[1], 0);
    fake_source_fail(r->members[0], 0, EMLIO_EDATA);
    assert_int_equal(fake_request_wait(request), EMLIO_EDATA);
    assert_non_null(strstr(request->failure.message, "first"));
    fake_request_free(request);
    fake_source_await_completed(r->members[1], 1);
    assert_int_equal(fake_source_count(r->members[1]).canceled, 1);
}

static void a_cancel_between_two_answers_reaches_the_member_that_is_left(void **state)
{
    routed *r = *state;
    fake_request *request = submit_mixed(r);
    fake_source_await(r->members[1], 0);
    fake_source_answer(r->members[0], 0);
    emlio_source_cancel(r->router, &request->base);
    assert_int_equal(fake_request_wait(request), EMLIO_ECANCELED);
    fake_request_free(request);
    fake_source_await_completed(r->members[1], 1);
    assert_int_equal(fake_source_count(r->members[1]).canceled, 1);
}

/* Returns once the request is overdue at one replica, so that both have it. */
static fake_request *submit_to_both(const routed *r)
{
    fake_request *request = fake_request_new(1, 10, 3);
    emlio_source_submit(r->router, &request->base);
    for (unsigned m = 0; m < 2; m++)
        fake_source_await(r->members[m], 0);
    return request;
}

/* Bit i of `damaged` is for sample i. */
static void expect_answer(fake_request *request, unsigned damaged)
{
    assert_int_equal(fake_request_wait(request), EMLIO_OK);
    for (uint32_t i = 0; i < 3; i++) {
        const emlio_sample *sample = &request->base.items[i];
        assert_true(damaged >> i & 1 ? sample->damaged : fake_sample_is(sample, 1, 10 + i));
    }
    fake_request_free(request);
}

static void the_slower_replica_may_answer_after_the_request_has_been_freed(void **state)
{
    routed *r = *state;
    fake_request *request = submit_to_both(r);
    fake_source_answer(r->members[1], 0);
    expect_answer(request, 0);
    assert_true(fake_source_await(r->members[0], 0)->selection->whole);
    fake_source_answer(r->members[0], 0);

    emlio_source_health health;
    emlio_source_report(r->router, &health);
    assert_int_equal(health.hedged_bytes, 3 * 64);
}

static void a_replica_that_never_answers_does_not_keep_the_router_from_closing(void **state)
{
    routed *r = *state;
    fake_request *request = submit_to_both(r);
    fake_source_answer(r->members[0], 0);
    expect_answer(request, 0);
}

static void one_replicas_failure_is_hidden_by_the_others_answer(void **state)
{
    routed *r = *state;
    fake_request *request = submit_to_both(r);
    fake_source_fail(r->members[0], 0, EMLIO_ESOURCE);
    fake_source_answer(r->members[1], 0);
    expect_answer(request, 0);
}

static void each_sample_comes_from_a_replica_on_which_it_is_not_damaged(void **state)
{
    routed *r = *state;
    fake_source_damage(r->members[0], 1, 10);
    fake_source_damage(r->members[1], 1, 11);
    for (unsigned m = 0; m < 2; m++)
        fake_source_damage(r->members[m], 1, 12);
    fake_request *request = submit_to_both(r);
    fake_source_answer(r->members[0], 0);
    fake_source_answer(r->members[1], 0);
    expect_answer(request, 1 << 2);
}

static void health_names_every_member_that_is_down(void **state)
{
    routed *r = *state;
    for (unsigned m = 0; m < 2; m++)
        fake_source_set_health(r->members[m],
                               (emlio_source_health){.daemons = 1,
                                                     .daemons_down = 1,
                                                     .failures = 1,
                                                     .last_failure = {EMLIO_ESOURCE, "refused"}});
    emlio_source_health health;
    emlio_source_report(r->router, &health);
    assert_int_equal(health.daemons_down, 2);
    assert_string_equal(health.last_failure.message, "first: refused; second: refused");
}

#define ON(setup, test) cmocka_unit_test_setup_teardown(test, setup, close_router)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON(open_halves, a_split_request_is_put_together_whichever_member_answers_first),
        ON(open_halves, a_stuck_member_holds_up_only_the_requests_that_need_it),
        ON(open_halves, a_failure_of_the_only_holder_ends_the_request_and_its_other_parts),
        ON(open_halves, a_cancel_between_two_answers_reaches_the_member_that_is_left),
        ON(open_replicas, the_slower_replica_may_answer_after_the_request_has_been_freed),
        ON(open_replicas, a_replica_that_never_answers_does_not_keep_the_router_from_closing),
        ON(open_replicas, one_replicas_failure_is_hidden_by_the_others_answer),
        ON(open_replicas, each_sample_comes_from_a_replica_on_which_it_is_not_damaged),
        ON(open_replicas, health_names_every_member_that_is_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
