#include "base/thread_pool.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"

#define GROWTH_PERIOD (900 * EMLIO_MS)

typedef struct worker {
    emlio_thread_pool *pool;
    pthread_t thread;
    pthread_cond_t wake;
    emlio_link asleep;
    bool stuck; /* it has been at one task since the last check */
} worker;

struct emlio_thread_pool {
    pthread_mutex_t lock;
    emlio_link tasks;
    emlio_link sleepers; /* latest first, so that a light load stays on a few warm threads */
    bool stopping;
    /* Submitters that have yet to wake a sleeper. Their task may have run, and ended the pool. */
    atomic_uint waking;
    const char *name;
    unsigned initial, started, max_threads;
    int64_t check_at;
    worker workers[];
};

static void *work(void *argument)
{
    worker *self = argument;
    emlio_thread_pool *pool = self->pool;
    pthread_mutex_lock(&pool->lock);
    for (;;) {
        emlio_link *link = emlio_list_pop(&pool->tasks);
        if (link) {
            self->stuck = false;
            emlio_task *task = EMLIO_CONTAINER(link, emlio_task, link);
            pthread_mutex_unlock(&pool->lock);
            task->run(task, (unsigned)(self - pool->workers));
            pthread_mutex_lock(&pool->lock);
        } else if (pool->stopping) {
            break;
        } else {
            emlio_list_insert_after(&pool->sleepers, &self->asleep);
            self->stuck = false;
            pthread_cond_wait(&self->wake, &pool->lock);
            emlio_list_remove(&self->asleep);
        }
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static emlio_status spawn(emlio_thread_pool *pool, emlio_error *err)
{
    worker *next = &pool->workers[pool->started];
    next->pool = pool;
    emlio_list_init(&next->asleep);
    pthread_cond_init(&next->wake, NULL);
    emlio_status rc = emlio_thread_start(&next->thread, pool->name, work, next, err);
    pool->started += rc == EMLIO_OK;
    return rc;
}

emlio_status emlio_thread_pool_new(const char *name, unsigned threads, emlio_thread_pool **out,
                                   emlio_error *err)
{
    return emlio_thread_pool_new_growing(name, threads, threads, out, err);
}

emlio_status emlio_thread_pool_new_growing(const char *name, unsigned threads, unsigned max_threads,
                                           emlio_thread_pool **out, emlio_error *err)
{
    emlio_thread_pool *pool = calloc(1, sizeof *pool + max_threads * sizeof(worker));
    if (!pool)
        return emlio_fail_memory(err);
    *pool = (emlio_thread_pool){.name = name, .initial = threads, .max_threads = max_threads};
    pthread_mutex_init(&pool->lock, NULL);
    emlio_list_init(&pool->tasks);
    emlio_list_init(&pool->sleepers);
    emlio_status rc = EMLIO_OK;
    while (pool->started < threads && rc == EMLIO_OK)
        rc = spawn(pool, err);
    if (rc != EMLIO_OK) {
        emlio_thread_pool_free(pool);
        return rc;
    }
    *out = pool;
    return EMLIO_OK;
}

void emlio_thread_pool_grow_if_blocked(emlio_thread_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    int64_t now = emlio_now();
    if (now >= pool->check_at) {
        pool->check_at = now + GROWTH_PERIOD;
        unsigned stuck = 0;
        for (worker *w = pool->workers; w < pool->workers + pool->started; w++) {
            stuck += w->stuck;
            w->stuck = emlio_list_empty(&w->asleep);
        }
        bool starved = !emlio_list_empty(&pool->tasks) && pool->started - stuck < pool->initial / 2;
        unsigned wanted = starved ? EMLIO_MIN(2 * pool->started, pool->max_threads) : 0;
        while (pool->started < wanted && spawn(pool, NULL) == EMLIO_OK)
            continue;
    }
    pthread_mutex_unlock(&pool->lock);
}

void emlio_thread_pool_submit(emlio_thread_pool *pool, emlio_task *task)
{
    pthread_mutex_lock(&pool->lock);
    emlio_list_append(&pool->tasks, &task->link);
    emlio_link *sleeper = emlio_list_pop(&pool->sleepers);
    if (sleeper)
        atomic_fetch_add(&pool->waking, 1);
    pthread_mutex_unlock(&pool->lock);
    if (!sleeper)
        return;
    pthread_cond_signal(&EMLIO_CONTAINER(sleeper, worker, asleep)->wake);
    atomic_fetch_sub(&pool->waking, 1);
}

void emlio_thread_pool_free(emlio_thread_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    for (unsigned i = 0; i < pool->started; i++)
        pthread_cond_signal(&pool->workers[i].wake);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->started; i++)
        pthread_join(pool->workers[i].thread, NULL);
    while (atomic_load(&pool->waking) > 0)
        sched_yield();
    for (unsigned i = 0; i < pool->started; i++)
        pthread_cond_destroy(&pool->workers[i].wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

unsigned emlio_storage_threads(void)
{
    unsigned cpus = emlio_usable_cpus();
    return EMLIO_CLAMP(2 * cpus, 16, 64);
}
