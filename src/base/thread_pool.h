/* A set of threads that run tasks in the order given, and sleep when there are none. */
#ifndef EMLIO_BASE_THREAD_POOL_H
#define EMLIO_BASE_THREAD_POOL_H

#include "base/error.h"
#include "base/list.h"

typedef struct emlio_thread_pool emlio_thread_pool;

typedef struct emlio_task {
    emlio_link link;
    /* `worker` is the thread's number within the pool. The call may free or resubmit the task. */
    void (*run)(struct emlio_task *task, unsigned worker);
} emlio_task;

emlio_status emlio_thread_pool_new(const char *name, unsigned threads, emlio_thread_pool **pool,
                                   emlio_error *err);

/* One that emlio_thread_pool_grow_if_blocked may enlarge. `name` is borrowed. */
emlio_status emlio_thread_pool_new_growing(const char *name, unsigned threads, unsigned max_threads,
                                           emlio_thread_pool **pool, emlio_error *err);

/* Call it about once a second. It doubles the pool if tasks are waiting behind others that have
 * been running since the last time. */
void emlio_thread_pool_grow_if_blocked(emlio_thread_pool *pool);

/* Any thread. The task must live until it runs. */
void emlio_thread_pool_submit(emlio_thread_pool *pool, emlio_task *task);

/* Runs the tasks that remain, then joins the threads. Accepts NULL. */
void emlio_thread_pool_free(emlio_thread_pool *pool);

/* How many threads to give to work that mostly waits for storage. */
unsigned emlio_storage_threads(void);

#endif
