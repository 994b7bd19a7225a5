#ifndef EMLIO_BASE_HEAP_H
#define EMLIO_BASE_HEAP_H

#include <malloc.h>

/* Gives free memory back to the system. glibc would keep each thread's peak for good. */
static inline void emlio_heap_trim(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

#endif
