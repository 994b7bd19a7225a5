/* The pipeline and the prefetcher over a fake source, with a field whose hooks can be held. */
#include <pthread.h>

#include "field/assembler.h"
#include "loader/prefetcher.h"
#include "support/fakes/source.h"
#include "support/test.h"

enum {
    BATCH = 4,
    BATCHES = 6,
    THREADS = 3,
    NO_LIMIT = 1 << 30
};

typedef struct rig {
    fake_source *fake;
    emlio_batch_schema *schema;
    emlio_pipeline_setup setup;
    emlio_pipeline *pipeline;
    emlio_prefetcher *prefetcher;
} rig;

static fake_gate fills, batch_stages;
static pthread_t trainer;
static atomic_uint stages_on_trainer, states_used, states_cleared, states_shared;

typedef struct probe_state {
    bool used;
    pthread_t thread;
} probe_state;

static void clear_probe(void *state)
{
    states_cleared += ((probe_state *)state)->used;
}

static emlio_status fill_probe(emlio_sample_ctx *ctx, emlio_error *err)
{
    probe_state *state = ctx->state;
    states_used += !state->used;
    states_shared += state->used && !pthread_equal(state->thread, pthread_self());
    *state = (probe_state){true, pthread_self()};
    *(int64_t *)emlio_ctx_slot(ctx) = 0;
    return fake_gate_pass(&fills, NULL, err);
}

/* Reverses the index column into its own, which is right only once every slot is filled. */
static emlio_status finish_probe(const emlio_bound_field *field, emlio_batch *batch,
                                 emlio_buffer_pool *pool, emlio_error *err)
{
    (void)pool;
    stages_on_trainer += pthread_equal(pthread_self(), trainer) != 0;
    const int64_t *indexes = emlio_column_slot(emlio_batch_column(batch, 0), 0);
    int64_t *reversed = emlio_column_slot(emlio_batch_column(batch, field->number), 0);
    for (size_t i = 0; i < BATCH; i++)
        reversed[i] = indexes[BATCH - 1 - i];
    return fake_gate_pass(&batch_stages, NULL, err);
}

static const emlio_thread_state_type probe_thread_state = {sizeof(probe_state), clear_probe};
static const emlio_field_type probe = {.kind = "probe",
                                       .thread_state = &probe_thread_state,
                                       .fill = fill_probe,
                                       .finish_batch = finish_probe};

/* Each batch is one request, so request n is for the nth job that is started. */
static int set_up(void **state)
{
    rig *r = *state = calloc(1, sizeof *r);
    fake_gate_init(&fills);
    fake_gate_init(&batch_stages);
    trainer = pthread_self();
    stages_on_trainer = states_used = states_cleared = states_shared = 0;
    r->fake = fake_source_new((fake_source_setup){.records = BATCH * BATCHES});
    emlio_source *source = fake_source_base(r->fake);
    const emlio_field fields[] = {{.kind = "index"}, {.kind = "index"}, {.kind = "record"}};
    assert_int_equal(emlio_batch_schema_new(fields, 3, source->manifest, false, &r->schema, NULL),
                     EMLIO_OK);
    r->schema->fields[1]->type = &probe;
    r->setup = (emlio_pipeline_setup){
        .source = source,
        .schema = r->schema,
        .plan = {.samples = source->manifest->samples, .batch_size = BATCH, .world_size = 1},
        .threads = THREADS,
        .ordered = true};
    return 0;
}

static int tear_down(void **state)
{
    rig *r = *state;
    emlio_pipeline_free(r->pipeline);
    emlio_prefetcher_free(r->prefetcher);
    fake_source_counts counts = fake_source_count(r->fake);
    fake_source_await_completed(r->fake, counts.requests);
    assert_int_equal(stages_on_trainer, 0);
    assert_int_equal(states_shared, 0);
    assert_int_equal(states_cleared, states_used);
    emlio_batch_schema_free(r->schema);
    emlio_source_free(fake_source_base(r->fake));
    free(r);
    return 0;
}

static emlio_cursor batch_at(uint64_t number)
{
    return (emlio_cursor){number / BATCHES, number % BATCHES * BATCH};
}

static void start_jobs(rig *r, uint64_t count)
{
    assert_int_equal(emlio_pipeline_new(&r->setup, &r->pipeline, NULL), EMLIO_OK);
    for (uint64_t i = 0; i < count; i++)
        assert_int_equal(emlio_pipeline_add(r->pipeline, batch_at(i), false, NO_LIMIT, NULL),
                         EMLIO_OK);
}

static int64_t number_at(const emlio_batch_result *result, size_t column, size_t slot)
{
    return *(int64_t *)emlio_column_slot(emlio_batch_column(result->batch, column), slot);
}

static void check_batch(emlio_batch_result *result, uint64_t number)
{
    assert_true(emlio_cursor_equal(result->at, batch_at(number)));
    for (size_t i = 0; i < BATCH; i++) {
        assert_int_equal(number_at(result, 0, i), result->at.position + i);
        assert_int_equal(number_at(result, 1, BATCH - 1 - i), result->at.position + i);
    }
    emlio_batch_result_clear(result);
}

static emlio_status take(rig *r, emlio_batch_result *result, emlio_error *err)
{
    if (r->prefetcher)
        return emlio_prefetcher_take(r->prefetcher, false, NULL, result, err);
    return emlio_pipeline_take(r->pipeline, false, emlio_now() + FAKE_HANG, result, err);
}

static void expect_batch(rig *r, uint64_t number)
{
    emlio_batch_result result;
    assert_int_equal(take(r, &result, NULL), EMLIO_OK);
    check_batch(&result, number);
}

static void expect_failure(rig *r, uint64_t number, emlio_status status)
{
    emlio_batch_result result;
    assert_int_equal(take(r, &result, NULL), status);
    assert_true(emlio_cursor_equal(result.at, batch_at(number)));
}

static void expect_nothing_ready(rig *r)
{
    emlio_batch_result result;
    assert_int_equal(emlio_pipeline_take(r->pipeline, false, 0, &result, NULL), EMLIO_END);
}

static void answers_in_any_order_are_delivered_in_the_plans(void **state)
{
    rig *r = *state;
    fake_source_hold(r->fake);
    start_jobs(r, 4);
    fake_source_answer(r->fake, 3);
    fake_source_answer(r->fake, 1);
    fake_source_answer(r->fake, 2);
    expect_nothing_ready(r);
    assert_int_equal(fake_gate_calls(&fills), 0);
    fake_source_answer(r->fake, 0);
    for (uint64_t i = 0; i < 4; i++)
        expect_batch(r, i);
}

static void unordered_batches_overtake_but_not_into_the_next_epoch(void **state)
{
    rig *r = *state;
    r->setup.ordered = false;
    fake_source_hold(r->fake);
    start_jobs(r, BATCHES + 1);
    fake_source_answer(r->fake, BATCHES);
    for (uint64_t i = BATCHES; i-- > 0;) {
        expect_nothing_ready(r);
        fake_source_answer(r->fake, i);
        expect_batch(r, i);
    }
    expect_batch(r, BATCHES);
}

static void a_failed_request_fails_only_its_own_batch(void **state)
{
    rig *r = *state;
    fake_source_hold(r->fake);
    start_jobs(r, 3);
    fake_source_fail(r->fake, 1, EMLIO_ESOURCE);
    fake_source_resume(r->fake);
    expect_batch(r, 0);
    expect_failure(r, 1, EMLIO_ESOURCE);
    expect_batch(r, 2);
}

static void dropping_cancels_the_requests_of_earlier_jobs_only(void **state)
{
    rig *r = *state;
    fake_source_hold(r->fake);
    start_jobs(r, 3);
    emlio_cursor keep = batch_at(2);
    emlio_pipeline_drop(r->pipeline, &keep);
    fake_source_await_completed(r->fake, 2);
    assert_int_equal(fake_source_count(r->fake).canceled, 2);
    assert_int_equal(emlio_pipeline_report(r->pipeline).jobs, 1);
    fake_source_answer(r->fake, 2);
    expect_batch(r, 2);
    assert_int_equal(emlio_pipeline_report(r->pipeline).bytes, 0);
}

static void freeing_cancels_what_is_outstanding(void **state)
{
    rig *r = *state;
    fake_source_hold(r->fake);
    start_jobs(r, 3);
    emlio_pipeline_free(r->pipeline);
    r->pipeline = NULL;
    fake_source_await_completed(r->fake, 3);
    assert_int_equal(fake_source_count(r->fake).canceled, 3);
}

static void every_thread_builds_and_a_dropped_job_stops(void **state)
{
    rig *r = *state;
    fake_gate_close(&fills);
    start_jobs(r, 1);
    fake_gate_await(&fills, THREADS);
    emlio_pipeline_drop(r->pipeline, NULL);
    fake_gate_open(&fills);
    emlio_pipeline_free(r->pipeline);
    r->pipeline = NULL;
    assert_int_equal(states_used, THREADS);
    assert_int_equal(fake_gate_calls(&fills), THREADS);
    assert_int_equal(fake_gate_calls(&batch_stages), 0);
}

/* While the stage is held, this thread can still use the pipeline, and the next batch is built. */
static void the_batch_stage_runs_on_a_worker_without_the_lock(void **state)
{
    rig *r = *state;
    fake_gate_close(&batch_stages);
    start_jobs(r, 2);
    fake_gate_await(&batch_stages, 2);
    expect_nothing_ready(r);
    fake_gate_open(&batch_stages);
    expect_batch(r, 0);
    expect_batch(r, 1);
    assert_int_equal(fake_gate_calls(&batch_stages), 2);
}

static void a_job_may_be_dropped_during_its_batch_stage(void **state)
{
    rig *r = *state;
    fake_gate_close(&batch_stages);
    start_jobs(r, 1);
    fake_gate_await(&batch_stages, 1);
    emlio_pipeline_drop(r->pipeline, NULL);
    fake_gate_open(&batch_stages);
    assert_int_equal(emlio_pipeline_add(r->pipeline, batch_at(3), false, 0, NULL), EMLIO_OK);
    expect_batch(r, 3);
}

static void a_failure_in_a_field_or_its_batch_stage_fails_the_batch(void **state)
{
    rig *r = *state;
    fake_gate_fail(&fills, 1, 1, EMLIO_ENOMEM);
    start_jobs(r, 1);
    expect_failure(r, 0, EMLIO_ENOMEM);
    assert_int_equal(fake_gate_calls(&batch_stages), 0);
    fake_gate_fail(&batch_stages, 0, 1, EMLIO_EDATA);
    assert_int_equal(emlio_pipeline_add(r->pipeline, batch_at(0), true, 0, NULL), EMLIO_OK);
    expect_failure(r, 0, EMLIO_EDATA);
}

static void the_batch_stage_waits_for_substitutes(void **state)
{
    rig *r = *state;
    r->setup.replace = true;
    fake_source_damage(r->fake, 0, 1);
    start_jobs(r, 1);
    emlio_batch_result result;
    assert_int_equal(take(r, &result, NULL), EMLIO_OK);
    assert_int_equal(result.replaced.count, 1);
    assert_int_not_equal(number_at(&result, 0, 1), 1);
    assert_int_equal(number_at(&result, 1, BATCH - 2), number_at(&result, 0, 1));
    assert_int_equal(fake_gate_calls(&batch_stages), 1);
    assert_int_equal(fake_source_count(r->fake).samples, BATCH + 1);
    emlio_batch_result_clear(&result);
}

static void start_prefetcher(rig *r, uint64_t budget, int64_t timeout)
{
    assert_int_equal(emlio_prefetcher_new(&r->setup, budget, timeout, &r->prefetcher, NULL),
                     EMLIO_OK);
    emlio_prefetcher_seek(r->prefetcher, batch_at(0));
}

static void the_prefetcher_keeps_within_its_budget(void **state)
{
    rig *r = *state;
    uint64_t batch_bytes =
        BATCH * (r->setup.source->manifest->bytes / r->setup.plan.samples + EMLIO_SAMPLE_OVERHEAD);
    start_prefetcher(r, 2 * batch_bytes, FAKE_HANG);
    assert_int_equal(fake_source_count(r->fake).requests, 0);
    for (uint64_t i = 0; i < BATCHES; i++) {
        expect_batch(r, i);
        /* Those that were delivered, the next, and two after it. */
        assert_int_equal(fake_source_count(r->fake).requests, i + 4);
    }
}

static void the_prefetcher_stops_after_the_next_epoch_and_keeps_what_a_seek_needs(void **state)
{
    rig *r = *state;
    start_prefetcher(r, NO_LIMIT, FAKE_HANG);
    expect_batch(r, 0);
    assert_int_equal(fake_source_count(r->fake).requests, 2 * BATCHES);
    emlio_prefetcher_seek(r->prefetcher, batch_at(4));
    expect_batch(r, 4);
    assert_int_equal(fake_source_count(r->fake).requests, 2 * BATCHES);
    emlio_prefetcher_seek(r->prefetcher, batch_at(1));
    expect_batch(r, 1);
    expect_batch(r, 2);
}

static void a_failure_or_a_batch_put_back_consumes_nothing(void **state)
{
    rig *r = *state;
    start_prefetcher(r, 0, FAKE_HANG);
    expect_batch(r, 0);
    fake_gate_fail(&batch_stages, 0, 1, EMLIO_ESOURCE);
    emlio_batch_result result;
    assert_int_equal(take(r, &result, NULL), EMLIO_ESOURCE);
    assert_int_equal(take(r, &result, NULL), EMLIO_OK);
    emlio_prefetcher_put_back(r->prefetcher, &result);
    expect_batch(r, 1);
    expect_batch(r, 2);
}

static void a_stalled_source_times_out_and_may_recover(void **state)
{
    rig *r = *state;
    fake_source_hold(r->fake);
    start_prefetcher(r, 0, EMLIO_MS);
    emlio_batch_result result;
    assert_int_equal(take(r, &result, NULL), EMLIO_ESOURCE);
    fake_source_resume(r->fake);
    fake_gate_await(&batch_stages, 1);
    expect_batch(r, 0);
    assert_int_equal(fake_source_count(r->fake).requests, 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(answers_in_any_order_are_delivered_in_the_plans),
        TEST(unordered_batches_overtake_but_not_into_the_next_epoch),
        TEST(a_failed_request_fails_only_its_own_batch),
        TEST(dropping_cancels_the_requests_of_earlier_jobs_only),
        TEST(freeing_cancels_what_is_outstanding),
        TEST(every_thread_builds_and_a_dropped_job_stops),
        TEST(the_batch_stage_runs_on_a_worker_without_the_lock),
        TEST(a_job_may_be_dropped_during_its_batch_stage),
        TEST(a_failure_in_a_field_or_its_batch_stage_fails_the_batch),
        TEST(the_batch_stage_waits_for_substitutes),
        TEST(the_prefetcher_keeps_within_its_budget),
        TEST(the_prefetcher_stops_after_the_next_epoch_and_keeps_what_a_seek_needs),
        TEST(a_failure_or_a_batch_put_back_consumes_nothing),
        TEST(a_stalled_source_times_out_and_may_recover),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
