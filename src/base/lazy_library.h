/* A shared library that is loaded at its first use, because loading it at every start costs more
 * than most commands do. Its user lists the functions that it calls, and calls them through a
 * struct of pointers:
 *
 *     #define FUNCTIONS(F) F(zmq_, bind) F(zmq_, close)
 *     static struct { FUNCTIONS(EMLIO_LIBRARY_POINTER) } zmq;
 *     EMLIO_LIBRARY(library, EMLIO_SONAME_ZMQ, FUNCTIONS, zmq);
 *
 * cmake/Dependencies.cmake defines the soname as that of the library that came with the headers. */
#ifndef EMLIO_BASE_LAZY_LIBRARY_H
#define EMLIO_BASE_LAZY_LIBRARY_H

#include <stdatomic.h>

#include "base/error.h"

typedef struct emlio_library {
    const char *soname;
    const char *const *symbols; /* ending in NULL */
    void *pointers;
    atomic_bool loaded;
} emlio_library;

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define EMLIO_LIBRARY_POINTER(prefix, name) __typeof__(prefix##name) *name;
#define EMLIO_LIBRARY_SYMBOL(prefix, name) #prefix #name,

/* The wheel's build finds the soname by its section, and writes that of its own copy over it. */
#define EMLIO_LIBRARY(name, file, functions, table)                                                \
    __attribute__((section(".emlio.sonames"))) static const char name##_soname[64] = file;         \
    static emlio_library name = {.soname = name##_soname,                                          \
                                 .symbols =                                                        \
                                     (const char *const[]){functions(EMLIO_LIBRARY_SYMBOL) NULL},  \
                                 .pointers = &(table)}

/* Fills in the pointers, unless that has been done. A failure is tried again by the next call. The
 * library is never unloaded. Any thread. */
emlio_status emlio_library_load(emlio_library *library, emlio_error *err);

#endif
