/* Growing arrays, and sets of records that arrive in any order and perhaps more than once. */
#ifndef EMLIO_REPORT_RECORD_SET_H
#define EMLIO_REPORT_RECORD_SET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/vec.h"

/* Adds `item` to an array for free(), which starts as NULL and 0. False if memory runs out. */
#define EMLIO_APPEND(items, count, item)                                                           \
    (emlio_make_room(&(items), count, sizeof(item)) && ((items)[(count)++] = (item), true))
bool emlio_make_room(void *items_address, size_t count, size_t size);

/* All zeros is an empty one. Records have no padding, since their bytes are compared. */
typedef struct emlio_record_set {
    void *items; /* for free() */
    size_t count;
    size_t sorted;      /* how many at the front are in order */
    uint64_t conflicts; /* records that had the key of another, but not its content */
} emlio_record_set;

/* False if memory runs out. */
bool emlio_record_set_add(emlio_record_set *pile, const void *record, size_t size,
                          emlio_comparison *compare);

/* Sorts it, and keeps one record for each key. */
void emlio_record_set_sort(emlio_record_set *pile, size_t size, emlio_comparison *compare);

#endif
