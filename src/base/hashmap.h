/* A hash table from numbers to numbers or pointers. All zeros is an empty one. */
#ifndef EMLIO_BASE_HASHMAP_H
#define EMLIO_BASE_HASHMAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A value of 0 or NULL means that there is none. */
typedef union emlio_cell {
    uint64_t number;
    void *pointer;
} emlio_cell;

typedef struct emlio_slot {
    uint64_t key;
    emlio_cell value;
} emlio_slot;

typedef struct emlio_table {
    emlio_slot *slots; /* `capacity` of them, for a walk over all values */
    size_t count, capacity;
} emlio_table;

/* What a key takes in a table, on average. */
#define EMLIO_TABLE_OVERHEAD (2 * sizeof(emlio_slot))

emlio_cell emlio_table_get(const emlio_table *table, uint64_t key);

/* Adds or replaces. False if memory runs out. */
bool emlio_table_put(emlio_table *table, uint64_t key, emlio_cell value);

void emlio_table_remove(emlio_table *table, uint64_t key);
void emlio_table_free(emlio_table *table);

static inline emlio_cell emlio_cell_of(void *pointer)
{
    emlio_cell cell = {0};
    cell.pointer = pointer;
    return cell;
}

#endif
