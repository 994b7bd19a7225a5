#undef _FORTIFY_SOURCE
#include "allocator.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

static _Thread_local bool spared __attribute__((tls_model("initial-exec")));

#define FAILS() (!spared && allocation_fails(__builtin_return_address(0)) && (errno = ENOMEM))

bool is_dynamic_loader(const void *caller)
{
    Dl_info info;
    return dladdr(caller, &info) && (uintptr_t)info.dli_fbase == getauxval(AT_BASE);
}

/* ASan asks this of each new thread, and ends the process if it fails. */
int pthread_getattr_np(pthread_t thread, pthread_attr_t *attributes)
{
    FIND_REAL(pthread_getattr_np);
    spared = true;
    int failure = real(thread, attributes);
    spared = false;
    return failure;
}

/* NOLINTBEGIN(bugprone-assignment-in-if-condition) */

void *malloc(size_t size)
{
    FIND_REAL(malloc);
    return FAILS() ? NULL : real(size);
}

void *calloc(size_t count, size_t size)
{
    FIND_REAL(calloc);
    return FAILS() ? NULL : real(count, size);
}

void *realloc(void *block, size_t size)
{
    FIND_REAL(realloc);
    return size > 0 && FAILS() ? NULL : real(block, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    FIND_REAL(aligned_alloc);
    return FAILS() ? NULL : real(alignment, size);
}

/* A sanitizer has its own versions of the next four, which do not go through those above. */

void *reallocarray(void *block, size_t count, size_t size)
{
    FIND_REAL(reallocarray);
    return FAILS() ? NULL : real(block, count, size);
}

char *strdup(const char *text)
{
    FIND_REAL(strdup);
    return FAILS() ? NULL : real(text);
}

char *strndup(const char *text, size_t most)
{
    FIND_REAL(strndup);
    return FAILS() ? NULL : real(text, most);
}

int vasprintf(char **text, const char *format, va_list arguments)
{
    FIND_REAL(vasprintf);
    return FAILS() ? -1 : real(text, format, arguments);
}

void *mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset)
{
    FIND_REAL(mmap64);
    return fd < 0 && FAILS() ? MAP_FAILED : real(address, size, protection, flags, fd, offset);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *argument)
{
    FIND_REAL(pthread_create);
    return FAILS() ? EAGAIN : real(thread, attributes, run, argument);
}

/* NOLINTEND(bugprone-assignment-in-if-condition) */
