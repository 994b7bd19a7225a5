#include "report/record_set.h"

#include <stdlib.h>
#include <string.h>

/* The capacity is the next power of two, so it need not be stored. */
bool emlio_make_room(void *items_address, size_t count, size_t size)
{
    if (count & (count - 1))
        return true;
    void *items;
    memcpy(&items, items_address, sizeof items);
    if (!(items = reallocarray(items, count ? 2 * count : 1, size)))
        return false;
    memcpy(items_address, &items, sizeof items);
    return true;
}

static char *record_at(const emlio_record_set *pile, size_t place, size_t size)
{
    return (char *)pile->items + place * size;
}

/* A log is nearly always in order. Then nothing needs sorting, and a second copy takes no room. */
bool emlio_record_set_add(emlio_record_set *pile, const void *record, size_t size,
                          emlio_comparison *compare)
{
    bool beyond = !pile->sorted || compare(record_at(pile, pile->sorted - 1, size), record) < 0;
    const void *twin = beyond ? NULL : bsearch(record, pile->items, pile->sorted, size, compare);
    if (twin) {
        pile->conflicts += memcmp(twin, record, size) != 0;
        return true;
    }
    if (!emlio_make_room(&pile->items, pile->count, size))
        return false;
    memcpy(record_at(pile, pile->count, size), record, size);
    pile->sorted += beyond && pile->sorted == pile->count;
    pile->count++;
    return true;
}

void emlio_record_set_sort(emlio_record_set *pile, size_t size, emlio_comparison *compare)
{
    if (pile->sorted == pile->count)
        return;
    emlio_sort(pile->items, pile->count, size, compare);
    size_t kept = 1;
    for (size_t i = 1; i < pile->count; i++) {
        const char *last = record_at(pile, kept - 1, size), *record = record_at(pile, i, size);
        if (compare(last, record) == 0)
            pile->conflicts += memcmp(last, record, size) != 0;
        else
            memmove(record_at(pile, kept++, size), record, size);
    }
    pile->count = pile->sorted = kept;
}
