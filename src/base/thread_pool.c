#include "base/thread_pool.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"

#define RELIEF_PERIOD (900 * EMLIO_MS)

typedef struct worker {
    emlio_thread_pool *crew;
    pthread_t thread;
    pthread_cond_t wake;
    emlio_link asleep;
    bool stuck; /* it has been at one task since the last relief */
} worker;

struct emlio_thread_pool {
    pthread_mutex_t lock;
    emlio_link tasks;
    emlio_link sleepers; /* latest first, so that a light load stays on a few warm threads */
    bool stopping;
    /* Submitters that have yet to wake a sleeper. Their task may have run, and ended the crew. */
    atomic_uint waking;
    const char *name;
    unsigned usual, started, most;
    int64_t relieve_at;
    worker workers[];
};

static void *work(void *argument)
{
    worker *self = argument;
    emlio_thread_pool *crew = self->crew;
    pthread_mutex_lock(&crew->lock);
    for (;;) {
        emlio_link *link = emlio_list_pop(&crew->tasks);
        if (link) {
            self->stuck = false;
            emlio_task *task = EMLIO_CONTAINER(link, emlio_task, link);
            pthread_mutex_unlock(&crew->lock);
            task->run(task, (unsigned)(self - crew->workers));
            pthread_mutex_lock(&crew->lock);
        } else if (crew->stopping) {
            break;
        } else {
            emlio_list_insert_after(&crew->sleepers, &self->asleep);
            self->stuck = false;
            pthread_cond_wait(&self->wake, &crew->lock);
            emlio_list_remove(&self->asleep);
        }
    }
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

static emlio_status hire(emlio_thread_pool *crew, emlio_error *err)
{
    worker *next = &crew->workers[crew->started];
    next->crew = crew;
    emlio_list_init(&next->asleep);
    pthread_cond_init(&next->wake, NULL);
    emlio_status rc = emlio_thread_start(&next->thread, crew->name, work, next, err);
    crew->started += rc == EMLIO_OK;
    return rc;
}

emlio_status emlio_thread_pool_new(const char *name, unsigned threads, emlio_thread_pool **out,
                                   emlio_error *err)
{
    return emlio_thread_pool_new_growing(name, threads, threads, out, err);
}

emlio_status emlio_thread_pool_new_growing(const char *name, unsigned threads, unsigned most,
                                           emlio_thread_pool **out, emlio_error *err)
{
    emlio_thread_pool *crew = calloc(1, sizeof *crew + most * sizeof(worker));
    if (!crew)
        return emlio_fail_memory(err);
    *crew = (emlio_thread_pool){.name = name, .usual = threads, .most = most};
    pthread_mutex_init(&crew->lock, NULL);
    emlio_list_init(&crew->tasks);
    emlio_list_init(&crew->sleepers);
    emlio_status rc = EMLIO_OK;
    while (crew->started < threads && rc == EMLIO_OK)
        rc = hire(crew, err);
    if (rc != EMLIO_OK) {
        emlio_thread_pool_free(crew);
        return rc;
    }
    *out = crew;
    return EMLIO_OK;
}

void emlio_thread_pool_grow_if_blocked(emlio_thread_pool *crew)
{
    pthread_mutex_lock(&crew->lock);
    int64_t now = emlio_now();
    if (now >= crew->relieve_at) {
        crew->relieve_at = now + RELIEF_PERIOD;
        unsigned stuck = 0;
        for (worker *w = crew->workers; w < crew->workers + crew->started; w++) {
            stuck += w->stuck;
            w->stuck = emlio_list_empty(&w->asleep);
        }
        bool starved = !emlio_list_empty(&crew->tasks) && crew->started - stuck < crew->usual / 2;
        unsigned wanted = starved ? EMLIO_MIN(2 * crew->started, crew->most) : 0;
        while (crew->started < wanted && hire(crew, NULL) == EMLIO_OK)
            continue;
    }
    pthread_mutex_unlock(&crew->lock);
}

void emlio_thread_pool_submit(emlio_thread_pool *crew, emlio_task *task)
{
    pthread_mutex_lock(&crew->lock);
    emlio_list_append(&crew->tasks, &task->link);
    emlio_link *sleeper = emlio_list_pop(&crew->sleepers);
    if (sleeper)
        atomic_fetch_add(&crew->waking, 1);
    pthread_mutex_unlock(&crew->lock);
    if (!sleeper)
        return;
    pthread_cond_signal(&EMLIO_CONTAINER(sleeper, worker, asleep)->wake);
    atomic_fetch_sub(&crew->waking, 1);
}

void emlio_thread_pool_free(emlio_thread_pool *crew)
{
    if (!crew)
        return;
    pthread_mutex_lock(&crew->lock);
    crew->stopping = true;
    for (unsigned i = 0; i < crew->started; i++)
        pthread_cond_signal(&crew->workers[i].wake);
    pthread_mutex_unlock(&crew->lock);
    for (unsigned i = 0; i < crew->started; i++)
        pthread_join(crew->workers[i].thread, NULL);
    while (atomic_load(&crew->waking) > 0)
        sched_yield();
    for (unsigned i = 0; i < crew->started; i++)
        pthread_cond_destroy(&crew->workers[i].wake);
    pthread_mutex_destroy(&crew->lock);
    free(crew);
}

unsigned emlio_storage_threads(void)
{
    unsigned cpus = emlio_usable_cpus();
    return EMLIO_CLAMP(2 * cpus, 16, 64);
}
