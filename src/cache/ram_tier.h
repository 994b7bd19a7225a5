/* The RAM tier. Its limit covers the bookkeeping too. Any thread. */
#ifndef EMLIO_CACHE_RAM_TIER_H
#define EMLIO_CACHE_RAM_TIER_H

#include "cache/entry.h"

/* About what an entry takes beyond its bytes. */
enum {
    EMLIO_RAM_OVERHEAD = 88
};

typedef struct emlio_ram_tier emlio_ram_tier;

/* NULL if memory runs out. */
emlio_ram_tier *emlio_ram_new(uint64_t limit);
void emlio_ram_free(emlio_ram_tier *ram);

/* Keeps a copy. False if there is no room. */
bool emlio_ram_put(emlio_ram_tier *ram, emlio_cache_key key, const emlio_cache_entry *entry);

/* Gives a copy, since whoever gets a sample may write to it. */
bool emlio_ram_get(emlio_ram_tier *ram, emlio_cache_key key, emlio_buffer_pool *pool,
                   emlio_cache_entry *entry);

/* Copies a range of the entry. */
bool emlio_ram_peek(emlio_ram_tier *ram, emlio_cache_key key, uint32_t offset, uint32_t size,
                    uint8_t *into);

bool emlio_ram_has(emlio_ram_tier *ram, emlio_cache_key key);
void emlio_ram_drop(emlio_ram_tier *ram, emlio_cache_key key);

uint64_t emlio_ram_used(emlio_ram_tier *ram);

#endif
