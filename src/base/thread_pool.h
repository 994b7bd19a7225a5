/* A set of threads that run tasks in the order given, and sleep when there are none. */
#ifndef EMLIO_BASE_THREAD_POOL_H
#define EMLIO_BASE_THREAD_POOL_H

#include "base/error.h"
#include "base/list.h"

typedef struct emlio_crew emlio_crew;

typedef struct emlio_task {
    emlio_link link;
    /* `worker` is the thread's number within the crew. The call may free or resubmit the task. */
    void (*run)(struct emlio_task *task, unsigned worker);
} emlio_task;

emlio_status emlio_crew_new(const char *name, unsigned threads, emlio_crew **crew,
                            emlio_error *err);

/* One that emlio_crew_relieve may enlarge. `name` is borrowed. */
emlio_status emlio_crew_new_growing(const char *name, unsigned threads, unsigned most,
                                    emlio_crew **crew, emlio_error *err);

/* Call it about once a second. It doubles the crew if tasks are waiting behind others that have
 * been running since the last time. */
void emlio_crew_relieve(emlio_crew *crew);

/* Any thread. The task must live until it runs. */
void emlio_crew_submit(emlio_crew *crew, emlio_task *task);

/* Runs the tasks that remain, then joins the threads. Accepts NULL. */
void emlio_crew_free(emlio_crew *crew);

/* How many threads to give to work that mostly waits for storage. */
unsigned emlio_storage_threads(void);

#endif
