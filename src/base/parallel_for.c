#include "base/parallel_for.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/thread.h"
#include "base/thread_pool.h"
#include "base/watch.h"

typedef struct runner {
    emlio_task task;
    emlio_parallel *run;
} runner;

struct emlio_parallel {
    emlio_job *job;
    void *context;
    atomic_uint_fast64_t heartbeats;
    atomic_bool canceled;
    emlio_watch watch;

    pthread_mutex_t lock;
    pthread_cond_t finished;
    size_t next, done, runners;
    size_t end; /* the count, or the lowest job that failed */
    emlio_error failure;
    emlio_error warning; /* the latest that a job's watch was told, until it is passed on */
};

static bool notice(void *context, const emlio_event *event)
{
    emlio_parallel *run = context;
    if (event->kind == EMLIO_EVENT_PROGRESS)
        atomic_fetch_add(&run->heartbeats, 1);
    if (event->kind == EMLIO_EVENT_WARNING) {
        pthread_mutex_lock(&run->lock);
        emlio_error_set(&run->warning, EMLIO_ESOURCE, "%s", event->text);
        pthread_mutex_unlock(&run->lock);
    }
    return !atomic_load(&run->canceled);
}

static void run_jobs(emlio_task *task, unsigned worker)
{
    (void)worker;
    emlio_parallel *run = EMLIO_CONTAINER(task, runner, task)->run;
    pthread_mutex_lock(&run->lock);
    while (run->next < run->end && !atomic_load(&run->canceled)) {
        size_t number = run->next++;
        pthread_mutex_unlock(&run->lock);
        emlio_error err;
        emlio_status rc = run->job(run, run->context, number, &err);
        atomic_fetch_add(&run->heartbeats, 1);
        pthread_mutex_lock(&run->lock);
        run->done++;
        if (rc != EMLIO_OK && number < run->end) {
            run->end = number;
            run->failure = err;
        }
    }
    if (--run->runners == 0)
        pthread_cond_signal(&run->finished);
    pthread_mutex_unlock(&run->lock);
}

static emlio_status supervise(emlio_parallel *run, size_t count, const char *label,
                              const emlio_watch *watch, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    uint64_t seen = 0;
    pthread_mutex_lock(&run->lock);
    while (run->runners > 0 && rc == EMLIO_OK) {
        if (emlio_cond_wait_until(&run->finished, &run->lock, emlio_now() + EMLIO_WATCH_PERIOD))
            continue;
        size_t done = run->done;
        emlio_error warning = run->warning;
        run->warning.status = EMLIO_OK;
        pthread_mutex_unlock(&run->lock);
        if (warning.status != EMLIO_OK)
            emlio_watch_log(watch, EMLIO_EVENT_WARNING, "%s", warning.message);
        uint64_t heartbeats = atomic_load(&run->heartbeats);
        rc = heartbeats == seen ? emlio_watch_waiting(watch, err)
                                : emlio_watch_progress(watch, label, done, count, err);
        seen = heartbeats;
        pthread_mutex_lock(&run->lock);
    }
    pthread_mutex_unlock(&run->lock);
    atomic_store(&run->canceled, rc != EMLIO_OK);
    if (rc == EMLIO_OK && seen > 0 && run->done == count)
        rc = emlio_watch_progress(watch, label, count, count, err);
    return rc;
}

emlio_status emlio_parallel_for(emlio_job *job, void *context, size_t count, const char *label,
                                const emlio_watch *watch, emlio_error *err)
{
    if (count == 0)
        return EMLIO_OK;
    unsigned threads = emlio_storage_threads();
    threads = (unsigned)EMLIO_MIN(threads, count);
    runner *runners = calloc(threads, sizeof *runners);
    if (!runners)
        return emlio_fail_memory(err);
    emlio_thread_pool *pool;
    emlio_status rc = emlio_thread_pool_new("emlio-index", threads, &pool, err);
    if (rc != EMLIO_OK)
        goto free_runners;

    emlio_parallel run = {.job = job, .context = context, .runners = threads, .end = count};
    run.watch = (emlio_watch){notice, &run};
    pthread_mutex_init(&run.lock, NULL);
    emlio_cond_init(&run.finished);
    for (unsigned i = 0; i < threads; i++) {
        runners[i] = (runner){.task.run = run_jobs, .run = &run};
        emlio_thread_pool_submit(pool, &runners[i].task);
    }
    rc = supervise(&run, count, label, watch, err);
    emlio_thread_pool_free(pool);
    if (rc == EMLIO_OK && run.end < count)
        rc = emlio_fail_as(err, &run.failure);
    pthread_cond_destroy(&run.finished);
    pthread_mutex_destroy(&run.lock);
free_runners:
    free(runners);
    return rc;
}

emlio_status emlio_parallel_heartbeat(emlio_parallel *run, emlio_error *err)
{
    atomic_fetch_add(&run->heartbeats, 1);
    return atomic_load(&run->canceled) ? emlio_fail(err, EMLIO_ECANCELED, "interrupted") : EMLIO_OK;
}

const emlio_watch *emlio_parallel_watch(emlio_parallel *run)
{
    return run ? &run->watch : NULL;
}
