/* Extents of several datasets, in RAM and on disk, with eviction. An extent is fetched by the one
 * thread that has claimed it. Any thread. */
#ifndef EMLIO_CACHE_BLOCK_CACHE_H
#define EMLIO_CACHE_BLOCK_CACHE_H

#include "cache/disk_tier.h"
#include "cache/eviction.h"

typedef struct emlio_hoard emlio_hoard;

/* One dataset's part of it. */
typedef struct emlio_ward emlio_ward;

typedef struct emlio_hoard_setup {
    uint64_t ram, disk; /* limits in bytes; the latter as for emlio_depot_open */
    const char *folder; /* NULL for no disk tier; borrowed */
    const emlio_eviction *eviction;
    emlio_watch log;
} emlio_hoard_setup;

/* What the policies say of an extent. Times are microseconds since 1970. */
typedef struct emlio_terms {
    bool kept;        /* it is never evicted, and never expires */
    bool stale;       /* its file has changed or gone, so it is the first to be evicted */
    int64_t freed_at; /* it is void if it was stored before then */
    int64_t ttl;      /* 0 for none */
} emlio_terms;

/* Called with the hoard's lock held. */
typedef emlio_terms emlio_judge(void *context, emlio_key key);

/* NULL if memory runs out. */
emlio_hoard *emlio_hoard_new(const emlio_hoard_setup *setup);
/* With its wards. */
void emlio_hoard_free(emlio_hoard *hoard);

/* Takes up what the disk holds of the family, as yet unjudged. Add all wards before using any.
 * Without a `judge`, no policy applies. */
emlio_status emlio_ward_new(emlio_hoard *hoard, uint64_t family, emlio_judge *judge, void *context,
                            emlio_ward **ward, emlio_error *err);

/* What an extent takes of the capacity, at most. */
uint64_t emlio_extent_cost(uint32_t size);
uint64_t emlio_hoard_capacity(const emlio_hoard *hoard);
uint64_t emlio_hoard_used(emlio_hoard *hoard);

/* Notes the cost of all that the ward is to keep, unless it is `only_asking`. Returns that of all
 * wards, with this. */
uint64_t emlio_ward_promise(emlio_ward *ward, uint64_t cost, bool only_asking);

/* The range lies within the extent. False if it is not held. */
bool emlio_ward_read(emlio_ward *ward, emlio_key key, uint32_t offset, uint32_t size,
                     uint8_t *into);

typedef enum emlio_claim {
    EMLIO_CLAIM_REFUSED,
    EMLIO_CLAIM_GRANTED, /* room is set aside: call emlio_ward_fill */
    EMLIO_CLAIM_TAKEN,   /* it is held, or another thread is fetching it */
} emlio_claim;

/* `asked` of the extent's `size` bytes are wanted now. Whatever has not been used since
 * `insist_since`, by emlio_now, is evicted for it, and nothing else; with 0 the policy decides.
 * An extent that is held counts as used. */
emlio_claim emlio_ward_claim(emlio_ward *ward, emlio_key key, uint32_t size, uint32_t asked,
                             int64_t insist_since);

/* Ends a claim. `data` is NULL if it could not be fetched. False if it is not kept. */
bool emlio_ward_fill(emlio_ward *ward, emlio_key key, uint8_t *data);

/* Waits while another thread is fetching the extent. */
emlio_status emlio_ward_await(emlio_ward *ward, emlio_key key, const emlio_watch *watch,
                              emlio_error *err);

/* Drops what is void or has expired. With `rejudge`, it first asks for all the terms again. */
void emlio_ward_review(emlio_ward *ward, bool rejudge);

/* Strikes off what lay in files that have gone. It opens every slab. */
void emlio_ward_audit(emlio_ward *ward);

/* Whether an extent that was to be kept has been lost since the last call. */
bool emlio_ward_has_lost_kept(emlio_ward *ward);

/* The numbers are sent. */
typedef enum emlio_holding {
    EMLIO_HOLDING_NONE,
    EMLIO_HOLDING_RAM,
    EMLIO_HOLDING_DISK,
} emlio_holding;

/* This is no use of the extent. */
emlio_holding emlio_ward_holding(emlio_ward *ward, emlio_key key);

#endif
