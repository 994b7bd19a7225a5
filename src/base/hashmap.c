/* Linear probing. A removal moves later keys back, so there are no tombstones. */
#include "base/hashmap.h"

#include <stdlib.h>

#include "base/hash.h"

enum {
    MIN_SLOTS = 16
};

static size_t first_place(const emlio_hashmap *map, uint64_t key)
{
    return (size_t)emlio_mix(key) & (map->capacity - 1);
}

/* The key's slot, or the empty one where it would go. */
static emlio_hashmap_slot *probe(const emlio_hashmap *map, uint64_t key)
{
    size_t place = first_place(map, key);
    while (map->slots[place].value.number && map->slots[place].key != key)
        place = (place + 1) & (map->capacity - 1);
    return &map->slots[place];
}

emlio_hashmap_value emlio_hashmap_get(const emlio_hashmap *map, uint64_t key)
{
    return map->count > 0 ? probe(map, key)->value : (emlio_hashmap_value){0};
}

static bool grow(emlio_hashmap *map)
{
    size_t capacity = map->capacity ? 2 * map->capacity : MIN_SLOTS;
    emlio_hashmap larger = {calloc(capacity, sizeof(emlio_hashmap_slot)), map->count, capacity};
    if (!larger.slots)
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].value.number)
            *probe(&larger, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = larger;
    return true;
}

bool emlio_hashmap_put(emlio_hashmap *map, uint64_t key, emlio_hashmap_value value)
{
    if (map->count >= map->capacity / 4 * 3 && !grow(map))
        return false;
    emlio_hashmap_slot *slot = probe(map, key);
    map->count += !slot->value.number;
    *slot = (emlio_hashmap_slot){key, value};
    return true;
}

void emlio_hashmap_remove(emlio_hashmap *map, uint64_t key)
{
    if (!emlio_hashmap_get(map, key).number)
        return;
    emlio_hashmap_slot *slots = map->slots;
    size_t mask = map->capacity - 1, hole = (size_t)(probe(map, key) - slots);
    for (size_t i = (hole + 1) & mask; slots[i].value.number; i = (i + 1) & mask) {
        if (((i - first_place(map, slots[i].key)) & mask) >= ((i - hole) & mask)) {
            slots[hole] = slots[i];
            hole = i;
        }
    }
    slots[hole] = (emlio_hashmap_slot){0};
    map->count--;
}

void emlio_hashmap_free(emlio_hashmap *map)
{
    free(map->slots);
    *map = (emlio_hashmap){0};
}
