#include "source/fanout.h"

#include <stdlib.h>

static emlio_sample *item_of(const emlio_subrequest *sub, uint32_t i)
{
    return &sub->fanout->whole->items[(uint32_t)sub->places[i]];
}

static int compare(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static bool begins_group(const uint64_t *places, uint32_t i)
{
    return i == 0 || places[i] >> 32 != places[i - 1] >> 32;
}

/* Orders the request's items by group, and returns how many groups they are of. */
static uint32_t sort_places(emlio_fanout *fanout, const emlio_shard_map *map)
{
    const emlio_request *whole = fanout->whole;
    for (uint32_t i = 0; i < whole->count; i++) {
        const emlio_sample *item = &whole->items[i];
        uint64_t group = map->seeds ? emlio_shard_map_owner(map, item->shard, item->record)
                                    : map->groups[item->shard];
        fanout->places[i] = group << 32 | i;
    }
    qsort(fanout->places, whole->count, sizeof *fanout->places, compare);
    uint32_t groups = 1;
    for (uint32_t i = 1; i < whole->count; i++)
        groups += begins_group(fanout->places, i);
    return groups;
}

static bool describe(emlio_subrequest *sub, const emlio_shard_map *map)
{
    emlio_balancer_entry *entry = &sub->entry;
    for (uint32_t i = 0; i < sub->count; i++)
        entry->bytes += emlio_shard_mean_size(&map->manifest.shards[item_of(sub, i)->shard]);
    entry->holders = malloc(map->members * sizeof *entry->holders);
    const uint32_t *numbers = emlio_shard_map_holders(map, item_of(sub, 0)->shard);
    uint32_t count = 0;
    entry->owned = map->seeds != NULL;
    for (uint32_t m = 0; entry->holders && m < map->members; m++) {
        if (numbers[m] == EMLIO_NOT_HELD)
            continue;
        entry->holders[count++] = m;
        if (entry->owned && m == sub->places[0] >> 32) {
            entry->holders[count - 1] = entry->holders[0];
            entry->holders[0] = m;
        }
    }
    entry->holder_count = count;
    sub->refused = calloc(map->members, sizeof *sub->refused);
    return entry->holders && sub->refused;
}

static bool cut(emlio_fanout *fanout, const emlio_shard_map *map)
{
    uint32_t items = fanout->whole->count;
    fanout->places = malloc(items * sizeof *fanout->places);
    fanout->subs =
        fanout->places ? calloc(sort_places(fanout, map), sizeof(emlio_subrequest)) : NULL;
    if (!fanout->subs)
        return false;
    for (uint32_t first = 0, end = 1; first < items; first = end++) {
        while (end < items && !begins_group(fanout->places, end))
            end++;
        emlio_subrequest *sub = &fanout->subs[fanout->count++];
        *sub = (emlio_subrequest){
            .fanout = fanout, .places = fanout->places + first, .count = end - first};
        if (!describe(sub, map))
            return false;
    }
    fanout->unsettled = fanout->count;
    return true;
}

emlio_fanout *emlio_fanout_new(emlio_request *whole, const emlio_shard_map *map)
{
    emlio_fanout *fanout = calloc(1, sizeof *fanout);
    if (!fanout)
        return NULL;
    fanout->whole = whole;
    emlio_list_init(&fanout->link);
    emlio_list_init(&fanout->attempts);
    emlio_bytes_add(&fanout->crops, whole->selection->crops.data, whole->selection->crops.size);
    if (fanout->crops.failed || !emlio_strvec_add_all(&fanout->names, whole->selection->names) ||
        !cut(fanout, map)) {
        emlio_fanout_free(fanout);
        return NULL;
    }
    fanout->selection = *whole->selection;
    fanout->selection.names = emlio_strvec_view(&fanout->names);
    fanout->selection.crops = emlio_bytes_span(&fanout->crops);
    return fanout;
}

void emlio_fanout_free(emlio_fanout *fanout)
{
    if (!fanout)
        return;
    emlio_list_remove(&fanout->link);
    for (uint32_t i = 0; fanout->subs && i < fanout->count; i++) {
        free(fanout->subs[i].entry.holders);
        free(fanout->subs[i].refused);
    }
    free(fanout->subs);
    free(fanout->places);
    emlio_strvec_free(&fanout->names);
    emlio_bytes_free(&fanout->crops);
    free(fanout);
}

emlio_attempt *emlio_attempt_new(emlio_subrequest *sub, const emlio_shard_map *map, uint32_t member)
{
    emlio_attempt *attempt = calloc(1, sizeof *attempt + sub->count * sizeof(emlio_sample));
    if (!attempt)
        return NULL;
    attempt->request.selection = &sub->fanout->selection;
    attempt->request.items = attempt->items;
    attempt->request.count = sub->count;
    attempt->sub = sub;
    attempt->member = member;
    for (uint32_t i = 0; i < sub->count; i++) {
        attempt->items[i].shard = emlio_shard_map_holders(map, item_of(sub, i)->shard)[member];
        attempt->items[i].record = item_of(sub, i)->record;
        attempt->items[i].draw_key = item_of(sub, i)->draw_key;
    }
    emlio_list_append(&sub->fanout->attempts, &attempt->link);
    return attempt;
}

bool emlio_attempt_deliver(emlio_attempt *attempt)
{
    emlio_subrequest *sub = attempt->sub;
    bool sound = true;
    for (uint32_t i = 0; i < sub->count; i++) {
        emlio_sample *kept = item_of(sub, i), *brought = &attempt->items[i];
        if (!sub->answered || (kept->damaged && !brought->damaged)) {
            emlio_samples_release(kept, 1);
            brought->shard = kept->shard;
            *kept = *brought;
            brought->buffer = NULL;
        }
        sound &= !kept->damaged;
    }
    sub->answered = true;
    return sound;
}

void emlio_attempt_free(emlio_attempt *attempt)
{
    emlio_list_remove(&attempt->link);
    emlio_samples_release(attempt->items, attempt->request.count);
    free(attempt);
}
