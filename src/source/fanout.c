#include "source/fanout.h"

#include <stdlib.h>

static emlio_sample *item_of(const emlio_subrequest *piece, uint32_t i)
{
    return &piece->split->whole->items[(uint32_t)piece->places[i]];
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
static uint32_t sort_places(emlio_fanout *split, const emlio_shard_map *routes)
{
    const emlio_request *whole = split->whole;
    for (uint32_t i = 0; i < whole->count; i++) {
        const emlio_sample *item = &whole->items[i];
        uint64_t group = routes->seeds ? emlio_shard_map_owner(routes, item->shard, item->record)
                                       : routes->groups[item->shard];
        split->places[i] = group << 32 | i;
    }
    qsort(split->places, whole->count, sizeof *split->places, compare);
    uint32_t groups = 1;
    for (uint32_t i = 1; i < whole->count; i++)
        groups += begins_group(split->places, i);
    return groups;
}

static bool describe(emlio_subrequest *piece, const emlio_shard_map *routes)
{
    emlio_balancer_entry *errand = &piece->errand;
    for (uint32_t i = 0; i < piece->count; i++)
        errand->bytes += emlio_shard_mean_size(&routes->manifest.shards[item_of(piece, i)->shard]);
    errand->holders = malloc(routes->members * sizeof *errand->holders);
    const uint32_t *numbers = emlio_shard_map_holders(routes, item_of(piece, 0)->shard);
    uint32_t count = 0;
    errand->owned = routes->seeds != NULL;
    for (uint32_t m = 0; errand->holders && m < routes->members; m++) {
        if (numbers[m] == EMLIO_NOT_HELD)
            continue;
        errand->holders[count++] = m;
        if (errand->owned && m == piece->places[0] >> 32) {
            errand->holders[count - 1] = errand->holders[0];
            errand->holders[0] = m;
        }
    }
    errand->holder_count = count;
    piece->refused = calloc(routes->members, sizeof *piece->refused);
    return errand->holders && piece->refused;
}

static bool cut(emlio_fanout *split, const emlio_shard_map *routes)
{
    uint32_t items = split->whole->count;
    split->places = malloc(items * sizeof *split->places);
    split->pieces =
        split->places ? calloc(sort_places(split, routes), sizeof(emlio_subrequest)) : NULL;
    if (!split->pieces)
        return false;
    for (uint32_t first = 0, end = 1; first < items; first = end++) {
        while (end < items && !begins_group(split->places, end))
            end++;
        emlio_subrequest *piece = &split->pieces[split->count++];
        *piece = (emlio_subrequest){
            .split = split, .places = split->places + first, .count = end - first};
        if (!describe(piece, routes))
            return false;
    }
    split->unsettled = split->count;
    return true;
}

emlio_fanout *emlio_fanout_new(emlio_request *whole, const emlio_shard_map *routes)
{
    emlio_fanout *split = calloc(1, sizeof *split);
    if (!split)
        return NULL;
    split->whole = whole;
    emlio_list_init(&split->link);
    emlio_list_init(&split->trips);
    emlio_bytes_add(&split->crops, whole->selection->crops.data, whole->selection->crops.size);
    if (split->crops.failed || !emlio_strvec_add_all(&split->names, whole->selection->names) ||
        !cut(split, routes)) {
        emlio_fanout_free(split);
        return NULL;
    }
    split->selection = *whole->selection;
    split->selection.names = emlio_strvec_view(&split->names);
    split->selection.crops = emlio_bytes_span(&split->crops);
    return split;
}

void emlio_fanout_free(emlio_fanout *split)
{
    if (!split)
        return;
    emlio_list_remove(&split->link);
    for (uint32_t i = 0; split->pieces && i < split->count; i++) {
        free(split->pieces[i].errand.holders);
        free(split->pieces[i].refused);
    }
    free(split->pieces);
    free(split->places);
    emlio_strvec_free(&split->names);
    emlio_bytes_free(&split->crops);
    free(split);
}

emlio_attempt *emlio_attempt_new(emlio_subrequest *piece, const emlio_shard_map *routes,
                                 uint32_t member)
{
    emlio_attempt *trip = calloc(1, sizeof *trip + piece->count * sizeof(emlio_sample));
    if (!trip)
        return NULL;
    trip->request.selection = &piece->split->selection;
    trip->request.items = trip->items;
    trip->request.count = piece->count;
    trip->piece = piece;
    trip->member = member;
    for (uint32_t i = 0; i < piece->count; i++) {
        trip->items[i].shard = emlio_shard_map_holders(routes, item_of(piece, i)->shard)[member];
        trip->items[i].record = item_of(piece, i)->record;
        trip->items[i].draw_key = item_of(piece, i)->draw_key;
    }
    emlio_list_append(&piece->split->trips, &trip->link);
    return trip;
}

bool emlio_attempt_deliver(emlio_attempt *trip)
{
    emlio_subrequest *piece = trip->piece;
    bool sound = true;
    for (uint32_t i = 0; i < piece->count; i++) {
        emlio_sample *kept = item_of(piece, i), *brought = &trip->items[i];
        if (!piece->answered || (kept->damaged && !brought->damaged)) {
            emlio_samples_release(kept, 1);
            brought->shard = kept->shard;
            *kept = *brought;
            brought->buffer = NULL;
        }
        sound &= !kept->damaged;
    }
    piece->answered = true;
    return sound;
}

void emlio_attempt_free(emlio_attempt *trip)
{
    emlio_list_remove(&trip->link);
    emlio_samples_release(trip->items, trip->request.count);
    free(trip);
}
