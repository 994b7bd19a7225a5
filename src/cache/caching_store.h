/* A store that reads another through a block cache. Simultaneous misses of a block make one read.
 * Any thread. */
#ifndef EMLIO_CACHE_CACHING_STORE_H
#define EMLIO_CACHE_CACHING_STORE_H

#include "base/thread_pool.h"
#include "cache/block_cache.h"
#include "dataset/block_range.h"

/* A partition of a block cache, and the way to what it lacks. It must outlive its stores. */
typedef struct emlio_read_through {
    emlio_cache_partition *partition; /* with NULL, every read is a miss */
    uint64_t namespace_id;
    emlio_block_reader origin; /* for misses; if it is not set, the files' own stores */
    /* If it is set, the stores read from this, which passes on what is to be cached here. */
    emlio_block_reader router;
    /* If it is set, the cache is a buffer for reading ahead. Only ranges without `into` fill it,
     * and a call that has no others returns at once, and leaves them to these threads. */
    emlio_thread_pool *prefetchers;
    atomic_bool stopping; /* ends their work */
    atomic_uint_fast64_t hit_bytes;
} emlio_read_through;

/* Shows the files as they are in `listing`, and leaves other paths to `inner`. Retains both. */
emlio_status emlio_caching_store_new(emlio_read_through *cache, emlio_file_list *listing,
                                     const emlio_store *inner, const emlio_store **store,
                                     emlio_error *err);

emlio_cache_key emlio_read_through_key(const emlio_read_through *cache,
                                       const emlio_block_range *range);

/* Reads the range if it is cached, and says whether it was. */
bool emlio_read_through_hit(emlio_read_through *cache, emlio_block_range *range);

/* As a block reader. A range without `into` only brings its block into the cache, and stays wanted
 * if that has no room. `evict_before` is as for emlio_block_cache_claim. */
emlio_status emlio_read_through_read(emlio_read_through *cache, emlio_block_range *ranges,
                                     size_t count, int64_t evict_before, const emlio_watch *watch,
                                     emlio_error *err);

#endif
