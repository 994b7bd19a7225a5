#include "base/buffer_pool.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/list.h"
#include "base/thread.h"

/* malloc recycles small blocks well enough. Larger ones are mapped, so that they really go back
 * to the system, in four size classes for each power of two. */
enum {
    POOLED_BITS = 16,
    MAX_BITS = 46,
    CLASSES = 4 * (MAX_BITS - POOLED_BITS),
    CLASSES_TRIED = 4 /* a buffer up to twice too large beats a fresh one */
};

#define MAX_IDLE (10 * EMLIO_SECOND)

struct emlio_buffer {
    emlio_buffer_pool *pool; /* NULL for a small one */
    atomic_size_t references;
    size_t capacity; /* this header included */
    emlio_link in_class, by_age;
    int64_t idle_since;
    alignas(64) uint8_t data[];
};

struct emlio_buffer_pool {
    pthread_mutex_t lock;
    unsigned forks;
    size_t users; /* the owner, and each buffer in use */
    bool closed;
    uint64_t idle_bytes, idle_limit;
    emlio_link idle[CLASSES]; /* newest first: those are still in the CPU's cache */
    emlio_link by_age;        /* oldest first */
};

/* Rounds `*capacity`, which is above 2^POOLED_BITS, up to its class. */
static size_t size_class(size_t *capacity)
{
    unsigned bits = 63 - (unsigned)__builtin_clzll(*capacity - 1);
    size_t quarters = (*capacity - 1) >> (bits - 2);
    *capacity = (quarters + 1) << (bits - 2);
    return 4 * (size_t)(bits - POOLED_BITS) + quarters - 4;
}

static void leave_idle(emlio_buffer_pool *pool, emlio_buffer *buffer)
{
    emlio_list_remove(&buffer->in_class);
    emlio_list_remove(&buffer->by_age);
    pool->idle_bytes -= buffer->capacity;
}

/* Called with the lock, which it gives up together with one user's hold on the pool. */
static void trim_and_leave(emlio_buffer_pool *pool)
{
    emlio_link surplus;
    emlio_list_init(&surplus);
    while (!emlio_list_empty(&pool->by_age)) {
        emlio_buffer *oldest = EMLIO_CONTAINER(pool->by_age.next, emlio_buffer, by_age);
        const emlio_buffer *newest = EMLIO_CONTAINER(pool->by_age.previous, emlio_buffer, by_age);
        if (!pool->closed && pool->idle_bytes <= pool->idle_limit &&
            newest->idle_since - oldest->idle_since < MAX_IDLE)
            break;
        leave_idle(pool, oldest);
        emlio_list_append(&surplus, &oldest->by_age);
    }
    bool last = --pool->users == 0;
    pthread_mutex_unlock(&pool->lock);

    EMLIO_LIST_EACH (link, &surplus) {
        emlio_buffer *buffer = EMLIO_CONTAINER(link, emlio_buffer, by_age);
        munmap(buffer, buffer->capacity);
    }
    if (last) {
        pthread_mutex_destroy(&pool->lock);
        free(pool);
    }
}

emlio_buffer_pool *emlio_buffer_pool_new(uint64_t idle_bytes)
{
    emlio_buffer_pool *pool = malloc(sizeof *pool);
    if (!pool)
        return NULL;
    *pool = (emlio_buffer_pool){.forks = emlio_fork_count(), .users = 1, .idle_limit = idle_bytes};
    pthread_mutex_init(&pool->lock, NULL);
    for (size_t i = 0; i < CLASSES; i++)
        emlio_list_init(&pool->idle[i]);
    emlio_list_init(&pool->by_age);
    return pool;
}

void emlio_buffer_pool_close(emlio_buffer_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closed = true;
    trim_and_leave(pool);
}

static emlio_buffer *take_pooled(emlio_buffer_pool *pool, size_t capacity)
{
    size_t class = size_class(&capacity);
    emlio_buffer *buffer = NULL;
    pthread_mutex_lock(&pool->lock);
    pool->users++;
    pool->idle_limit = EMLIO_MAX(pool->idle_limit, 4 * (uint64_t)capacity);
    for (size_t i = class; !buffer && i < EMLIO_MIN(class + CLASSES_TRIED, CLASSES); i++) {
        if (!emlio_list_empty(&pool->idle[i])) {
            buffer = EMLIO_CONTAINER(pool->idle[i].next, emlio_buffer, in_class);
            leave_idle(pool, buffer);
        }
    }
    pthread_mutex_unlock(&pool->lock);
    if (buffer)
        return buffer;

    buffer = mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED) {
        pthread_mutex_lock(&pool->lock);
        trim_and_leave(pool);
        return NULL;
    }
    if (capacity >= 2 * EMLIO_MIB)
        madvise(buffer, capacity, MADV_HUGEPAGE);
    buffer->pool = pool;
    buffer->capacity = capacity;
    return buffer;
}

emlio_buffer *emlio_buffer_pool_take(emlio_buffer_pool *pool, size_t size)
{
    if ((uint64_t)size >> (MAX_BITS - 1))
        return NULL;
    size_t capacity = sizeof(emlio_buffer) + emlio_div_up(size, 64) * 64;
    emlio_buffer *buffer;
    if (capacity > (size_t)1 << POOLED_BITS)
        buffer = take_pooled(pool, capacity);
    else if ((buffer = aligned_alloc(alignof(emlio_buffer), capacity)))
        buffer->pool = NULL;
    if (buffer)
        atomic_init(&buffer->references, 1);
    return buffer;
}

uint8_t *emlio_buffer_data(emlio_buffer *buffer)
{
    return buffer->data;
}

emlio_buffer *emlio_buffer_retain(emlio_buffer *buffer)
{
    atomic_fetch_add(&buffer->references, 1);
    return buffer;
}

void emlio_buffer_release(emlio_buffer *buffer)
{
    if (!buffer || atomic_fetch_sub(&buffer->references, 1) > 1)
        return;
    emlio_buffer_pool *pool = buffer->pool;
    if (!pool) {
        free(buffer);
    } else if (pool->forks != emlio_fork_count()) {
        /* The lock may belong to a thread that the fork left behind. */
        munmap(buffer, buffer->capacity);
    } else {
        pthread_mutex_lock(&pool->lock);
        emlio_list_insert_after(&pool->idle[size_class(&buffer->capacity)], &buffer->in_class);
        emlio_list_append(&pool->by_age, &buffer->by_age);
        buffer->idle_since = emlio_now();
        pool->idle_bytes += buffer->capacity;
        trim_and_leave(pool);
    }
}
