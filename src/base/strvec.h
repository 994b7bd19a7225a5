/* A growing list of owned strings. All zeros is an empty list. */
#ifndef EMLIO_BASE_STRVEC_H
#define EMLIO_BASE_STRVEC_H

#include "emlio.h"

typedef struct emlio_strvec {
    char **items; /* NULL, or followed by a NULL */
    size_t count, capacity;
} emlio_strvec;

/* These return false when memory runs out. `take` owns `text` either way, and fails on NULL. */
bool emlio_strvec_take(emlio_strvec *list, char *text);
bool emlio_strvec_add(emlio_strvec *list, const char *text);
bool emlio_strvec_add_all(emlio_strvec *list, emlio_names names);

/* Sorts by bytes and drops repeats. */
void emlio_strvec_sort_unique(emlio_strvec *list);

void emlio_strvec_free(emlio_strvec *list);

static inline emlio_names emlio_strvec_view(const emlio_strvec *list)
{
    return (emlio_names){list->count, (const char *const *)list->items};
}

/* Of a NULL-terminated list, which may itself be NULL. */
static inline emlio_names emlio_names_of(const char *const *items)
{
    emlio_names names = {0, items};
    while (items && items[names.count])
        names.count++;
    return names;
}

/* The place of `text`, or -1. The second form needs a sorted list. */
ptrdiff_t emlio_names_find(emlio_names names, const char *text);
ptrdiff_t emlio_names_search(emlio_names sorted, const char *text);

/* "a, b, c", "a, b and 7 more" where they do not fit, or "none". `capacity` is at least 64. */
void emlio_names_summary(emlio_names names, char *out, size_t capacity);

#endif
