/* Threads, timed waits and wake-ups. */
#ifndef EMLIO_BASE_THREAD_H
#define EMLIO_BASE_THREAD_H

#include <pthread.h>

#include "base/error.h"

/* Starts a thread with every signal blocked, so that handlers run on the program's own threads and
 * a broken pipe is only an error code. `name` has at most 15 bytes. */
emlio_status emlio_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                void *argument, emlio_error *err);

/* A condition whose deadlines are on emlio_now's clock. */
void emlio_cond_init(pthread_cond_t *cond);

/* False once the deadline has passed. */
bool emlio_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock, int64_t deadline);

/* The CPUs on which this process may run. */
unsigned emlio_affinity_cpus(void);

/* The CPUs that affinity and the cgroup's quota leave to this process. */
unsigned emlio_usable_cpus(void);

/* Differs between a process and a child that it forks later. */
unsigned emlio_fork_count(void);

/* A wake-up is an eventfd, which other threads signal to end a wait. */
void emlio_wakeup_signal(int bell);
void emlio_wakeup_clear(int bell);

#endif
