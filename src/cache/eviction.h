/* Decides whether a full shared cache gives up an extent for a new one. The cache offers each
 * dataset's least recently used extent in turn, and never one that is pinned. No I/O. */
#ifndef EMLIO_CACHE_EVICTION_H
#define EMLIO_CACHE_EVICTION_H

#include <stdbool.h>
#include <stdint.h>

typedef struct emlio_eviction_input {
    int64_t idle; /* how long the old extent has gone unused */
    double reads; /* how many times over the new one has been read meanwhile */
    /* What is held of the old one's dataset beyond what would be of the new one's; 0 if they are
     * the same. */
    int64_t lead;
} emlio_eviction_input;

typedef struct emlio_eviction {
    const char *name;
    bool (*yields)(const emlio_eviction_input *contest);
} emlio_eviction;

extern const emlio_eviction emlio_eviction_steady, emlio_eviction_lru;

/* NULL if there is none of that name. */
const emlio_eviction *emlio_eviction_named(const char *name);

#endif
