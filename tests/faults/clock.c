/* Preloaded into a process, this puts its monotonic clock ahead by as many seconds as the file at
 * $EMLIO_TEST_CLOCK has bytes, so that a test need not wait for something to grow old. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static time_t lead(void)
{
    const char *path = getenv("EMLIO_TEST_CLOCK");
    struct stat info;
    return path && stat(path, &info) == 0 ? info.st_size : 0;
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    int rc = (int)syscall(SYS_clock_gettime, clock, now);
    if (rc == 0 && clock == CLOCK_MONOTONIC)
        now->tv_sec += lead();
    return rc;
}

/* All of EMLIO's conditions are on the monotonic clock. */
int pthread_cond_timedwait(pthread_cond_t *cond, pthread_mutex_t *lock,
                           const struct timespec *deadline)
{
    struct timespec real = {deadline->tv_sec - lead(), deadline->tv_nsec};
    return pthread_cond_clockwait(cond, lock, CLOCK_MONOTONIC, &real);
}
