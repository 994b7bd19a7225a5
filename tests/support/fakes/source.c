#include "support/fakes/source.h"

#include <stdio.h>

#include "base/hash.h"
#include "base/thread.h"
#include "base/vec.h"

#define MIN_SAMPLE_BYTES 64
#define SAMPLE_TEXT "{\"shard\":%u,\"record\":%u}"

typedef enum request_state {
    HELD,
    DUE,
    COMPLETING,
    COMPLETED
} request_state;

typedef struct submission {
    emlio_request *request;
    request_state state;
    emlio_status outcome;
} submission;

struct fake_source {
    emlio_source base;
    emlio_manifest manifest;
    fake_source_setup setup;
    emlio_buffer_pool *pool;
    pthread_t thread;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    EMLIO_VEC(submission) submissions;
    EMLIO_VEC(uint64_t) damaged; /* numbers of samples */
    bool holding, stopping;
    fake_source_counts counts;
    uint64_t answered;
    emlio_source_health health;
};

static fake_source *fake_of(emlio_source *source)
{
    return EMLIO_CONTAINER(source, fake_source, base);
}

static void unlock_and_wake(fake_source *fake)
{
    pthread_cond_broadcast(&fake->changed);
    pthread_mutex_unlock(&fake->lock);
}

static void wait_for_change(fake_source *fake, const char *what)
{
    fake_require(emlio_cond_wait_until(&fake->changed, &fake->lock, emlio_now() + FAKE_HANG), what);
}

static uint64_t sample_number(const fake_source *fake, uint32_t shard, uint32_t record)
{
    fake_require(shard < fake->setup.shards && record < fake->setup.records,
                 "a sample that it has");
    return (uint64_t)shard * fake->setup.records + record;
}

static void answer_sample(fake_source *fake, emlio_sample *sample)
{
    static const char damage[] = "key\0an injected fault";
    uint64_t number = sample_number(fake, sample->shard, sample->record);
    emlio_sample answer = {
        .offset = sample->record + 1, .size = fake->setup.sample_bytes, .fd = -1};
    EMLIO_VEC_EACH (damaged, &fake->damaged)
        answer.damaged |= *damaged == number;

    answer.buffer = emlio_buffer_pool_take(fake->pool, answer.size);
    fake_require(answer.buffer, "memory");
    answer.data = emlio_buffer_data(answer.buffer);
    if (answer.damaged) {
        memcpy(answer.data, damage, sizeof damage);
        answer.size = sizeof damage - 1;
    } else {
        size_t length = (size_t)snprintf((char *)answer.data, answer.size, SAMPLE_TEXT,
                                         fake->setup.first_shard + sample->shard, sample->record);
        memset(answer.data + length, ' ', answer.size - length);
    }
    answer.crc = emlio_crc32c(0, answer.data, answer.size);
    emlio_sample_answer(sample, answer);
    emlio_buffer_release(answer.buffer);
}

static void answer_request(fake_source *fake, emlio_request *request)
{
    uint64_t bytes = 0, enough = request->enough_bytes ? request->enough_bytes : UINT64_MAX;
    while (request->answered < request->count && bytes < enough) {
        emlio_sample *sample = &request->items[request->answered++];
        answer_sample(fake, sample);
        bytes += sample->size;
    }
    fake->answered += request->answered;
}

/* The first submission that is due or canceled, or else their count. */
static size_t next_to_complete(fake_source *fake)
{
    size_t i = 0;
    for (; i < fake->submissions.count; i++) {
        submission *s = &fake->submissions.items[i];
        if (s->state == HELD && atomic_load(&s->request->canceled)) {
            *s = (submission){s->request, DUE, EMLIO_ECANCELED};
            fake->counts.canceled++;
        }
        if (s->state == DUE)
            break;
    }
    return i;
}

static void *complete_requests(void *argument)
{
    fake_source *fake = argument;
    pthread_mutex_lock(&fake->lock);
    while (!fake->stopping) {
        size_t i = next_to_complete(fake);
        if (i == fake->submissions.count) {
            pthread_cond_wait(&fake->changed, &fake->lock);
            continue;
        }
        submission due = fake->submissions.items[i];
        fake->submissions.items[i].state = COMPLETING;
        emlio_error failure;
        emlio_error_set(&failure, due.outcome, "%s: an injected fault", fake->setup.name);
        if (due.outcome == EMLIO_OK)
            answer_request(fake, due.request);

        pthread_mutex_unlock(&fake->lock);
        due.request->complete(due.request, due.outcome == EMLIO_OK ? NULL : &failure);
        pthread_mutex_lock(&fake->lock);
        fake->submissions.items[i].state = COMPLETED;
        fake->counts.completed++;
        pthread_cond_broadcast(&fake->changed);
    }
    pthread_mutex_unlock(&fake->lock);
    return NULL;
}

static void submit(emlio_source *source, emlio_request *request)
{
    fake_source *fake = fake_of(source);
    pthread_mutex_lock(&fake->lock);
    submission s = {request, fake->holding ? HELD : DUE, EMLIO_OK};
    fake_require(EMLIO_VEC_PUSH(&fake->submissions, s), "memory");
    fake->counts.requests++;
    fake->counts.samples += request->count;
    unlock_and_wake(fake);
}

static void notice_cancels(emlio_source *source)
{
    pthread_mutex_lock(&fake_of(source)->lock);
    unlock_and_wake(fake_of(source));
}

static void report_health(emlio_source *source, emlio_source_health *health)
{
    fake_source *fake = fake_of(source);
    pthread_mutex_lock(&fake->lock);
    *health = fake->health;
    health->progress += fake->answered;
    pthread_mutex_unlock(&fake->lock);
}

static void free_source(emlio_source *source)
{
    fake_source *fake = fake_of(source);
    pthread_mutex_lock(&fake->lock);
    EMLIO_VEC_EACH (s, &fake->submissions)
        fake_require(s->state >= COMPLETING, "every request to complete before it is freed");
    fake->stopping = true;
    unlock_and_wake(fake);
    pthread_join(fake->thread, NULL);
    emlio_buffer_pool_close(fake->pool);
    emlio_manifest_free(&fake->manifest);
    free(fake->submissions.items);
    free(fake->damaged.items);
    free(fake);
}

static void make_manifest(emlio_manifest *manifest, const fake_source_setup *setup)
{
    for (uint32_t i = setup->first_shard; i < setup->first_shard + setup->shards; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "%05u.jsonl", i);
        emlio_shard shard = {.root = setup->name,
                             .name = name,
                             .format = &emlio_format_jsonl,
                             .count = setup->records,
                             .bytes = (uint64_t)setup->records * setup->sample_bytes,
                             .fingerprint = i + 1};
        fake_require(emlio_manifest_add(manifest, &shard, NULL) == EMLIO_OK, "memory");
    }
    emlio_strvec_add(&manifest->fields, "shard");
    emlio_strvec_add(&manifest->fields, "record");
    fake_require(emlio_manifest_finish(manifest, NULL) == EMLIO_OK, "memory");
    manifest->snapshot = manifest->fingerprint;
}

fake_source *fake_source_new(fake_source_setup setup)
{
    static const emlio_source_ops ops = {.submit = submit,
                                         .notice_cancels = notice_cancels,
                                         .health = report_health,
                                         .free = free_source};
    setup.name = setup.name ? setup.name : "fake";
    setup.shards = EMLIO_MAX(setup.shards, 1);
    setup.records = setup.records ? setup.records : 100;
    setup.sample_bytes = EMLIO_MAX(setup.sample_bytes, MIN_SAMPLE_BYTES);

    fake_source *fake = malloc(sizeof *fake);
    fake_require(fake, "memory");
    *fake = (fake_source){.base = {.ops = &ops, .manifest = &fake->manifest, .name = setup.name},
                          .setup = setup,
                          .pool = emlio_buffer_pool_new(0),
                          .lock = PTHREAD_MUTEX_INITIALIZER};
    fake_require(fake->pool, "memory");
    emlio_cond_init(&fake->changed);
    make_manifest(&fake->manifest, &setup);
    emlio_status rc =
        emlio_thread_start(&fake->thread, "fake-source", complete_requests, fake, NULL);
    fake_require(rc == EMLIO_OK, "a thread");
    return fake;
}

emlio_source *fake_source_base(fake_source *fake)
{
    return &fake->base;
}

void fake_source_hold(fake_source *fake)
{
    pthread_mutex_lock(&fake->lock);
    fake->holding = true;
    pthread_mutex_unlock(&fake->lock);
}

/* Under the lock. */
static submission *await_held(fake_source *fake, uint64_t number)
{
    while (fake->submissions.count <= number)
        wait_for_change(fake, "another request");
    fake_require(fake->submissions.items[number].state == HELD, "that request to be held");
    return &fake->submissions.items[number];
}

void fake_source_fail(fake_source *fake, uint64_t number, emlio_status status)
{
    pthread_mutex_lock(&fake->lock);
    submission *s = await_held(fake, number);
    *s = (submission){s->request, DUE, status};
    pthread_cond_broadcast(&fake->changed);
    while (fake->submissions.items[number].state != COMPLETED)
        wait_for_change(fake, "a request's `complete` to return");
    pthread_mutex_unlock(&fake->lock);
}

void fake_source_answer(fake_source *fake, uint64_t number)
{
    fake_source_fail(fake, number, EMLIO_OK);
}

void fake_source_resume(fake_source *fake)
{
    pthread_mutex_lock(&fake->lock);
    fake->holding = false;
    EMLIO_VEC_EACH (s, &fake->submissions)
        if (s->state == HELD && !atomic_load(&s->request->canceled))
            s->state = DUE;
    unlock_and_wake(fake);
}

const emlio_request *fake_source_await(fake_source *fake, uint64_t number)
{
    pthread_mutex_lock(&fake->lock);
    const emlio_request *request = await_held(fake, number)->request;
    pthread_mutex_unlock(&fake->lock);
    return request;
}

void fake_source_await_completed(fake_source *fake, uint64_t count)
{
    pthread_mutex_lock(&fake->lock);
    while (fake->counts.completed < count)
        wait_for_change(fake, "more requests to complete");
    pthread_mutex_unlock(&fake->lock);
}

void fake_source_damage(fake_source *fake, uint32_t shard, uint32_t record)
{
    pthread_mutex_lock(&fake->lock);
    fake_require(EMLIO_VEC_PUSH(&fake->damaged, sample_number(fake, shard, record)), "memory");
    pthread_mutex_unlock(&fake->lock);
}

void fake_source_set_health(fake_source *fake, emlio_source_health health)
{
    pthread_mutex_lock(&fake->lock);
    fake->health = health;
    pthread_mutex_unlock(&fake->lock);
}

fake_source_counts fake_source_count(fake_source *fake)
{
    pthread_mutex_lock(&fake->lock);
    fake_source_counts counts = fake->counts;
    pthread_mutex_unlock(&fake->lock);
    return counts;
}

bool fake_sample_is(const emlio_sample *sample, uint32_t shard, uint32_t record)
{
    char text[MIN_SAMPLE_BYTES];
    size_t length = (size_t)snprintf(text, sizeof text, SAMPLE_TEXT, shard, record);
    return sample->data && !sample->damaged && sample->size >= length &&
           memcmp(sample->data, text, length) == 0 &&
           sample->crc == emlio_crc32c(0, sample->data, sample->size);
}

static void note_completion(emlio_request *base, const emlio_error *failure)
{
    fake_request *request = EMLIO_CONTAINER(base, fake_request, base);
    if (failure)
        request->failure = *failure;
    (void)fake_gate_pass(&request->completions, NULL, NULL);
}

fake_request *fake_request_new(uint32_t shard, uint32_t record, uint32_t count)
{
    static const emlio_selection whole = {.whole = true};
    fake_request *request = calloc(1, sizeof *request);
    emlio_sample *samples = calloc(count, sizeof *samples);
    fake_require(request && samples, "memory");
    for (uint32_t i = 0; i < count; i++)
        samples[i] = (emlio_sample){.shard = shard, .record = record + i};
    request->base = (emlio_request){
        .selection = &whole, .items = samples, .count = count, .complete = note_completion};
    fake_gate_init(&request->completions);
    return request;
}

bool fake_request_is_complete(fake_request *request)
{
    return fake_gate_calls(&request->completions) > 0;
}

emlio_status fake_request_wait(fake_request *request)
{
    fake_gate_await(&request->completions, 1);
    return request->failure.status;
}

void fake_request_free(fake_request *request)
{
    fake_require(fake_gate_calls(&request->completions) == 1, "a request to complete once");
    emlio_samples_release(request->base.items, request->base.count);
    free(request->base.items);
    free(request);
}
