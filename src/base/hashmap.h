/* A hash table from numbers to numbers or pointers. All zeros is an empty one. */
#ifndef EMLIO_BASE_HASHMAP_H
#define EMLIO_BASE_HASHMAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A value of 0 or NULL means that there is none. */
typedef union emlio_hashmap_value {
    uint64_t number;
    void *pointer;
} emlio_hashmap_value;

typedef struct emlio_hashmap_slot {
    uint64_t key;
    emlio_hashmap_value value;
} emlio_hashmap_slot;

typedef struct emlio_hashmap {
    emlio_hashmap_slot *slots; /* `capacity` of them, for a walk over all values */
    size_t count, capacity;
} emlio_hashmap;

/* What a key takes in a table, on average. */
#define EMLIO_HASHMAP_OVERHEAD (2 * sizeof(emlio_hashmap_slot))

emlio_hashmap_value emlio_hashmap_get(const emlio_hashmap *table, uint64_t key);

/* Adds or replaces. False if memory runs out. */
bool emlio_hashmap_put(emlio_hashmap *table, uint64_t key, emlio_hashmap_value value);

void emlio_hashmap_remove(emlio_hashmap *table, uint64_t key);
void emlio_hashmap_free(emlio_hashmap *table);

static inline emlio_hashmap_value emlio_hashmap_pointer(void *pointer)
{
    emlio_hashmap_value value = {0};
    value.pointer = pointer;
    return value;
}

#endif
