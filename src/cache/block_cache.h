/* Blocks of several datasets' files, in RAM and on disk, with eviction. A missing block is fetched
 * by the one thread that has claimed it, while others wait. Any thread. */
#ifndef EMLIO_CACHE_BLOCK_CACHE_H
#define EMLIO_CACHE_BLOCK_CACHE_H

#include "cache/disk_tier.h"
#include "cache/eviction.h"

typedef struct emlio_block_cache emlio_block_cache;

/* One dataset's blocks. Partitions compete for the cache's capacity. */
typedef struct emlio_cache_partition emlio_cache_partition;

typedef struct emlio_block_cache_setup {
    uint64_t ram, disk; /* limits in bytes; the latter as for emlio_slab_dir_open */
    const char *folder; /* NULL for no disk tier; borrowed */
    const emlio_eviction *eviction;
    emlio_watch log;
} emlio_block_cache_setup;

/* What the policies say of a block. Times are microseconds since 1970. */
typedef struct emlio_retention {
    bool pinned;      /* it is never evicted, and never expires */
    bool stale;       /* its file has changed or gone, so it is the first to be evicted */
    int64_t freed_at; /* it is dropped if it was stored before then */
    int64_t ttl;      /* 0 for none */
} emlio_retention;

/* Called with the cache's lock held. */
typedef emlio_retention emlio_retention_fn(void *context, emlio_cache_key key);

/* The numbers are sent. */
typedef enum emlio_block_tier {
    EMLIO_BLOCK_ABSENT,
    EMLIO_BLOCK_IN_RAM,
    EMLIO_BLOCK_ON_DISK,
} emlio_block_tier;

typedef enum emlio_claim {
    EMLIO_CLAIM_REFUSED, /* there is no room */
    EMLIO_CLAIM_GRANTED, /* room is set aside: call emlio_block_cache_fill */
    EMLIO_CLAIM_PENDING, /* it has been claimed already */
    EMLIO_CLAIM_CACHED,  /* it is there, and now counts as used */
} emlio_claim;

/* NULL if memory runs out. */
emlio_block_cache *emlio_block_cache_new(const emlio_block_cache_setup *setup);
/* With its partitions. Accepts NULL. */
void emlio_block_cache_free(emlio_block_cache *cache);

/* Add all partitions before using any. The blocks that the disk has in that namespace count as
 * pinned until emlio_block_cache_expire has asked `retention`, which may be NULL. */
emlio_status emlio_block_cache_add_partition(emlio_block_cache *cache, uint64_t namespace_id,
                                             emlio_retention_fn *retention, void *context,
                                             emlio_cache_partition **partition, emlio_error *err);

/* What a block takes of the capacity, at most. */
uint64_t emlio_block_cache_cost(uint32_t size);
uint64_t emlio_block_cache_capacity(const emlio_block_cache *cache);
uint64_t emlio_block_cache_used(emlio_block_cache *cache);

/* Copies a range of the block. False if it is not cached. */
bool emlio_block_cache_read(emlio_cache_partition *partition, emlio_cache_key key, uint32_t offset,
                            uint32_t size, uint8_t *into);

/* This does not count as a use of the block. */
emlio_block_tier emlio_block_cache_tier(emlio_cache_partition *partition, emlio_cache_key key);

/* `asked` of the block's `size` bytes are wanted now. To make room, it evicts what was last used
 * before `evict_before`, by emlio_now; if that is 0, what the eviction policy gives up. */
emlio_claim emlio_block_cache_claim(emlio_cache_partition *partition, emlio_cache_key key,
                                    uint32_t size, uint32_t asked, int64_t evict_before);

/* Ends a claim. `data` is NULL if it could not be fetched. False if the block was not stored. */
bool emlio_block_cache_fill(emlio_cache_partition *partition, emlio_cache_key key, uint8_t *data);

/* Waits while the block is claimed. End your own claims first. */
emlio_status emlio_block_cache_await(emlio_cache_partition *partition, emlio_cache_key key,
                                     const emlio_watch *watch, emlio_error *err);

/* Drops what has been freed or has expired. If the `policies_changed`, it first asks for each
 * block's retention again. Returns whether a pinned block has been lost since the last call. */
bool emlio_block_cache_expire(emlio_cache_partition *partition, bool policies_changed);

/* Forgets the blocks whose slabs have been deleted. It opens every slab. */
void emlio_block_cache_check_disk(emlio_cache_partition *partition);

#endif
