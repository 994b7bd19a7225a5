/* Growing arrays of any type. */
#ifndef EMLIO_BASE_VEC_H
#define EMLIO_BASE_VEC_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* All zeros is an empty one; free() its items. When memory runs out, `failed` is set and later
 * pushes do nothing, so that one check at the end is enough. */
#define EMLIO_VEC(type)                                                                            \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                      \
        size_t count, capacity;                                                                    \
        bool failed;                                                                               \
    }

/* Appends an item, and is worth false if it could not. `vec` is evaluated several times. */
#define EMLIO_VEC_PUSH(vec, ...)                                                                   \
    (emlio_vec_grow(&(vec)->items, (vec)->count, &(vec)->capacity,                                 \
                    sizeof(__typeof__(*(vec)->items)), &(vec)->failed)                             \
         ? ((vec)->items[(vec)->count] = (__VA_ARGS__), (vec)->count++, true)                      \
         : false)

#define EMLIO_VEC_EACH(item, vec)                                                                  \
    for (__typeof__((vec)->items + 0)(item) = (vec)->items;                                        \
         (item) && (item) < (vec)->items + (vec)->count; (item)++)

#define EMLIO_VEC_SORT(vec, compare)                                                               \
    emlio_sort((vec)->items, (vec)->count, sizeof(__typeof__(*(vec)->items)), compare)

#define EMLIO_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

typedef int emlio_comparison(const void *a, const void *b);

/* qsort, for an array that may be NULL. */
static inline void emlio_sort(void *items, size_t count, size_t size, emlio_comparison *compare)
{
    if (count > 1)
        qsort(items, count, size, compare);
}

static inline bool emlio_vec_grow(void *items_address, size_t count, size_t *capacity, size_t size,
                                  bool *failed)
{
    if (*failed || count < *capacity)
        return !*failed;
    void *items;
    memcpy(&items, items_address, sizeof items);
    items = reallocarray(items, 2 * count + 4, size);
    *failed = !items;
    if (*failed)
        return false;
    memcpy(items_address, &items, sizeof items);
    *capacity = 2 * count + 4;
    return true;
}

#endif
