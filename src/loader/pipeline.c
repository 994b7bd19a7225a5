/* A batch is built once all its samples are here, and only while few built ones are waiting:
 * tensors are several times larger than what they are made from. The lock guards every job's state,
 * but is not held while fields run. A job that is dropped while others work on it is freed by the
 * last of them. */
#include "loader/pipeline.h"

#include "base/clock.h"
#include "base/thread.h"
#include "loader/batch_job.h"

/* Less work than this is not worth waking another thread for. */
#define MIN_TASK_TIME (EMLIO_MS / 4)

enum {
    MIN_ADMITTED = 3,
    SAMPLES_A_THREAD = 8
};

struct emlio_pipeline {
    emlio_pipeline_setup setup;
    emlio_thread_pool *workers;
    emlio_buffer_pool *pool;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    emlio_link jobs;
    size_t admitted, dropped, building;
    int64_t building_since;
    int64_t sample_work; /* the time that a sample has lately taken to build; 0 if unknown */
    emlio_pipeline_stats stats;

    emlio_assembler *assemblers[]; /* one for each worker, made on first use */
};

static emlio_error no_memory = {EMLIO_ENOMEM, "out of memory"};

static emlio_batch_job *job_at(emlio_link *link)
{
    return EMLIO_CONTAINER(link, emlio_batch_job, link);
}

static emlio_batch_job *new_job(emlio_pipeline *p, emlio_cursor at)
{
    emlio_batch_job *job = calloc(1, sizeof *job + p->setup.threads * sizeof *job->tasks);
    if (job)
        *job = (emlio_batch_job){.setup = &p->setup, .result.at = at, .pipeline = p};
    return job;
}

static void free_job(emlio_batch_job *job)
{
    emlio_batch_job_clear(job);
    if (job->failure != &no_memory)
        free(job->failure);
    free(job);
}

static void note_failure(emlio_batch_job *job, const emlio_error *failure)
{
    if (job->failure)
        return;
    job->failure = malloc(sizeof *job->failure);
    if (job->failure)
        *job->failure = *failure;
    else
        job->failure = &no_memory;
}

static void finish(emlio_batch_job *job)
{
    job->state = EMLIO_JOB_FINISHED;
    pthread_cond_signal(&job->pipeline->changed);
}

/* A sample takes anything from no time, for bytes that are handed on, to milliseconds, for an image
 * or a .gz member. So the cost is measured, whatever the fields are. */
static unsigned threads_for(const emlio_pipeline *p, uint64_t samples)
{
    uint64_t tasks = p->sample_work ? samples * (uint64_t)p->sample_work / MIN_TASK_TIME : samples;
    return (unsigned)EMLIO_CLAMP(tasks, 1, EMLIO_MIN(p->setup.threads, samples));
}

/* It follows a fall at once and a rise slowly, so that a wait for a CPU counts for little. */
static void note_work(emlio_pipeline *p, const emlio_batch_job *job)
{
    int64_t known = p->sample_work, took = job->work / EMLIO_MAX(job->count, 1) + 1;
    p->sample_work = known == 0 || took < known ? took : known + (took - known) / 8;
}

static void build(emlio_task *task, unsigned worker);

static void begin_building(emlio_pipeline *p, emlio_batch_job *job)
{
    p->admitted += !job->admitted;
    job->admitted = true;
    if (!job->result.batch)
        job->result.batch = emlio_batch_schema_allocate(p->setup.schema, job->size, p->pool);
    if (!job->result.batch) {
        note_failure(job, &no_memory);
        finish(job);
        return;
    }
    if (p->building++ == 0)
        p->building_since = emlio_now();
    job->state = EMLIO_JOB_BUILDING;
    job->work = 0;
    job->busy = threads_for(p, job->count);
    for (uint32_t i = 0; i < job->busy; i++) {
        job->tasks[i] = (struct emlio_build_task){.task.run = build, .job = job};
        emlio_thread_pool_submit(p->workers, &job->tasks[i].task);
    }
}

/* Enough to keep the threads busy, however small the batches are. */
static size_t admission_limit(const emlio_pipeline *p)
{
    const emlio_batch_schema *schema = p->setup.schema;
    size_t batch_size = EMLIO_MAX(p->setup.plan.batch_size, 1);
    /* A thread takes all the copies of a sample at once, with their partners if they are mixed. */
    size_t at_once = EMLIO_MIN((size_t)schema->repeats * (schema->mixup ? 2 : 1), batch_size);
    size_t threads =
        threads_for(p, EMLIO_MAX(batch_size, p->setup.threads * (size_t)SAMPLES_A_THREAD));
    return EMLIO_MAX(2 + threads * EMLIO_MAX(at_once, SAMPLES_A_THREAD) / batch_size, MIN_ADMITTED);
}

/* Only a job that could be delivered first may overtake one that is still being fetched. */
static bool may_be_overtaken(const emlio_pipeline *p, const emlio_batch_job *job)
{
    return !p->setup.ordered && job->link.next != &p->jobs &&
           job_at(job->link.next)->result.at.epoch == job->result.at.epoch;
}

/* The first job never waits for room, so later ones cannot lock it out. */
static void admit_jobs(emlio_pipeline *p)
{
    size_t limit = admission_limit(p);
    EMLIO_LIST_EACH (link, &p->jobs) {
        emlio_batch_job *job = job_at(link);
        if (link != p->jobs.next && p->admitted >= limit)
            break;
        if (job->state == EMLIO_JOB_FETCHED)
            begin_building(p, job);
        else if (!job->admitted && !may_be_overtaken(p, job))
            break;
    }
}

/* Ends a request or a build task. True if it was the last one out, and the job is still wanted. */
static bool release(emlio_pipeline *p, emlio_batch_job *job)
{
    if (--job->busy > 0)
        return false;
    if (job->state == EMLIO_JOB_BUILDING && --p->building == 0)
        p->stats.building += emlio_now() - p->building_since;
    if (!atomic_load(&job->dropped))
        return true;
    free_job(job);
    if (--p->dropped == 0)
        pthread_cond_signal(&p->changed);
    return false;
}

static void end_fetching(emlio_pipeline *p, emlio_batch_job *job)
{
    if (job->failure) {
        finish(job);
    } else if (job->admitted) {
        begin_building(p, job);
    } else {
        /* Records that were cut down to a label may still lie in buffers of their full size. */
        if (p->setup.schema->selection.whole) {
            p->stats.bytes -= job->result.bytes;
            job->result.bytes = emlio_batch_job_weigh(job);
            p->stats.bytes += job->result.bytes;
        }
        job->state = EMLIO_JOB_FETCHED;
        admit_jobs(p);
    }
}

static void on_fetched(emlio_request *request, const emlio_error *failure)
{
    emlio_batch_job *job = EMLIO_CONTAINER(request, emlio_job_request, request)->job;
    emlio_pipeline *p = job->pipeline;
    uint32_t count = failure ? 0 : request->count;
    uint64_t bytes = 0,
             saved = emlio_batch_schema_bytes_saved(p->setup.schema, request->items, count);
    for (uint32_t i = 0; i < count; i++)
        bytes += request->items[i].size;
    pthread_mutex_lock(&p->lock);
    p->stats.bytes_received += bytes;
    p->stats.bytes_saved += saved;
    p->stats.samples_received += count;
    if (failure)
        note_failure(job, failure);
    if (release(p, job))
        end_fetching(p, job);
    pthread_mutex_unlock(&p->lock);
}

static void begin_fetching(emlio_pipeline *p, emlio_batch_job *job)
{
    job->state = EMLIO_JOB_FETCHING;
    job->busy = job->request_count;
    for (uint32_t i = 0; i < job->request_count; i++) {
        job->requests[i].request.complete = on_fetched;
        emlio_source_submit(p->setup.source, &job->requests[i].request);
    }
}

static void build(emlio_task *task, unsigned worker)
{
    emlio_batch_job *job = EMLIO_CONTAINER(task, struct emlio_build_task, task)->job;
    emlio_pipeline *p = job->pipeline;
    if (!p->assemblers[worker])
        p->assemblers[worker] = emlio_assembler_new(p->setup.schema, p->pool);
    emlio_assembler *assembler = p->assemblers[worker];
    emlio_error err;
    int64_t start = emlio_now();
    emlio_status rc =
        assembler ? emlio_batch_job_build(job, assembler, &err) : emlio_fail_memory(&err);
    int64_t took = emlio_now() - start;

    pthread_mutex_lock(&p->lock);
    job->work += took;
    /* The last task out has the job to itself, and stays busy for the batch stage. */
    if (rc == EMLIO_OK && job->busy == 1 && !job->failure && !atomic_load(&job->dropped)) {
        note_work(p, job);
        pthread_mutex_unlock(&p->lock);
        rc = emlio_batch_job_end_round(job, assembler, &err);
        pthread_mutex_lock(&p->lock);
    }
    if (rc != EMLIO_OK)
        note_failure(job, &err);
    if (release(p, job)) {
        if (job->failure || job->count == 0)
            finish(job);
        else
            begin_fetching(p, job);
    }
    pthread_mutex_unlock(&p->lock);
}

static void insert_job(emlio_pipeline *p, emlio_batch_job *job, bool first)
{
    emlio_list_insert_after(first ? &p->jobs : p->jobs.previous, &job->link);
    p->stats.jobs++;
    p->stats.bytes += job->result.bytes;
}

static void remove_job(emlio_pipeline *p, emlio_batch_job *job)
{
    emlio_list_remove(&job->link);
    p->stats.jobs--;
    p->stats.bytes -= job->result.bytes;
    p->admitted -= job->admitted;
}

emlio_status emlio_pipeline_add(emlio_pipeline *p, emlio_cursor at, bool first, uint64_t budget,
                                emlio_error *err)
{
    emlio_batch_job *job = new_job(p, at);
    if (!job)
        return emlio_fail_memory(err);
    emlio_status rc = emlio_batch_job_plan(job, err);
    pthread_mutex_lock(&p->lock);
    if (rc == EMLIO_OK && !first && p->stats.jobs > 0 &&
        p->stats.bytes - job_at(p->jobs.next)->result.bytes + job->result.bytes > budget)
        rc = EMLIO_END;
    if (rc == EMLIO_OK) {
        insert_job(p, job, first);
        begin_fetching(p, job);
    }
    pthread_mutex_unlock(&p->lock);
    if (rc != EMLIO_OK)
        free_job(job);
    return rc;
}

emlio_status emlio_pipeline_adopt(emlio_pipeline *p, const emlio_raw_batch *raw, uint64_t seed,
                                  emlio_cursor at, emlio_error *err)
{
    emlio_batch_job *job = new_job(p, at);
    if (!job)
        return emlio_fail_memory(err);
    emlio_status rc = emlio_batch_job_adopt(job, raw, seed, err);
    if (rc != EMLIO_OK) {
        free_job(job);
        return rc;
    }
    pthread_mutex_lock(&p->lock);
    insert_job(p, job, false);
    end_fetching(p, job);
    pthread_mutex_unlock(&p->lock);
    return EMLIO_OK;
}

void emlio_pipeline_drop(emlio_pipeline *p, const emlio_cursor *keep)
{
    pthread_mutex_lock(&p->lock);
    EMLIO_LIST_EACH (link, &p->jobs) {
        emlio_batch_job *job = job_at(link);
        if (keep && emlio_cursor_equal(job->result.at, *keep))
            break;
        remove_job(p, job);
        if (job->busy == 0) {
            free_job(job);
            continue;
        }
        p->dropped++;
        atomic_store(&job->dropped, true);
        for (uint32_t i = 0; job->state == EMLIO_JOB_FETCHING && i < job->request_count; i++)
            emlio_source_cancel(p->setup.source, &job->requests[i].request);
    }
    admit_jobs(p);
    pthread_mutex_unlock(&p->lock);
}

static emlio_batch_job *find_finished(emlio_pipeline *p, bool only_first)
{
    EMLIO_LIST_EACH (link, &p->jobs) {
        emlio_batch_job *job = job_at(link);
        if (job->state == EMLIO_JOB_FINISHED)
            return job;
        if (only_first || !may_be_overtaken(p, job))
            break;
    }
    return NULL;
}

emlio_status emlio_pipeline_take(emlio_pipeline *p, bool only_first, int64_t deadline,
                                 emlio_batch_result *result, emlio_error *err)
{
    pthread_mutex_lock(&p->lock);
    emlio_batch_job *job = find_finished(p, only_first);
    while (!job && emlio_cond_wait_until(&p->changed, &p->lock, deadline))
        job = find_finished(p, only_first);
    if (job) {
        remove_job(p, job);
        admit_jobs(p);
    }
    pthread_mutex_unlock(&p->lock);
    if (!job)
        return EMLIO_END;

    emlio_status rc = job->failure ? emlio_fail_as(err, job->failure) : EMLIO_OK;
    *result = (emlio_batch_result){.at = job->result.at};
    if (rc == EMLIO_OK) {
        *result = job->result;
        job->result = (emlio_batch_result){0};
    }
    free_job(job);
    return rc;
}

emlio_pipeline_stats emlio_pipeline_report(emlio_pipeline *p)
{
    pthread_mutex_lock(&p->lock);
    emlio_pipeline_stats stats = p->stats;
    if (stats.jobs > 0) {
        const emlio_batch_job *first = job_at(p->jobs.next);
        stats.first = first->result.at;
        stats.first_bytes = first->result.bytes;
        stats.ready = first->state == EMLIO_JOB_FINISHED;
    }
    if (p->building > 0)
        stats.building += emlio_now() - p->building_since;
    pthread_mutex_unlock(&p->lock);
    return stats;
}

emlio_status emlio_pipeline_new(const emlio_pipeline_setup *setup, emlio_pipeline **out,
                                emlio_error *err)
{
    emlio_pipeline *p = calloc(1, sizeof *p + setup->threads * sizeof(emlio_assembler *));
    if (!p)
        return emlio_fail_memory(err);
    p->setup = *setup;
    pthread_mutex_init(&p->lock, NULL);
    emlio_cond_init(&p->changed);
    emlio_list_init(&p->jobs);
    p->pool = emlio_buffer_pool_new(EMLIO_SOURCE_IDLE_BYTES);
    emlio_status rc = p->pool
                          ? emlio_thread_pool_new("emlio-build", setup->threads, &p->workers, err)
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
    emlio_thread_pool_free(p->workers);
    for (unsigned i = 0; i < p->setup.threads; i++)
        emlio_assembler_free(p->assemblers[i]);
    emlio_buffer_pool_close(p->pool);
    pthread_cond_destroy(&p->changed);
    pthread_mutex_destroy(&p->lock);
    free(p);
}
