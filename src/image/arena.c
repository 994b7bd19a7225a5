#include "image/arena.h"

#include <stdalign.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/util.h"

#ifndef __has_feature
#define __has_feature(name) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
/* The sanitizer sees an overrun only between separate allocations. */
static const size_t KEPT_SIZE = 0;
#else
static const size_t KEPT_SIZE = 8 * EMLIO_MIB;
#endif

struct emlio_arena_extra {
    struct emlio_arena_extra *next;
    alignas(EMLIO_ARENA_SLACK) uint8_t data[];
};

/* Mapped, since once so large a block has been freed, malloc keeps as much for each thread. */
static void *take_kept(emlio_arena *arena, size_t size)
{
    if (!arena->kept) {
        void *kept =
            mmap(NULL, KEPT_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (kept == MAP_FAILED)
            return NULL;
        arena->kept = kept;
    }
    arena->used += size;
    return arena->kept + arena->used - size;
}

static void *take_extra(emlio_arena *arena, size_t size)
{
    struct emlio_arena_extra *extra = aligned_alloc(EMLIO_ARENA_SLACK, sizeof *extra + size);
    if (!extra)
        return NULL;
    extra->next = arena->extras;
    arena->extras = extra;
    return extra->data;
}

void *emlio_arena_take(emlio_arena *arena, size_t count, size_t size)
{
    size_t total;
    if (__builtin_mul_overflow(count, size, &total) || total > SIZE_MAX / 2)
        return NULL;
    total = (size_t)(emlio_div_up(total, EMLIO_ARENA_SLACK) + 1) * EMLIO_ARENA_SLACK;
    return total <= KEPT_SIZE - arena->used ? take_kept(arena, total) : take_extra(arena, total);
}

void *emlio_arena_lasting(emlio_arena *arena, size_t size)
{
    if (!arena->lasting)
        arena->lasting = calloc(1, size);
    return arena->lasting;
}

void emlio_arena_reset(emlio_arena *arena)
{
    while (arena->extras) {
        struct emlio_arena_extra *extra = arena->extras;
        arena->extras = extra->next;
        free(extra);
    }
    arena->used = 0;
}

void emlio_arena_free(emlio_arena *arena)
{
    emlio_arena_reset(arena);
    if (arena->kept)
        munmap(arena->kept, KEPT_SIZE);
    free(arena->lasting);
    *arena = (emlio_arena){0};
}
