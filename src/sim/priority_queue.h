/* Ranks, in the order of a number that each is due at. */
#ifndef EMLIO_SIM_PRIORITY_QUEUE_H
#define EMLIO_SIM_PRIORITY_QUEUE_H

#include <stdint.h>

typedef struct emlio_due {
    double at;
    uint32_t rank;
} emlio_due;

/* `items` is yours, and has room for all. The least comes first. */
typedef struct emlio_heap {
    emlio_due *items;
    uint32_t count;
} emlio_heap;

void emlio_heap_push(emlio_heap *heap, emlio_due due);
emlio_due emlio_heap_pop(emlio_heap *heap);

#endif
