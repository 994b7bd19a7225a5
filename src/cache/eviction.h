/* Decides whether a full block cache evicts a block for a new one. The cache offers each dataset's
 * least recently used block in turn, and never one that is pinned. No I/O. */
#ifndef EMLIO_CACHE_EVICTION_H
#define EMLIO_CACHE_EVICTION_H

#include <stdbool.h>
#include <stdint.h>

typedef struct emlio_eviction_input {
    int64_t idle; /* how long the old block has gone unused */
    double reads; /* how many times over the new one has been read meanwhile */
    /* How many more bytes are cached of the old one's dataset than would be of the new one's; 0 if
     * they are the same dataset. */
    int64_t surplus;
} emlio_eviction_input;

typedef struct emlio_eviction {
    const char *name;
    bool (*evicts)(const emlio_eviction_input *input);
} emlio_eviction;

/* NULL if there is none of that name. */
const emlio_eviction *emlio_eviction_named(const char *name);

#endif
