#ifndef EMLIO_BASE_HEAP_H
#define EMLIO_BASE_HEAP_H

#include <malloc.h>
#include <stdlib.h>

/* Gives free memory back to the system. glibc would keep each thread's peak for good. */
static inline void emlio_heap_trim(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

/* Trimming spares the free end of each arena, which creeps up to about a megabyte, and glibc makes
 * eight arenas for each CPU. Call it before any thread starts. */
static inline void emlio_heap_limit_arenas(unsigned count)
{
#ifdef __GLIBC__
    if (!getenv("MALLOC_ARENA_MAX"))
        mallopt(M_ARENA_MAX, (int)count);
#endif
}

#endif
