/* Where a daemon gets a block: from its cache, from the block's owner, or as the owner from the
 * next in rank or the origin. */
#include "cluster/multi_get.h"
#include "cluster/state.h"

/* The next in rank has a block if it holds a copy, or owned it before this daemon came. */
static void ask_next_in_rank(emlio_cached_dataset *dataset, emlio_block_range *ranges, size_t count,
                             const emlio_watch *watch)
{
    emlio_multi_get get = {emlio_cached_dataset_peers(dataset), EMLIO_OP_FETCH_HELD,
                           .watch = watch};
    for (emlio_block_range *r = ranges; r < ranges + count; r++) {
        uint64_t ceiling = UINT64_MAX;
        if (r->fills_cache && !emlio_multi_get_add_next(&get, r, &ceiling, false))
            emlio_multi_get_add_next(&get, r, &ceiling, false);
    }
    emlio_multi_get_receive(&get, NULL);
    emlio_peer_table_release(get.peers);
    atomic_fetch_add(&dataset->from_peers, get.bytes);
}

emlio_status emlio_block_fetch_miss(void *context, emlio_block_range *ranges, size_t count,
                                    const emlio_watch *watch, emlio_error *err)
{
    emlio_cached_dataset *dataset = context;
    ask_next_in_rank(dataset, ranges, count, watch);
    uint64_t bytes = 0;
    for (emlio_block_range *r = ranges; r < ranges + count; r++) {
        if (r->state == EMLIO_BLOCK_READ)
            continue;
        r->state = EMLIO_BLOCK_WANTED;
        bytes += r->file->store ? r->size : 0;
    }
    emlio_status rc = emlio_watch_waiting(watch, err);
    if (rc == EMLIO_OK)
        rc = emlio_block_ranges_read(NULL, ranges, count, watch, err);
    if (rc == EMLIO_OK)
        atomic_fetch_add(&dataset->from_origin, bytes);
    return rc;
}

/* Takes one step down each wanted range's ranking. While the other owners work, this daemon reads
 * its own. EMLIO_END if some are still wanted. */
static emlio_status ask_owners(emlio_cached_dataset *dataset, emlio_block_range *ranges,
                               size_t count, uint64_t *ceilings, const emlio_watch *watch,
                               emlio_error *err)
{
    emlio_multi_get get = {emlio_cached_dataset_peers(dataset), EMLIO_OP_FETCH_OWN, .watch = watch};
    emlio_block_range own[EMLIO_MAX_BLOCK_RANGES];
    bool sent[EMLIO_MAX_BLOCK_RANGES];
    for (size_t i = 0; i < count; i++) {
        sent[i] = ranges[i].state == EMLIO_BLOCK_WANTED &&
                  emlio_multi_get_add_next(&get, &ranges[i], &ceilings[i], false);
        own[i] = ranges[i];
        own[i].state = sent[i] ? EMLIO_BLOCK_READ : own[i].state;
    }
    emlio_multi_get_send(&get);
    emlio_error failure;
    if (emlio_read_through_read(&dataset->cache, own, count, 0, watch, &failure) != EMLIO_OK)
        get.failure = failure;
    emlio_status rc = emlio_multi_get_receive(&get, err);
    emlio_peer_table_release(get.peers);
    atomic_fetch_add(&dataset->from_peers, get.bytes);
    for (size_t i = 0; i < count; i++) {
        if (!sent[i]) {
            ranges[i].state = own[i].state;
        } else if (ranges[i].state == EMLIO_BLOCK_CHANGED) {
            /* The owner's listing may merely be another than ours. */
            ranges[i].state = EMLIO_BLOCK_WANTED;
            ceilings[i] = 0;
        }
        if (rc == EMLIO_OK && ranges[i].state == EMLIO_BLOCK_WANTED)
            rc = EMLIO_END;
    }
    return rc;
}

emlio_status emlio_block_fetch(void *context, emlio_block_range *ranges, size_t count,
                               const emlio_watch *watch, emlio_error *err)
{
    emlio_cached_dataset *dataset = context;
    uint64_t ceilings[EMLIO_MAX_BLOCK_RANGES];
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < count; i++) {
        ceilings[i] = UINT64_MAX;
        if (!emlio_read_through_hit(&dataset->cache, &ranges[i]))
            rc = EMLIO_END;
    }
    while (rc == EMLIO_END)
        rc = ask_owners(dataset, ranges, count, ceilings, watch, err);
    return rc;
}

/* Before a copy is made, asking its owner for one byte has that one load it. So the origin is read
 * once. */
emlio_status emlio_block_fetch_preload(emlio_cached_dataset *dataset, emlio_block_range *blocks,
                                       size_t count, int64_t evict_before, const emlio_watch *watch,
                                       emlio_error *err)
{
    emlio_read_through *cache = &dataset->cache;
    emlio_multi_get get = {emlio_cached_dataset_peers(dataset), EMLIO_OP_FETCH_OWN, .watch = watch};
    emlio_block_range bytes[EMLIO_MAX_BLOCK_RANGES];
    uint8_t unused;
    for (size_t i = 0; i < count; i++) {
        bytes[i] = emlio_block_range_at(blocks[i].file, blocks[i].offset, 1, &unused);
        if (emlio_block_cache_tier(cache->partition, emlio_read_through_key(cache, &blocks[i])) ==
            EMLIO_BLOCK_ABSENT)
            emlio_multi_get_add_next(&get, &bytes[i], &(uint64_t){UINT64_MAX}, false);
    }
    emlio_multi_get_receive(&get, NULL);
    emlio_peer_table_release(get.peers);
    return emlio_read_through_read(cache, blocks, count, evict_before, watch, err);
}
