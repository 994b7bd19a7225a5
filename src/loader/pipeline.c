/* A step is built once all its samples are here, and only while few built ones are waiting: tensors
 * are several times larger than what they are made from. The lock guards every job's state, but is
 * not held while samples are assembled. A job that is dropped while others work on it is freed by
 * the last of them. */
#include "loader/pipeline.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "base/watch.h"
#include "image/crop_request.h"

/* Less work than this is not worth waking another thread for. */
#define SHORTEST_SHARE (EMLIO_MS / 4)

enum {
    FEWEST_OPEN = 3,
    SAMPLES_A_THREAD = 8,
    FEWEST_ATTEMPTS = 32,
    MOST_ATTEMPTS = 256
};

typedef struct job job;

typedef struct builder {
    emlio_task task;
    job *job;
} builder;

struct job {
    emlio_batch_job step;
    emlio_pipeline *pipeline;
    emlio_link link;
    enum {
        FETCHING,
        ARRIVED,
        BUILDING,
        FINISHED
    } state;
    uint32_t busy; /* requests or builders that are out */
    atomic_bool dropped;
    bool open; /* it counts against the limit on built steps */
    uint64_t bytes;
    int64_t work; /* its builders' time in this round */
    emlio_error *failure;
    builder builders[];
};

struct emlio_pipeline {
    emlio_pipeline_setup setup;
    emlio_thread_pool *crew;
    emlio_buffer_pool *pool;
    emlio_renderer **imagers;           /* one for each worker, made on first use */
    emlio_validated_jpegs *sound_files; /* theirs, if images are handed over */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    emlio_link jobs;
    size_t open, dropped, building;
    int64_t building_since;
    int64_t sample_work; /* the time that a sample has lately taken to build */
    emlio_pipeline_stats load;
};

static emlio_error no_memory = {EMLIO_ENOMEM, "out of memory"};

static job *job_at(emlio_link *link)
{
    return EMLIO_CONTAINER(link, job, link);
}

static void free_job(job *j)
{
    emlio_batch_job_clear(&j->step);
    if (j->failure != &no_memory)
        free(j->failure);
    free(j);
}

static void note_failure(job *j, const emlio_error *failure)
{
    if (j->failure)
        return;
    j->failure = malloc(sizeof *j->failure);
    if (j->failure)
        *j->failure = *failure;
    else
        j->failure = &no_memory;
}

static void finish(job *j)
{
    j->state = FINISHED;
    pthread_cond_signal(&j->pipeline->changed);
}

static void build(emlio_task *task, unsigned worker);

/* Images are always worth sharing out. Other fields take anything from no time, for bytes that are
 * handed on, to milliseconds, for JSON or a .gz member; so their cost is measured. */
static unsigned builders_for(const emlio_pipeline *p, uint64_t samples)
{
    if (p->setup.schema->decodes)
        return p->setup.threads;
    uint64_t shares = samples * (uint64_t)p->sample_work / SHORTEST_SHARE;
    return (unsigned)EMLIO_CLAMP(shares, 1, p->setup.threads);
}

/* It follows a fall at once and a rise slowly, so that a thread's wait for a CPU counts for little.
 */
static void note_work(emlio_pipeline *p, const job *j)
{
    int64_t known = p->sample_work, took = j->work / EMLIO_MAX(j->step.count, 1);
    p->sample_work = known == 0 || took < known ? took : known + (took - known) / 8;
}

static size_t open_limit(const emlio_pipeline *p)
{
    size_t batch_size = p->setup.plan.batch_size;
    size_t builders =
        builders_for(p, EMLIO_MAX(batch_size, p->setup.threads * (size_t)SAMPLES_A_THREAD));
    size_t to_keep_busy = 2 + builders * SAMPLES_A_THREAD / batch_size;
    return EMLIO_MAX(to_keep_busy, FEWEST_OPEN);
}

static void begin_building(emlio_pipeline *p, job *j)
{
    p->open += !j->open;
    j->open = true;
    if (!j->step.batch)
        j->step.batch = emlio_assemble_begin(p->setup.schema, j->step.size, p->pool);
    if (!j->step.batch) {
        note_failure(j, &no_memory);
        finish(j);
        return;
    }
    if (p->building++ == 0)
        p->building_since = emlio_now();
    j->state = BUILDING;
    j->work = 0;
    j->busy = EMLIO_MIN(builders_for(p, j->step.count), j->step.count);
    for (uint32_t i = 0; i < j->busy; i++) {
        j->builders[i] = (builder){.task.run = build, .job = j};
        emlio_thread_pool_submit(p->crew, &j->builders[i].task);
    }
}

/* The first step never waits for room, so later ones cannot lock it out. */
static void open_jobs(emlio_pipeline *p)
{
    size_t limit = open_limit(p);
    EMLIO_LIST_EACH (link, &p->jobs) {
        job *j = job_at(link);
        bool first = link == p->jobs.next;
        if (!first && p->open >= limit)
            break;
        if (j->state == ARRIVED)
            begin_building(p, j);
        /* Only steps that could be delivered before it may overtake one that is still out. */
        else if (!j->open && (p->setup.ordered || link->next == &p->jobs ||
                              job_at(link->next)->step.at.epoch != j->step.at.epoch))
            break;
    }
}

/* Whether the caller was the last one out, and the job still wanted. */
static bool come_back(emlio_pipeline *p, job *j)
{
    if (--j->busy > 0)
        return false;
    if (j->state == BUILDING && --p->building == 0)
        p->load.building += emlio_now() - p->building_since;
    if (!atomic_load(&j->dropped))
        return true;
    free_job(j);
    if (--p->dropped == 0)
        pthread_cond_signal(&p->changed);
    return false;
}

static void arrive(emlio_pipeline *p, job *j)
{
    if (j->failure) {
        finish(j);
    } else if (j->open) {
        begin_building(p, j);
    } else {
        /* Records that were cut down to a label may still lie in buffers of their full size. */
        if (p->setup.schema->selection.whole) {
            p->load.bytes -= j->bytes;
            j->bytes = emlio_batch_job_weigh(&j->step);
            p->load.bytes += j->bytes;
        }
        j->state = ARRIVED;
        open_jobs(p);
    }
}

static void fetched(emlio_request *request, const emlio_error *failure)
{
    emlio_batch_job *step = EMLIO_CONTAINER(request, emlio_batch_job_request, request)->step;
    job *j = EMLIO_CONTAINER(step, job, step);
    emlio_pipeline *p = j->pipeline;
    uint64_t bytes = 0, saved = 0;
    for (uint32_t i = 0; !failure && i < request->count; i++) {
        const emlio_sample *item = &request->items[i];
        emlio_spliced spliced;
        bytes += item->size;
        if (item->spliced && emlio_spliced_read(emlio_sample_payload(item), &spliced))
            saved += spliced.whole_size - EMLIO_MIN(item->size, spliced.whole_size);
    }
    pthread_mutex_lock(&p->lock);
    p->load.bytes_received += bytes;
    p->load.bytes_saved += saved;
    p->load.samples_received += failure ? 0 : request->count;
    if (failure)
        note_failure(j, failure);
    if (come_back(p, j))
        arrive(p, j);
    pthread_mutex_unlock(&p->lock);
}

static void begin_fetching(emlio_pipeline *p, job *j)
{
    j->state = FETCHING;
    j->busy = j->step.request_count;
    for (uint32_t i = 0; i < j->step.request_count; i++) {
        j->step.requests[i].request.complete = fetched;
        emlio_source_submit(p->setup.source, &j->step.requests[i].request);
    }
}

/* EMLIO_OK if another round should replace the damaged samples. */
static emlio_status judge_damage(const emlio_pipeline_setup *setup, const emlio_batch_job *step,
                                 emlio_error *err)
{
    if (!setup->replace)
        return emlio_fail(err, EMLIO_EDATA, "%s", step->entries[0].damage);
    if (step->round < EMLIO_CLAMP(setup->max_errors, FEWEST_ATTEMPTS, MOST_ATTEMPTS))
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EDATA,
                      "too many damaged samples for max_errors=%" PRIu64 ": %" PRIu32
                      " substitutes in a row were damaged too; the last: %s",
                      setup->max_errors, step->round, step->entries[0].damage);
}

static void end_round(emlio_pipeline *p, job *j)
{
    emlio_error err;
    note_work(p, j);
    emlio_batch_job_end_round(&j->step);
    for (uint32_t i = 0; p->setup.skip_damage && i < j->step.count; i++)
        if (!emlio_strvec_add(&j->step.replaced, j->step.entries[i].damage))
            note_failure(j, &no_memory);
    if (j->failure || j->step.count == 0 || p->setup.skip_damage) {
        finish(j);
    } else if (judge_damage(&p->setup, &j->step, &err) != EMLIO_OK ||
               emlio_batch_job_substitute(&j->step, p->setup.schema, &p->setup.plan, &err) !=
                   EMLIO_OK) {
        note_failure(j, &err);
        finish(j);
    } else {
        begin_fetching(p, j);
    }
}

static void build(emlio_task *task, unsigned worker)
{
    job *j = EMLIO_CONTAINER(task, builder, task)->job;
    emlio_pipeline *p = j->pipeline;
    const emlio_batch_schema *schema = p->setup.schema;
    if (schema->decodes && !p->imagers[worker] && (p->imagers[worker] = emlio_renderer_new()))
        emlio_renderer_use_validated(p->imagers[worker], p->sound_files);
    emlio_error err;
    int64_t start = emlio_now();
    emlio_status rc = schema->decodes && !p->imagers[worker]
                          ? emlio_fail_memory(&err)
                          : emlio_batch_job_build(&j->step, schema, p->imagers[worker], p->pool,
                                                  &j->dropped, &err);
    int64_t took = emlio_now() - start;
    pthread_mutex_lock(&p->lock);
    j->work += took;
    if (rc != EMLIO_OK)
        note_failure(j, &err);
    if (come_back(p, j))
        end_round(p, j);
    pthread_mutex_unlock(&p->lock);
}

static uint64_t bytes_after_first(emlio_pipeline *p)
{
    return p->load.bytes - job_at(p->jobs.next)->bytes;
}

static job *new_job(emlio_pipeline *p)
{
    job *j = calloc(1, sizeof *j + p->setup.threads * sizeof(builder));
    if (j)
        j->pipeline = p;
    return j;
}

static void insert_job(emlio_pipeline *p, job *j, bool first)
{
    emlio_list_insert_after(first ? &p->jobs : p->jobs.previous, &j->link);
    p->load.steps++;
    p->load.bytes += j->bytes;
}

emlio_status emlio_pipeline_add(emlio_pipeline *p, emlio_cursor at, bool first, uint64_t budget,
                                emlio_error *err)
{
    job *j = new_job(p);
    if (!j)
        return emlio_fail_memory(err);
    emlio_status rc = emlio_batch_job_init(&j->step, p->setup.schema, &p->setup.plan, at, err);
    if (rc == EMLIO_OK && p->setup.keep_raw && !(j->step.raw = emlio_raw_batch_new(j->step.size)))
        rc = emlio_fail_memory(err);
    j->bytes = emlio_batch_job_estimate(&j->step, p->setup.source->manifest);

    pthread_mutex_lock(&p->lock);
    if (rc == EMLIO_OK && !first && p->load.steps > 0 && bytes_after_first(p) + j->bytes > budget)
        rc = EMLIO_END;
    if (rc == EMLIO_OK) {
        insert_job(p, j, first);
        begin_fetching(p, j);
    }
    pthread_mutex_unlock(&p->lock);
    if (rc != EMLIO_OK)
        free_job(j);
    return rc;
}

emlio_status emlio_pipeline_adopt(emlio_pipeline *p, const emlio_raw_batch *raw, uint64_t seed,
                                  emlio_cursor at, emlio_error *err)
{
    job *j = new_job(p);
    if (!j)
        return emlio_fail_memory(err);
    emlio_status rc = emlio_batch_job_adopt(&j->step, raw, seed, at, err);
    if (rc != EMLIO_OK) {
        free_job(j);
        return rc;
    }
    j->bytes = emlio_batch_job_weigh(&j->step);
    pthread_mutex_lock(&p->lock);
    insert_job(p, j, false);
    arrive(p, j);
    pthread_mutex_unlock(&p->lock);
    return EMLIO_OK;
}

static void remove_job(emlio_pipeline *p, job *j)
{
    emlio_list_remove(&j->link);
    p->load.steps--;
    p->load.bytes -= j->bytes;
    p->open -= j->open;
}

void emlio_pipeline_drop(emlio_pipeline *p, const emlio_cursor *keep)
{
    pthread_mutex_lock(&p->lock);
    EMLIO_LIST_EACH (link, &p->jobs) {
        job *j = job_at(link);
        if (keep && emlio_cursor_equal(j->step.at, *keep))
            break;
        remove_job(p, j);
        if (j->busy == 0) {
            free_job(j);
            continue;
        }
        p->dropped++;
        atomic_store(&j->dropped, true);
        for (uint32_t i = 0; j->state == FETCHING && i < j->step.request_count; i++)
            emlio_source_cancel(p->setup.source, &j->step.requests[i].request);
    }
    open_jobs(p);
    pthread_mutex_unlock(&p->lock);
}

static job *find_finished(emlio_pipeline *p, bool only_first)
{
    EMLIO_LIST_EACH (link, &p->jobs) {
        job *j = job_at(link);
        if (j->step.at.epoch != job_at(p->jobs.next)->step.at.epoch)
            break;
        if (j->state == FINISHED)
            return j;
        if (only_first || p->setup.ordered)
            break;
    }
    return NULL;
}

emlio_status emlio_pipeline_take(emlio_pipeline *p, bool only_first, int64_t deadline,
                                 emlio_batch_result *delivery, emlio_error *err)
{
    pthread_mutex_lock(&p->lock);
    job *j;
    while (!(j = find_finished(p, only_first)) &&
           emlio_cond_wait_until(&p->changed, &p->lock, deadline))
        continue;
    if (j) {
        remove_job(p, j);
        open_jobs(p);
    }
    pthread_mutex_unlock(&p->lock);
    if (!j)
        return EMLIO_END;

    emlio_status rc = j->failure ? emlio_fail_as(err, j->failure) : EMLIO_OK;
    if (rc == EMLIO_OK)
        rc = emlio_assemble_end(p->setup.schema, j->step.batch, p->pool, err);
    *delivery = (emlio_batch_result){.at = j->step.at, .bytes = j->bytes};
    if (rc == EMLIO_OK) {
        delivery->batch = j->step.batch;
        delivery->raw = j->step.raw;
        delivery->replaced = j->step.replaced;
        j->step.batch = NULL;
        j->step.raw = NULL;
        j->step.replaced = (emlio_strvec){0};
    }
    free_job(j);
    return rc;
}

emlio_status emlio_batch_result_accept(const emlio_batch_result *delivery,
                                       const emlio_pipeline_setup *setup, uint64_t earlier,
                                       const emlio_watch *watch, emlio_error *err)
{
    const emlio_strvec *replaced = &delivery->replaced;
    uint64_t allowed = setup->max_errors - earlier;
    if (replaced->count > allowed)
        return emlio_fail(err, EMLIO_EDATA,
                          "more than max_errors=%" PRIu64 " samples of this epoch are damaged: %s",
                          setup->max_errors, replaced->items[allowed]);
    for (size_t i = 0; i < replaced->count; i++)
        emlio_watch_log(watch, EMLIO_EVENT_WARNING, "replaced a damaged sample: %s",
                        replaced->items[i]);
    return EMLIO_OK;
}

void emlio_batch_result_clear(emlio_batch_result *delivery)
{
    emlio_batch_free(delivery->batch);
    emlio_raw_batch_free(delivery->raw);
    emlio_strvec_free(&delivery->replaced);
}

emlio_pipeline_stats emlio_pipeline_report(emlio_pipeline *p)
{
    pthread_mutex_lock(&p->lock);
    emlio_pipeline_stats load = p->load;
    if (load.steps > 0) {
        load.first = job_at(p->jobs.next)->step.at;
        load.first_bytes = job_at(p->jobs.next)->bytes;
        load.ready = job_at(p->jobs.next)->state == FINISHED;
    }
    if (p->building > 0)
        load.building += emlio_now() - p->building_since;
    pthread_mutex_unlock(&p->lock);
    return load;
}

static bool hands_images_over(const emlio_batch_schema *schema)
{
    for (size_t i = 0; i < schema->count; i++)
        if (schema->fields[i].kind == EMLIO_FIELD_ENCODED)
            return true;
    return false;
}

emlio_status emlio_pipeline_new(const emlio_pipeline_setup *setup, emlio_pipeline **out,
                                emlio_error *err)
{
    emlio_pipeline *p = calloc(1, sizeof *p);
    if (!p)
        return emlio_fail_memory(err);
    p->setup = *setup;
    pthread_mutex_init(&p->lock, NULL);
    emlio_cond_init(&p->changed);
    emlio_list_init(&p->jobs);
    p->pool = emlio_buffer_pool_new(EMLIO_SOURCE_IDLE_BYTES);
    p->imagers = calloc(setup->threads, sizeof(emlio_renderer *));
    bool remembers = hands_images_over(setup->schema);
    p->sound_files = remembers ? emlio_validated_jpegs_new(setup->schema->manifest->samples) : NULL;
    emlio_status rc = p->pool && p->imagers && (p->sound_files || !remembers)
                          ? emlio_thread_pool_new("emlio-build", setup->threads, &p->crew, err)
                          : emlio_fail_memory(err);
    if (rc != EMLIO_OK) {
        emlio_pipeline_free(p);
        return rc;
    }
    *out = p;
    return EMLIO_OK;
}

void emlio_pipeline_free(emlio_pipeline *p)
{
    if (!p)
        return;
    emlio_pipeline_drop(p, NULL);
    pthread_mutex_lock(&p->lock);
    while (p->dropped > 0)
        pthread_cond_wait(&p->changed, &p->lock);
    pthread_mutex_unlock(&p->lock);
    emlio_thread_pool_free(p->crew);
    for (unsigned i = 0; p->imagers && i < p->setup.threads; i++)
        emlio_renderer_free(p->imagers[i]);
    free(p->imagers);
    free(p->sound_files);
    emlio_buffer_pool_close(p->pool);
    pthread_cond_destroy(&p->changed);
    pthread_mutex_destroy(&p->lock);
    free(p);
}
