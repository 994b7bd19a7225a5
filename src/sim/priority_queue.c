#include "sim/priority_queue.h"

void emlio_heap_push(emlio_heap *heap, emlio_due due)
{
    uint32_t place = heap->count++;
    for (; place > 0 && due.at < heap->items[(place - 1) / 2].at; place = (place - 1) / 2)
        heap->items[place] = heap->items[(place - 1) / 2];
    heap->items[place] = due;
}

emlio_due emlio_heap_pop(emlio_heap *heap)
{
    emlio_due least = heap->items[0], last = heap->items[--heap->count];
    uint32_t place = 0;
    for (uint32_t child; (child = 2 * place + 1) < heap->count; place = child) {
        child += child + 1 < heap->count && heap->items[child + 1].at < heap->items[child].at;
        if (last.at <= heap->items[child].at)
            break;
        heap->items[place] = heap->items[child];
    }
    heap->items[place] = last;
    return least;
}
