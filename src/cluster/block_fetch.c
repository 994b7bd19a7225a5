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
    emlio_share *share;
    emlio_roster *roster;
    const emlio_watch *watch;
    bool loading;
    size_t count;
    emlio_slice items[EMLIO_MOST_SLICES];
    emlio_slice *asked[EMLIO_MOST_SLICES];
    bool claimed[EMLIO_MOST_SLICES];
    uint8_t *memory[EMLIO_MOST_SLICES]; /* of an extent that does not fit where it was asked for */
} haul;

static emlio_key key_of(const emlio_share *share, const emlio_slice *slice)
{
    return emlio_share_key(share, slice->file, slice->offset / EMLIO_EXTENT);
}

static bool read_held(emlio_share *share, emlio_slice *slice)
{
    if (!share->ward || !emlio_ward_read(share->ward, key_of(share, slice),
                                         slice->offset % EMLIO_EXTENT, slice->size, slice->into))
        return false;
    atomic_fetch_add(&share->from_cache, slice->size);
    slice->state = EMLIO_SLICE_READ;
    return true;
}

static void add_bare(haul *h, emlio_slice *slice)
{
    h->asked[h->count] = slice;
    h->claimed[h->count] = false;
    h->items[h->count++] = *slice;
}

static emlio_claim claim(haul *h, emlio_slice *slice, int64_t insist_since)
{
    emlio_ward *ward = h->share->ward;
    emlio_key key = key_of(h->share, slice);
    emlio_slice extent = emlio_extent_of(slice->file, slice->offset / EMLIO_EXTENT, NULL);
    emlio_claim result = emlio_ward_claim(ward, key, extent.size, slice->size, insist_since);
    if (result != EMLIO_CLAIM_GRANTED)
        return result;
    bool fits = slice->into && slice->size == extent.size;
    h->memory[h->count] = fits ? NULL : malloc(extent.size);
    extent.into = fits ? slice->into : h->memory[h->count];
    if (!extent.into) {
        emlio_ward_fill(ward, key, NULL);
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
    emlio_relay relay = {h->roster, EMLIO_OP_FETCH_HELD, .watch = h->watch};
    for (size_t i = 0; i < h->count; i++) {
        uint16_t slot = emlio_slice_slot(&h->items[i]);
        uint64_t ceiling = h->claimed[i] ? UINT64_MAX : 0;
        size_t other = emlio_roster_next(h->roster, slot, &ceiling, false);
        if (other == emlio_roster_self(h->roster))
            other = emlio_roster_next(h->roster, slot, &ceiling, false);
        if (other != EMLIO_NOBODY)
            emlio_relay_add(&relay, other, &h->items[i]);
    }
    emlio_relay_send(&relay);
    emlio_relay_receive(&relay, NULL);
    atomic_fetch_add(&h->share->from_peers, relay.bytes);
    for (size_t i = 0; i < h->count; i++)
        if (h->items[i].state == EMLIO_SLICE_CHANGED)
            h->items[i].state = EMLIO_SLICE_WANTED;
}

static emlio_status read_origin(haul *h, emlio_error *err)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < h->count; i++)
        bytes += h->items[i].state == EMLIO_SLICE_WANTED && h->items[i].file->store
                     ? h->items[i].size
                     : 0;
    emlio_status rc = emlio_slices_read(h->items, h->count, h->watch, err);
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
        emlio_slice *item = &h->items[i], *asked = h->asked[i];
        bool sound = item->state == EMLIO_SLICE_READ;
        bool kept = h->claimed[i] && emlio_ward_fill(h->share->ward, key_of(h->share, item),
                                                     sound ? item->into : NULL);
        asked->state = sound && h->loading && !kept ? EMLIO_SLICE_WANTED : item->state;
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

static emlio_status await_others(const haul *h, emlio_slice *const *slices, size_t count,
                                 emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++)
        if (slices[i]->state == EMLIO_SLICE_WANTED)
            rc = emlio_ward_await(h->share->ward, key_of(h->share, slices[i]), h->watch, err);
    return rc;
}

static emlio_status fetch_as_owner(haul *h, emlio_slice *const *slices, size_t count,
                                   emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (int round = h->share->ward ? 0 : MOST_CLAIMS; round <= MOST_CLAIMS && rc == EMLIO_OK;
         round++) {
        for (size_t i = 0; i < count; i++) {
            emlio_slice *slice = slices[i];
            if (slice->state != EMLIO_SLICE_WANTED || (round > 0 && read_held(h->share, slice)))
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
static emlio_status ask_owners(haul *h, emlio_slice *slices, size_t count, uint64_t *ceilings,
                               bool *more, emlio_error *err)
{
    emlio_relay relay = {h->roster, EMLIO_OP_FETCH_OWN, .watch = h->watch};
    emlio_slice *own[EMLIO_MOST_SLICES];
    bool relayed[EMLIO_MOST_SLICES] = {false};
    size_t own_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (slices[i].state != EMLIO_SLICE_WANTED)
            continue;
        size_t owner =
            emlio_roster_next(h->roster, emlio_slice_slot(&slices[i]), &ceilings[i], false);
        relayed[i] = owner != EMLIO_NOBODY && owner != emlio_roster_self(h->roster);
        if (relayed[i])
            emlio_relay_add(&relay, owner, &slices[i]);
        else
            own[own_count++] = &slices[i];
    }
    emlio_relay_send(&relay);
    emlio_error failure;
    if (fetch_as_owner(h, own, own_count, &failure) != EMLIO_OK)
        relay.failure = failure;
    emlio_status rc = emlio_relay_receive(&relay, err);
    atomic_fetch_add(&h->share->from_peers, relay.bytes);
    *more = false;
    for (size_t i = 0; i < count; i++) {
        /* The owner's listing may merely be another than ours. */
        if (relayed[i] && slices[i].state == EMLIO_SLICE_CHANGED) {
            slices[i].state = EMLIO_SLICE_WANTED;
            ceilings[i] = 0;
        }
        *more |= slices[i].state == EMLIO_SLICE_WANTED;
    }
    return rc;
}

emlio_status emlio_share_fetch(emlio_share *share, emlio_op op, emlio_slice *slices, size_t count,
                               const emlio_watch *watch, emlio_error *err)
{
    uint64_t ceilings[EMLIO_MOST_SLICES];
    bool more = false;
    for (size_t i = 0; i < count; i++) {
        more |= !read_held(share, &slices[i]);
        ceilings[i] = op == EMLIO_OP_FETCH ? UINT64_MAX : 0;
    }
    if (!more || op == EMLIO_OP_FETCH_HELD)
        return EMLIO_OK;
    haul h = {share, emlio_share_roster(share), .watch = watch};
    emlio_status rc = EMLIO_OK;
    while (more && rc == EMLIO_OK)
        rc = ask_owners(&h, slices, count, ceilings, &more, err);
    emlio_roster_release(h.roster);
    return rc;
}

/* Before a copy is made, asking its owner for one byte has that one load it. So the origin is read
 * once. */
static void prompt_owners(const haul *h, const emlio_slice *extents, size_t count)
{
    emlio_relay relay = {h->roster, EMLIO_OP_FETCH_OWN, .watch = h->watch};
    emlio_slice bytes[EMLIO_MOST_SLICES];
    uint8_t unused;
    for (size_t i = 0; i < count; i++) {
        if (emlio_ward_holding(h->share->ward, key_of(h->share, &extents[i])) != EMLIO_HOLDING_NONE)
            continue;
        size_t owner = emlio_roster_next(h->roster, emlio_slice_slot(&extents[i]),
                                         &(uint64_t){UINT64_MAX}, false);
        bytes[i] = emlio_slice_of(extents[i].file, extents[i].offset, 1, &unused);
        if (owner != EMLIO_NOBODY && owner != emlio_roster_self(h->roster))
            emlio_relay_add(&relay, owner, &bytes[i]);
    }
    emlio_relay_send(&relay);
    emlio_relay_receive(&relay, NULL);
}

emlio_status emlio_share_load(emlio_share *share, emlio_slice *extents, size_t count, int64_t since,
                              const emlio_watch *watch, emlio_error *err)
{
    haul h = {share, emlio_share_roster(share), watch, .loading = true};
    prompt_owners(&h, extents, count);
    emlio_status rc = EMLIO_OK;
    for (int round = 0; round < MOST_CLAIMS && rc == EMLIO_OK; round++) {
        emlio_slice *taken[EMLIO_MOST_SLICES];
        size_t taken_count = 0;
        for (emlio_slice *e = extents; e < extents + count; e++)
            if (e->state == EMLIO_SLICE_WANTED && claim(&h, e, since) == EMLIO_CLAIM_TAKEN)
                taken[taken_count++] = e;
        rc = bring_in(&h, err);
        if (rc == EMLIO_OK)
            rc = await_others(&h, taken, taken_count, err);
        for (size_t i = 0; i < taken_count; i++)
            if (emlio_ward_holding(share->ward, key_of(share, taken[i])) != EMLIO_HOLDING_NONE)
                taken[i]->state = EMLIO_SLICE_READ;
    }
    emlio_roster_release(h.roster);
    return rc;
}
