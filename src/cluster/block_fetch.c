/* Where a slice comes from: this daemon's cache, its owner, or the origin.
 *
 * Whoever has claimed an extent fetches it for everyone. A thread ends all its claims before it
 * waits for another's, or for an owner's answer. */
#include <stdlib.h>

#include "base/watch.h"
#include "cluster/multi_get.h"
#include "cluster/state.h"

enum {
    MOST_CLAIMS = 2 /* after which a reader stops waiting for the cache to work */
};

/* What one thread is fetching as an owner: whole extents that it has claimed, and bare slices. */
typedef struct haul {
    emlio_cached_dataset *share;
    emlio_peer_table *roster;
    const emlio_watch *watch;
    bool loading;
    size_t count;
    emlio_block_range items[EMLIO_MAX_BLOCK_RANGES];
    emlio_block_range *asked[EMLIO_MAX_BLOCK_RANGES];
    bool claimed[EMLIO_MAX_BLOCK_RANGES];
    uint8_t
        *memory[EMLIO_MAX_BLOCK_RANGES]; /* of an extent that does not fit where it was asked for */
} haul;

static emlio_cache_key key_of(const emlio_cached_dataset *share, const emlio_block_range *slice)
{
    return emlio_cached_dataset_key(share, slice->file, slice->offset / EMLIO_BLOCK_SIZE);
}

static bool read_held(emlio_cached_dataset *share, emlio_block_range *slice)
{
    if (!share->ward ||
        !emlio_block_cache_read(share->ward, key_of(share, slice), slice->offset % EMLIO_BLOCK_SIZE,
                                slice->size, slice->into))
        return false;
    atomic_fetch_add(&share->from_cache, slice->size);
    slice->state = EMLIO_BLOCK_READ;
    return true;
}

static void add_bare(haul *h, emlio_block_range *slice)
{
    h->asked[h->count] = slice;
    h->claimed[h->count] = false;
    h->items[h->count++] = *slice;
}

static emlio_claim claim(haul *h, emlio_block_range *slice, int64_t insist_since)
{
    emlio_cache_partition *ward = h->share->ward;
    emlio_cache_key key = key_of(h->share, slice);
    emlio_block_range extent =
        emlio_block_range_whole(slice->file, slice->offset / EMLIO_BLOCK_SIZE, NULL);
    emlio_claim result = emlio_block_cache_claim(ward, key, extent.size, slice->size, insist_since);
    if (result != EMLIO_CLAIM_GRANTED)
        return result;
    bool fits = slice->into && slice->size == extent.size;
    h->memory[h->count] = fits ? NULL : malloc(extent.size);
    extent.into = fits ? slice->into : h->memory[h->count];
    if (!extent.into) {
        emlio_block_cache_fill(ward, key, NULL);
        return EMLIO_CLAIM_REFUSED;
    }
    h->asked[h->count] = slice;
    h->claimed[h->count] = true;
    h->items[h->count++] = extent;
    return result;
}

/* The next in rank has the extent if it holds a copy, or owned it before this daemon came. */
static void ask_neighbours(haul *h)
{
    emlio_multi_get relay = {h->roster, EMLIO_OP_FETCH_HELD, .watch = h->watch};
    for (size_t i = 0; i < h->count; i++) {
        uint16_t slot = emlio_block_range_slot(&h->items[i]);
        uint64_t ceiling = h->claimed[i] ? UINT64_MAX : 0;
        size_t other = emlio_peer_table_next(h->roster, slot, &ceiling, false);
        if (other == emlio_peer_table_self(h->roster))
            other = emlio_peer_table_next(h->roster, slot, &ceiling, false);
        if (other != EMLIO_NO_MEMBER)
            emlio_multi_get_add(&relay, other, &h->items[i]);
    }
    emlio_multi_get_send(&relay);
    emlio_multi_get_receive(&relay, NULL);
    atomic_fetch_add(&h->share->from_peers, relay.bytes);
    for (size_t i = 0; i < h->count; i++)
        if (h->items[i].state == EMLIO_BLOCK_CHANGED)
            h->items[i].state = EMLIO_BLOCK_WANTED;
}

static emlio_status read_origin(haul *h, emlio_error *err)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < h->count; i++)
        bytes += h->items[i].state == EMLIO_BLOCK_WANTED && h->items[i].file->store
                     ? h->items[i].size
                     : 0;
    emlio_status rc = emlio_block_ranges_read(h->items, h->count, h->watch, err);
    if (rc == EMLIO_OK)
        atomic_fetch_add(&h->share->from_origin, bytes);
    return rc;
}

static emlio_status bring_in(haul *h, emlio_error *err)
{
    if (h->count == 0)
        return EMLIO_OK;
    ask_neighbours(h);
    emlio_status rc = emlio_watch_waiting(h->watch, err);
    if (rc == EMLIO_OK)
        rc = read_origin(h, err);
    for (size_t i = 0; i < h->count; i++) {
        emlio_block_range *item = &h->items[i], *asked = h->asked[i];
        bool sound = item->state == EMLIO_BLOCK_READ;
        bool kept = h->claimed[i] && emlio_block_cache_fill(h->share->ward, key_of(h->share, item),
                                                            sound ? item->into : NULL);
        asked->state = sound && h->loading && !kept ? EMLIO_BLOCK_WANTED : item->state;
        if (!h->memory[i])
            continue;
        if (sound && asked->into)
            memcpy(asked->into, item->into + (asked->offset - item->offset), asked->size);
        free(h->memory[i]);
        h->memory[i] = NULL;
    }
    h->count = 0;
    return rc;
}

static emlio_status await_others(const haul *h, emlio_block_range *const *slices, size_t count,
                                 emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++)
        if (slices[i]->state == EMLIO_BLOCK_WANTED)
            rc =
                emlio_block_cache_await(h->share->ward, key_of(h->share, slices[i]), h->watch, err);
    return rc;
}

static emlio_status fetch_as_owner(haul *h, emlio_block_range *const *slices, size_t count,
                                   emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (int round = h->share->ward ? 0 : MOST_CLAIMS; round <= MOST_CLAIMS && rc == EMLIO_OK;
         round++) {
        for (size_t i = 0; i < count; i++) {
            emlio_block_range *slice = slices[i];
            if (slice->state != EMLIO_BLOCK_WANTED || (round > 0 && read_held(h->share, slice)))
                continue;
            if (round == MOST_CLAIMS || !slice->file->store ||
                claim(h, slice, 0) == EMLIO_CLAIM_REFUSED)
                add_bare(h, slice);
        }
        rc = bring_in(h, err);
        if (rc == EMLIO_OK)
            rc = await_others(h, slices, count, err);
    }
    return rc;
}

/* One step down each wanted slice's ranking. `*more` says whether any is still wanted. */
static emlio_status ask_owners(haul *h, emlio_block_range *slices, size_t count, uint64_t *ceilings,
                               bool *more, emlio_error *err)
{
    emlio_multi_get relay = {h->roster, EMLIO_OP_FETCH_OWN, .watch = h->watch};
    emlio_block_range *own[EMLIO_MAX_BLOCK_RANGES];
    bool relayed[EMLIO_MAX_BLOCK_RANGES] = {false};
    size_t own_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (slices[i].state != EMLIO_BLOCK_WANTED)
            continue;
        size_t owner = emlio_peer_table_next(h->roster, emlio_block_range_slot(&slices[i]),
                                             &ceilings[i], false);
        relayed[i] = owner != EMLIO_NO_MEMBER && owner != emlio_peer_table_self(h->roster);
        if (relayed[i])
            emlio_multi_get_add(&relay, owner, &slices[i]);
        else
            own[own_count++] = &slices[i];
    }
    emlio_multi_get_send(&relay);
    emlio_error failure;
    if (fetch_as_owner(h, own, own_count, &failure) != EMLIO_OK)
        relay.failure = failure;
    emlio_status rc = emlio_multi_get_receive(&relay, err);
    atomic_fetch_add(&h->share->from_peers, relay.bytes);
    *more = false;
    for (size_t i = 0; i < count; i++) {
        /* The owner's listing may merely be another than ours. */
        if (relayed[i] && slices[i].state == EMLIO_BLOCK_CHANGED) {
            slices[i].state = EMLIO_BLOCK_WANTED;
            ceilings[i] = 0;
        }
        *more |= slices[i].state == EMLIO_BLOCK_WANTED;
    }
    return rc;
}

emlio_status emlio_cached_dataset_fetch(emlio_cached_dataset *share, emlio_op op,
                                        emlio_block_range *slices, size_t count,
                                        const emlio_watch *watch, emlio_error *err)
{
    uint64_t ceilings[EMLIO_MAX_BLOCK_RANGES];
    bool more = false;
    for (size_t i = 0; i < count; i++) {
        more |= !read_held(share, &slices[i]);
        ceilings[i] = op == EMLIO_OP_FETCH ? UINT64_MAX : 0;
    }
    if (!more || op == EMLIO_OP_FETCH_HELD)
        return EMLIO_OK;
    haul h = {share, emlio_cached_dataset_peers(share), .watch = watch};
    emlio_status rc = EMLIO_OK;
    while (more && rc == EMLIO_OK)
        rc = ask_owners(&h, slices, count, ceilings, &more, err);
    emlio_peer_table_release(h.roster);
    return rc;
}

/* Before a copy is made, asking its owner for one byte has that one load it. So the origin is read
 * once. */
static void prompt_owners(const haul *h, const emlio_block_range *extents, size_t count)
{
    emlio_multi_get relay = {h->roster, EMLIO_OP_FETCH_OWN, .watch = h->watch};
    emlio_block_range bytes[EMLIO_MAX_BLOCK_RANGES];
    uint8_t unused;
    for (size_t i = 0; i < count; i++) {
        if (emlio_block_cache_tier(h->share->ward, key_of(h->share, &extents[i])) !=
            EMLIO_BLOCK_ABSENT)
            continue;
        size_t owner = emlio_peer_table_next(h->roster, emlio_block_range_slot(&extents[i]),
                                             &(uint64_t){UINT64_MAX}, false);
        bytes[i] = emlio_block_range_at(extents[i].file, extents[i].offset, 1, &unused);
        if (owner != EMLIO_NO_MEMBER && owner != emlio_peer_table_self(h->roster))
            emlio_multi_get_add(&relay, owner, &bytes[i]);
    }
    emlio_multi_get_send(&relay);
    emlio_multi_get_receive(&relay, NULL);
}

emlio_status emlio_cached_dataset_load(emlio_cached_dataset *share, emlio_block_range *extents,
                                       size_t count, int64_t since, const emlio_watch *watch,
                                       emlio_error *err)
{
    haul h = {share, emlio_cached_dataset_peers(share), watch, .loading = true};
    prompt_owners(&h, extents, count);
    emlio_status rc = EMLIO_OK;
    for (int round = 0; round < MOST_CLAIMS && rc == EMLIO_OK; round++) {
        emlio_block_range *taken[EMLIO_MAX_BLOCK_RANGES];
        size_t taken_count = 0;
        for (emlio_block_range *e = extents; e < extents + count; e++)
            if (e->state == EMLIO_BLOCK_WANTED && claim(&h, e, since) == EMLIO_CLAIM_TAKEN)
                taken[taken_count++] = e;
        rc = bring_in(&h, err);
        if (rc == EMLIO_OK)
            rc = await_others(&h, taken, taken_count, err);
        for (size_t i = 0; i < taken_count; i++)
            if (emlio_block_cache_tier(share->ward, key_of(share, taken[i])) != EMLIO_BLOCK_ABSENT)
                taken[i]->state = EMLIO_BLOCK_READ;
    }
    emlio_peer_table_release(h.roster);
    return rc;
}
