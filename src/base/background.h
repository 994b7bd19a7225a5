/* A task that works ahead on a thread of the lowest priority for CPU and disk. */
#ifndef EMLIO_BASE_BACKGROUND_H
#define EMLIO_BASE_BACKGROUND_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef struct emlio_background_task {
    const char *thread_name;
    atomic_flag *turn; /* tasks that share one run one after another */
    void (*run)(struct emlio_background_task *task); /* returns soon once `stopping` is set */
    void (*free)(struct emlio_background_task *task);
    atomic_bool stopping;
    pthread_t thread;
} emlio_background_task;

/* Returns the task. If there is no thread for it, frees it and returns NULL. */
emlio_background_task *emlio_background_start(emlio_background_task *task);

/* Waits for the task, frees it and clears `*task`, which may be NULL already. */
void emlio_background_stop(emlio_background_task **task);

#endif
