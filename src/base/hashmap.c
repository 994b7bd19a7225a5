/* Linear probing. A removal moves later keys back, so there are no tombstones. */
#include "base/hashmap.h"

#include <stdlib.h>

#include "base/hash.h"

enum {
    FEWEST_SLOTS = 16
};

static size_t first_place(const emlio_hashmap *table, uint64_t key)
{
    return (size_t)emlio_mix(key) & (table->capacity - 1);
}

/* The key's slot, or the empty one where it would go. */
static emlio_hashmap_slot *probe(const emlio_hashmap *table, uint64_t key)
{
    size_t place = first_place(table, key);
    while (table->slots[place].value.number && table->slots[place].key != key)
        place = (place + 1) & (table->capacity - 1);
    return &table->slots[place];
}

emlio_hashmap_value emlio_hashmap_get(const emlio_hashmap *table, uint64_t key)
{
    return table->count > 0 ? probe(table, key)->value : (emlio_hashmap_value){0};
}

static bool grow(emlio_hashmap *table)
{
    size_t capacity = table->capacity ? 2 * table->capacity : FEWEST_SLOTS;
    emlio_hashmap larger = {calloc(capacity, sizeof(emlio_hashmap_slot)), table->count, capacity};
    if (!larger.slots)
        return false;
    for (size_t i = 0; i < table->capacity; i++)
        if (table->slots[i].value.number)
            *probe(&larger, table->slots[i].key) = table->slots[i];
    free(table->slots);
    *table = larger;
    return true;
}

bool emlio_hashmap_put(emlio_hashmap *table, uint64_t key, emlio_hashmap_value value)
{
    if (table->count >= table->capacity / 4 * 3 && !grow(table))
        return false;
    emlio_hashmap_slot *slot = probe(table, key);
    table->count += !slot->value.number;
    *slot = (emlio_hashmap_slot){key, value};
    return true;
}

void emlio_hashmap_remove(emlio_hashmap *table, uint64_t key)
{
    if (!emlio_hashmap_get(table, key).number)
        return;
    emlio_hashmap_slot *slots = table->slots;
    size_t mask = table->capacity - 1, hole = (size_t)(probe(table, key) - slots);
    for (size_t i = (hole + 1) & mask; slots[i].value.number; i = (i + 1) & mask) {
        if (((i - first_place(table, slots[i].key)) & mask) >= ((i - hole) & mask)) {
            slots[hole] = slots[i];
            hole = i;
        }
    }
    slots[hole] = (emlio_hashmap_slot){0};
    table->count--;
}

void emlio_hashmap_free(emlio_hashmap *table)
{
    free(table->slots);
    *table = (emlio_hashmap){0};
}
