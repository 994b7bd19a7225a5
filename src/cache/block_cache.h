/* Extents of several datasets, in RAM and on disk, with eviction. An extent is fetched by the one
 * thread that has claimed it. Any thread. */
#ifndef EMLIO_CACHE_BLOCK_CACHE_H
#define EMLIO_CACHE_BLOCK_CACHE_H

#include "cache/disk_tier.h"
#include "cache/eviction.h"

typedef struct emlio_block_cache emlio_block_cache;

/* One dataset's part of it. */
typedef struct emlio_cache_partition emlio_cache_partition;

typedef struct emlio_block_cache_setup {
    uint64_t ram, disk; /* limits in bytes; the latter as for emlio_slab_dir_open */
    const char *folder; /* NULL for no disk tier; borrowed */
    const emlio_eviction *eviction;
    emlio_watch log;
} emlio_block_cache_setup;

/* What the policies say of an extent. Times are microseconds since 1970. */
typedef struct emlio_retention {
    bool kept;        /* it is never evicted, and never expires */
    bool stale;       /* its file has changed or gone, so it is the first to be evicted */
    int64_t freed_at; /* it is void if it was stored before then */
    int64_t ttl;      /* 0 for none */
} emlio_retention;

/* Called with the hoard's lock held. */
typedef emlio_retention emlio_retention_fn(void *context, emlio_cache_key key);

/* NULL if memory runs out. */
emlio_block_cache *emlio_block_cache_new(const emlio_block_cache_setup *setup);
/* With its wards. */
void emlio_block_cache_free(emlio_block_cache *hoard);

/* Takes up what the disk holds of the family, as yet unjudged. Add all wards before using any.
 * Without a `judge`, no policy applies. */
emlio_status emlio_block_cache_add_partition(emlio_block_cache *hoard, uint64_t family,
                                             emlio_retention_fn *judge, void *context,
                                             emlio_cache_partition **ward, emlio_error *err);

/* What an extent takes of the capacity, at most. */
uint64_t emlio_block_cache_cost(uint32_t size);
uint64_t emlio_block_cache_capacity(const emlio_block_cache *hoard);
uint64_t emlio_block_cache_used(emlio_block_cache *hoard);

/* Notes the cost of all that the ward is to keep, unless it is `only_asking`. Returns that of all
 * wards, with this. */
uint64_t emlio_block_cache_reserve(emlio_cache_partition *ward, uint64_t cost, bool only_asking);

/* The range lies within the extent. False if it is not held. */
bool emlio_block_cache_read(emlio_cache_partition *ward, emlio_cache_key key, uint32_t offset,
                            uint32_t size, uint8_t *into);

typedef enum emlio_claim {
    EMLIO_CLAIM_REFUSED,
    EMLIO_CLAIM_GRANTED, /* room is set aside: call emlio_block_cache_fill */
    EMLIO_CLAIM_TAKEN,   /* it is held, or another thread is fetching it */
} emlio_claim;

/* `asked` of the extent's `size` bytes are wanted now. Whatever has not been used since
 * `insist_since`, by emlio_now, is evicted for it, and nothing else; with 0 the policy decides.
 * An extent that is held counts as used. */
emlio_claim emlio_block_cache_claim(emlio_cache_partition *ward, emlio_cache_key key, uint32_t size,
                                    uint32_t asked, int64_t insist_since);

/* Ends a claim. `data` is NULL if it could not be fetched. False if it is not kept. */
bool emlio_block_cache_fill(emlio_cache_partition *ward, emlio_cache_key key, uint8_t *data);

/* Waits while another thread is fetching the extent. */
emlio_status emlio_block_cache_await(emlio_cache_partition *ward, emlio_cache_key key,
                                     const emlio_watch *watch, emlio_error *err);

/* Drops what is void or has expired. With `rejudge`, it first asks for all the terms again. */
void emlio_block_cache_expire(emlio_cache_partition *ward, bool rejudge);

/* Strikes off what lay in files that have gone. It opens every slab. */
void emlio_block_cache_check_disk(emlio_cache_partition *ward);

/* Whether an extent that was to be kept has been lost since the last call. */
bool emlio_block_cache_lost_pinned(emlio_cache_partition *ward);

/* The numbers are sent. */
typedef enum emlio_block_tier {
    EMLIO_BLOCK_ABSENT,
    EMLIO_BLOCK_IN_RAM,
    EMLIO_BLOCK_ON_DISK,
} emlio_block_tier;

/* This is no use of the extent. */
emlio_block_tier emlio_block_cache_tier(emlio_cache_partition *ward, emlio_cache_key key);

#endif
