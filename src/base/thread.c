#include "base/thread.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/clock.h"
#include "base/cpu_account.h"
#include "base/util.h"

typedef struct launch {
    emlio_cpu_account *account;
    void *(*run)(void *);
    void *argument;
} launch;

static void *begin(void *argument)
{
    launch l = *(launch *)argument;
    free(argument);
    return emlio_cpu_account_run(l.account, l.run, l.argument);
}

emlio_status emlio_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                void *argument, emlio_error *err)
{
    launch *l = malloc(sizeof *l);
    if (!l)
        return emlio_fail_memory(err);
    *l = (launch){emlio_cpu_account_current(), run, argument};
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, NULL, begin, l);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) {
        free(l);
        return emlio_fail_errno(err, EMLIO_ENOMEM, failure, "cannot start a thread");
    }
    pthread_setname_np(*thread, name);
    return EMLIO_OK;
}

void emlio_cond_init(pthread_cond_t *cond)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(cond, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool emlio_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock, int64_t deadline)
{
    struct timespec until = {deadline / EMLIO_SECOND, deadline % EMLIO_SECOND};
    return pthread_cond_timedwait(cond, lock, &until) != ETIMEDOUT;
}

unsigned emlio_affinity_cpus(void)
{
    cpu_set_t set;
    long cpus = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set)
                                                            : sysconf(_SC_NPROCESSORS_ONLN);
    return (unsigned)EMLIO_MAX(cpus, 1);
}

unsigned emlio_usable_cpus(void)
{
    unsigned cpus = emlio_affinity_cpus();
    unsigned quota = emlio_cgroup_cpus(EMLIO_OWN_CGROUPS, EMLIO_CGROUP_MOUNTS);
    return EMLIO_MIN(cpus, quota);
}

static atomic_uint forks;

static void count_fork(void)
{
    atomic_fetch_add(&forks, 1);
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

unsigned emlio_fork_count(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    return atomic_load(&forks);
}

void emlio_wakeup_signal(int bell)
{
    eventfd_write(bell, 1);
}

void emlio_wakeup_clear(int bell)
{
    eventfd_t rings;
    eventfd_read(bell, &rings);
}
