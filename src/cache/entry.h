/* What a cache holds: checksummed bytes under a key. */
#ifndef EMLIO_CACHE_ENTRY_H
#define EMLIO_CACHE_ENTRY_H

#include <stdbool.h>

#include "base/buffer_pool.h"
#include "base/hash.h"

/* It stands for the bytes' location and version, so what it names never changes. */
typedef struct emlio_cache_key {
    uint64_t space, number;
} emlio_cache_key;

typedef struct emlio_cache_entry {
    uint8_t *data;
    uint32_t size, crc;
    uint64_t note;        /* the user's own */
    emlio_buffer *buffer; /* of an entry that was read: it holds `data`, and is yours to release */
} emlio_cache_entry;

static inline bool emlio_cache_key_equal(emlio_cache_key a, emlio_cache_key b)
{
    return a.space == b.space && a.number == b.number;
}

static inline uint64_t emlio_cache_key_hash(emlio_cache_key key)
{
    return emlio_hash_number(key.space, key.number);
}

#endif
