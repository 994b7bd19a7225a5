/* Stands in front of the functions that hand out memory and threads, for the whole process, so
 * that a test can make them fail. */
#ifndef EMLIO_FAULTS_ALLOCATOR_H
#define EMLIO_FAULTS_ALLOCATOR_H

#include <dlfcn.h>
#include <stdbool.h>

/* Whoever links allocator.c defines this. `caller` is the code that asks. Any thread. */
bool allocation_fails(const void *caller);

/* That one should be spared: it ends the process if it has no memory for a thread's variables. */
bool is_dynamic_loader(const void *caller);

/* Declares `real`: the function of this name that would otherwise have been called. */
#define FIND_REAL(name)                                                                            \
    static __typeof__(name) *_Atomic real;                                                         \
    if (!real)                                                                                     \
    real = (__typeof__(name) *)dlsym(RTLD_NEXT, #name)

#endif
