/* The contract of source/source.h, which every kind of source must keep; and what the sources that
 * wrap another owe to it. To add a kind, add a row to `kinds`. */
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "source/cached.h"
#include "source/cropping.h"
#include "source/open.h"
#include "support/fakes/source.h"
#include "support/test.h"

enum {
    SHARDS = 2,
    RECORDS = 100,
    SAMPLE_BYTES = 64,
    MANY = 64
};

static char root[] = "/tmp/emlio-test-XXXXXX";
static char *index_dir, *all_shards, *each_shard[SHARDS];
static emlio_server *servers[2];

static const emlio_selection whole = {.whole = true};
/* These samples have no such image, so they come whole. */
static const emlio_selection cropped = {.whole = true, .crops = {(const uint8_t *)"\1x\0\0", 4}};
static const emlio_plan plan = {.samples = SHARDS * RECORDS, .batch_size = 1, .world_size = 1};

typedef struct subject {
    emlio_source *source, *origin;
    const emlio_selection *selection;
    emlio_sample_cache *cache;
    fake_source *fake; /* NULL unless one is at the bottom */
} subject;

static void open_named(subject *s, const char *first, const char *second)
{
    const emlio_login logins[2] = {0};
    const emlio_source_settings settings = {
        .logins = logins, .index_dir = index_dir, .timeout = FAKE_HANG};
    const char *names[] = {first, second, NULL};
    emlio_findings verdict = {0};
    emlio_error err;
    if (emlio_source_open(emlio_names_of(names), &settings, NULL, &s->source, &verdict, &err))
        fail_msg("%s", err.message);
    emlio_findings_free(&verdict);
}

static void open_fake(subject *s)
{
    s->fake = fake_source_new((fake_source_setup){.shards = SHARDS, .records = RECORDS});
    s->source = fake_source_base(s->fake);
}

static void open_local(subject *s)
{
    open_named(s, all_shards, NULL);
}

static void open_cropping(subject *s)
{
    open_fake(s);
    assert_int_equal(emlio_cropping_source_wrap(&s->source, index_dir, NULL, NULL), EMLIO_OK);
    s->selection = &cropped;
}

static void open_daemons(subject *s, const char *path, const char *dataset, size_t count)
{
    char *url = emlio_text_format("emlio://%s%s%s/%s", emlio_server_address(servers[0]),
                                  count > 1 ? "," : "",
                                  count > 1 ? emlio_server_address(servers[1]) : "", dataset);
    open_named(s, path ? path : url, path ? url : NULL);
    free(url);
}

static void open_remote(subject *s)
{
    open_daemons(s, NULL, "all", 1);
}

static void open_replicas(subject *s)
{
    open_daemons(s, NULL, "all", 2);
}

static void open_joined(subject *s)
{
    open_daemons(s, each_shard[0], "last", 1);
}

static void add_cache(subject *s)
{
    s->origin = s->source;
    assert_int_equal(emlio_sample_cache_new(&(emlio_sample_cache_setup){.ram = EMLIO_MIB},
                                            s->origin->manifest, &whole, NULL, &s->cache, NULL),
                     EMLIO_OK);
    const emlio_cached_source_setup setup = {
        .origin = s->origin, .cache = s->cache, .plan = &plan, .selection = &whole, .threads = 2};
    assert_int_equal(emlio_cached_source_new(&setup, &s->source, NULL), EMLIO_OK);
}

static void open_cached_fake(subject *s)
{
    open_fake(s);
    add_cache(s);
}

static void open_cached_remote(subject *s)
{
    open_remote(s);
    add_cache(s);
}

static const struct kind {
    const char *name;
    void (*open)(subject *s);
    bool wraps_fake;
} kinds[] = {
    {.name = "fake", .open = open_fake},
    {.name = "local", .open = open_local},
    {.name = "remote", .open = open_remote},
    {.name = "replicas", .open = open_replicas},
    {.name = "joined", .open = open_joined},
    {.name = "cached remote", .open = open_cached_remote},
    {.name = "cropping", .open = open_cropping, .wraps_fake = true},
    {.name = "cached", .open = open_cached_fake, .wraps_fake = true},
};
static const struct kind *kind;

static int open_subject(void **state)
{
    subject *s = *state = calloc(1, sizeof *s);
    assert_non_null(s);
    s->selection = &whole;
    kind->open(s);
    return 0;
}

static int close_subject(void **state)
{
    subject *s = *state;
    emlio_source_free(s->source);
    emlio_sample_cache_free(s->cache);
    emlio_source_free(s->origin);
    free(s);
    return 0;
}

static fake_request *submit(const subject *s, fake_request *request)
{
    request->base.selection = s->selection;
    emlio_source_submit(s->source, &request->base);
    return request;
}

/* Frees the request, and returns how many samples it got. */
static uint32_t expect_answer(fake_request *request)
{
    assert_int_equal(fake_request_wait(request), EMLIO_OK);
    uint32_t answered = request->base.answered;
    assert_in_range(answered, request->base.enough_bytes ? 1 : request->base.count,
                    request->base.count);
    for (const emlio_sample *s = request->base.items; s < request->base.items + answered; s++)
        assert_true(fake_sample_is(s, s->shard, s->record));
    fake_request_free(request);
    return answered;
}

static void expect_failure(fake_request *request, emlio_status status)
{
    assert_int_equal(fake_request_wait(request), status);
    fake_request_free(request);
}

static void it_is_open_and_has_its_manifest(void **state)
{
    const subject *s = *state;
    emlio_source_opening opening;
    assert_true(emlio_source_wait_open(s->source, 0, &opening));
    assert_int_equal(s->source->manifest->shard_count, SHARDS);
    assert_int_equal(s->source->manifest->samples, SHARDS * RECORDS);
    assert_true(*s->source->name);
}

static void samples_keep_the_order_asked_for_repeats_included(void **state)
{
    fake_request *request = fake_request_new(0, 0, MANY);
    emlio_sample *samples = request->base.items;
    for (uint32_t i = 0; i < MANY; i++)
        samples[i] = (emlio_sample){.shard = i % SHARDS, .record = i * 37 % 20, .draw_key = i};
    assert_int_equal(fake_request_wait(submit(*state, request)), EMLIO_OK);
    for (uint32_t i = 0; i < MANY; i++) {
        assert_true(fake_sample_is(&samples[i], i % SHARDS, i * 37 % 20));
        assert_int_equal(samples[i].draw_key, i);
    }
    expect_answer(request);
}

static void it_stops_early_only_once_it_has_enough(void **state)
{
    fake_request *request = fake_request_new(1, 0, MANY);
    request->base.enough_bytes = 10 * (uint64_t)SAMPLE_BYTES;
    assert_true(expect_answer(submit(*state, request)) >= 10);
}

static void samples_outlive_their_source(void **state)
{
    subject *s = *state;
    fake_request *request = submit(s, fake_request_new(0, 0, MANY));
    fake_request_wait(request);
    emlio_source_free(s->source);
    s->source = NULL;
    expect_answer(request);
}

static void (*note_completion)(emlio_request *request, const emlio_error *failure);
static _Thread_local bool is_submitter;

static void complete_elsewhere(emlio_request *request, const emlio_error *failure)
{
    fake_require(!is_submitter, "a completion outside submit and cancel");
    note_completion(request, failure);
}

static void each_request_completes_once_on_another_thread_even_if_canceled(void **state)
{
    const subject *s = *state;
    fake_request *requests[MANY];
    is_submitter = true;
    note_completion = (requests[0] = fake_request_new(0, 0, 1))->base.complete;
    for (uint32_t i = 0; i < MANY; i++) {
        requests[i] = i > 0 ? fake_request_new(i % SHARDS, i, 8) : requests[0];
        requests[i]->base.complete = complete_elsewhere;
        submit(s, requests[i]);
        if (i % 3 == 0)
            emlio_source_cancel(s->source, &requests[i]->base);
    }
    for (uint32_t i = 0; i < MANY; i++) {
        emlio_status rc = fake_request_wait(requests[i]);
        emlio_source_cancel(s->source, &requests[i]->base); /* late, and so harmless */
        if (i % 3 == 0 && rc != EMLIO_OK)
            expect_failure(requests[i], EMLIO_ECANCELED);
        else
            expect_answer(requests[i]);
    }
    expect_answer(submit(s, fake_request_new(0, 0, RECORDS)));
}

static void answers_count_as_progress(void **state)
{
    const subject *s = *state;
    emlio_source_health before, after;
    emlio_source_report(s->source, &before);
    /* A source may publish its health only after a completion. */
    after = before;
    for (int i = 0; i < MANY && after.progress == before.progress; i++) {
        expect_answer(submit(s, fake_request_new(0, 0, 8)));
        emlio_source_report(s->source, &after);
    }
    assert_true(after.progress > before.progress);
    assert_int_equal(after.failures + after.daemons_down, 0);
}

static void a_cancel_reaches_the_inner_source_and_spares_other_requests(void **state)
{
    const subject *s = *state;
    fake_source_hold(s->fake);
    fake_request *canceled = submit(s, fake_request_new(0, 0, 4));
    fake_source_await(s->fake, 0);
    fake_request *spared = submit(s, fake_request_new(1, 0, 4));
    fake_source_await(s->fake, 1);
    emlio_source_cancel(s->source, &canceled->base);
    expect_failure(canceled, EMLIO_ECANCELED);
    assert_false(fake_request_is_complete(spared));
    fake_source_answer(s->fake, 1);
    expect_answer(spared);
}

static void a_failure_is_passed_on_and_not_remembered(void **state)
{
    const subject *s = *state;
    fake_source_hold(s->fake);
    fake_request *request = submit(s, fake_request_new(0, 0, 4));
    fake_source_fail(s->fake, 0, EMLIO_ESOURCE);
    expect_failure(request, EMLIO_ESOURCE);
    fake_source_resume(s->fake);
    expect_answer(submit(s, fake_request_new(0, 0, 4)));
}

static void damage_is_an_answer_every_time(void **state)
{
    const subject *s = *state;
    fake_source_damage(s->fake, 0, 1);
    for (int round = 0; round < 2; round++) {
        fake_request *request = submit(s, fake_request_new(0, 0, 3));
        assert_int_equal(fake_request_wait(request), EMLIO_OK);
        assert_true(request->base.items[1].damaged);
        assert_true(fake_sample_is(&request->base.items[2], 0, 2));
        fake_request_free(request);
    }
}

/* Holds a fetch of samples 0 to 3, and returns a second request that has had to wait for it. Its
 * last sample is its own, and shows when it has been routed. */
static fake_request *ask_twice(const subject *s, fake_request **first)
{
    fake_source_hold(s->fake);
    *first = submit(s, fake_request_new(0, 0, 4));
    fake_source_await(s->fake, 0);
    fake_request *second = submit(s, fake_request_new(0, 0, 5));
    assert_int_equal(fake_source_await(s->fake, 1)->count, 1);
    return second;
}

static void a_cache_fetches_a_sample_once(void **state)
{
    const subject *s = *state;
    fake_request *first, *second = ask_twice(s, &first);
    fake_source_resume(s->fake);
    expect_answer(first);
    expect_answer(second);
    expect_answer(submit(s, fake_request_new(0, 0, 5)));
    assert_int_equal(fake_source_count(s->fake).samples, 5);
}

static void a_request_that_waits_for_a_canceled_fetch_makes_its_own(void **state)
{
    const subject *s = *state;
    fake_request *first, *second = ask_twice(s, &first);
    emlio_source_cancel(s->source, &first->base);
    expect_failure(first, EMLIO_ECANCELED);
    fake_source_resume(s->fake);
    expect_answer(second);
}

static void a_request_that_waits_for_a_fetch_can_be_canceled(void **state)
{
    const subject *s = *state;
    fake_request *first, *second = ask_twice(s, &first);
    emlio_source_cancel(s->source, &second->base);
    expect_failure(second, EMLIO_ECANCELED);
    fake_source_resume(s->fake);
    expect_answer(first);
}

/* The same samples as the fake's. */
static void write_shard(const char *path, int shard)
{
    FILE *file = fopen(path, "we");
    fake_require(file, "a file");
    for (int record = 0; record < RECORDS; record++) {
        char text[SAMPLE_BYTES];
        snprintf(text, sizeof text, "{\"shard\":%d,\"record\":%d}", shard, record);
        fprintf(file, "%-*s\n", SAMPLE_BYTES, text);
    }
    fclose(file);
}

static void start_servers(void)
{
    fake_require(mkdtemp(root), "a folder");
    index_dir = emlio_text_join_path(root, "index");
    all_shards = emlio_text_join_path(root, "*.jsonl");
    for (int shard = 0; shard < SHARDS; shard++) {
        each_shard[shard] = emlio_text_format("%s/%d.jsonl", root, shard);
        write_shard(each_shard[shard], shard);
    }
    char *option = emlio_text_format("index_dir=%s", index_dir);
    const emlio_export exports[] = {{"all", LIST(all_shards)}, {"last", LIST(each_shard[1])}};
    for (size_t i = 0; i < EMLIO_COUNT(servers); i++)
        fake_require(emlio_server_start(exports, EMLIO_COUNT(exports),
                                        LIST("listen=127.0.0.1:0", option), NULL, &servers[i],
                                        NULL) == EMLIO_OK,
                     "a server");
    free(option);
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, open_subject, close_subject)

int main(void)
{
    const struct CMUnitTest contract[] = {
        CASE(it_is_open_and_has_its_manifest),
        CASE(samples_keep_the_order_asked_for_repeats_included),
        CASE(it_stops_early_only_once_it_has_enough),
        CASE(samples_outlive_their_source),
        CASE(each_request_completes_once_on_another_thread_even_if_canceled),
        CASE(answers_count_as_progress),
    };
    const struct CMUnitTest wrapping[] = {
        CASE(a_cancel_reaches_the_inner_source_and_spares_other_requests),
        CASE(a_failure_is_passed_on_and_not_remembered),
        CASE(damage_is_an_answer_every_time),
    };
    const struct CMUnitTest caching[] = {
        CASE(a_cache_fetches_a_sample_once),
        CASE(a_request_that_waits_for_a_canceled_fetch_makes_its_own),
        CASE(a_request_that_waits_for_a_fetch_can_be_canceled),
    };
    start_servers();
    int failures = 0;
    for (kind = kinds; kind < kinds + EMLIO_COUNT(kinds); kind++) {
        print_message("%s\n", kind->name);
        failures += cmocka_run_group_tests(contract, NULL, NULL);
        if (kind->wraps_fake)
            failures += cmocka_run_group_tests(wrapping, NULL, NULL);
        if (kind->open == open_cached_fake)
            failures += cmocka_run_group_tests(caching, NULL, NULL);
    }
    for (size_t i = 0; i < EMLIO_COUNT(servers); i++)
        emlio_server_stop(servers[i]);
    remove_tree(root);
    return failures;
}
