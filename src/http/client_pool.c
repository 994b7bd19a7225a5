#include "http/client_pool.h"

#include <sys/resource.h>

#include "base/thread.h"
#include "base/thread_pool.h"
#include "base/util.h"

enum {
    MOST_IDLE = 64,
    WIDEST = 16,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static emlio_http *idle[MOST_IDLE]; /* the latest last, since its connections are the warmest */
static size_t idle_count, members;

static void hold(void)
{
    pthread_mutex_lock(&lock);
}

static void let_go(void)
{
    pthread_mutex_unlock(&lock);
}

/* The connections are the parent's: even closing one would write to it. */
static void forget_in_child(void)
{
    idle_count = 0;
    let_go();
}

static void watch_forks(void)
{
    pthread_atfork(hold, let_go, forget_in_child);
}

void emlio_http_pool_retain(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    hold();
    members++;
    let_go();
}

void emlio_http_pool_release(void)
{
    hold();
    for (members--; members == 0 && idle_count > 0;)
        emlio_http_free(idle[--idle_count]);
    let_go();
}

emlio_status emlio_http_pool_take(emlio_http **lane, emlio_error *err)
{
    hold();
    *lane = idle_count > 0 ? idle[--idle_count] : NULL;
    let_go();
    return *lane ? EMLIO_OK : emlio_http_new(emlio_http_pool_concurrency(), lane, err);
}

void emlio_http_pool_return(emlio_http *lane)
{
    emlio_http_abandon(lane);
    hold();
    bool kept = idle_count < MOST_IDLE;
    if (kept)
        idle[idle_count++] = lane;
    let_go();
    if (!kept)
        emlio_http_free(lane);
}

/* A quarter of the process's descriptors, if every storage thread has a full lane. */
static unsigned width;

static void choose_width(void)
{
    struct rlimit descriptors = {0};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    rlim_t each = descriptors.rlim_cur / 4 / emlio_storage_threads();
    width = (unsigned)EMLIO_CLAMP(each, 1, WIDEST);
}

unsigned emlio_http_pool_concurrency(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_width);
    return width;
}
