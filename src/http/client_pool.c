#include "http/client_pool.h"

#include <sys/resource.h>

#include "base/thread.h"
#include "base/thread_pool.h"
#include "base/util.h"

enum {
    MAX_IDLE = 64,
    MAX_CONCURRENCY = 16,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static emlio_http *idle[MAX_IDLE]; /* the latest last, since its connections are the warmest */
static size_t idle_count, users;

static void lock_pool(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_pool(void)
{
    pthread_mutex_unlock(&lock);
}

/* The connections are the parent's: even closing one would write to it. */
static void forget_in_child(void)
{
    idle_count = 0;
    unlock_pool();
}

static void watch_forks(void)
{
    pthread_atfork(lock_pool, unlock_pool, forget_in_child);
}

void emlio_http_pool_retain(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    lock_pool();
    users++;
    unlock_pool();
}

void emlio_http_pool_release(void)
{
    lock_pool();
    for (users--; users == 0 && idle_count > 0;)
        emlio_http_free(idle[--idle_count]);
    unlock_pool();
}

emlio_status emlio_http_pool_take(emlio_http **client, emlio_error *err)
{
    lock_pool();
    *client = idle_count > 0 ? idle[--idle_count] : NULL;
    unlock_pool();
    return *client ? EMLIO_OK : emlio_http_new(emlio_http_pool_concurrency(), client, err);
}

void emlio_http_pool_return(emlio_http *client)
{
    emlio_http_abandon(client);
    lock_pool();
    bool kept = idle_count < MAX_IDLE;
    if (kept)
        idle[idle_count++] = client;
    unlock_pool();
    if (!kept)
        emlio_http_free(client);
}

/* A quarter of the process's descriptors, if every storage thread has a busy client. */
static unsigned concurrency;

static void choose_concurrency(void)
{
    struct rlimit descriptors = {0};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    rlim_t each = descriptors.rlim_cur / 4 / emlio_storage_threads();
    concurrency = (unsigned)EMLIO_CLAMP(each, 1, MAX_CONCURRENCY);
}

unsigned emlio_http_pool_concurrency(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_concurrency);
    return concurrency;
}
