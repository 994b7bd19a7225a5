#include "base/strvec.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool emlio_strvec_take(emlio_strvec *list, char *text)
{
    if (!text)
        return false;
    if (list->count + 2 > list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : 8;
        char **items = realloc(list->items, capacity * sizeof *items);
        if (!items) {
            free(text);
            return false;
        }
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = text;
    list->items[list->count] = NULL;
    return true;
}

bool emlio_strvec_add(emlio_strvec *list, const char *text)
{
    return emlio_strvec_take(list, strdup(text));
}

bool emlio_strvec_add_all(emlio_strvec *list, emlio_names names)
{
    for (size_t i = 0; i < names.count; i++)
        if (!emlio_strvec_add(list, names.items[i]))
            return false;
    return true;
}

static int compare(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void emlio_strvec_sort_unique(emlio_strvec *list)
{
    if (list->count == 0)
        return;
    qsort(list->items, list->count, sizeof *list->items, compare);
    size_t kept = 1;
    for (size_t i = 1; i < list->count; i++) {
        if (strcmp(list->items[i], list->items[kept - 1]) == 0)
            free(list->items[i]);
        else
            list->items[kept++] = list->items[i];
    }
    list->count = kept;
    list->items[kept] = NULL;
}

void emlio_strvec_free(emlio_strvec *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (emlio_strvec){0};
}

ptrdiff_t emlio_names_find(emlio_names names, const char *text)
{
    for (size_t i = 0; i < names.count; i++)
        if (strcmp(names.items[i], text) == 0)
            return (ptrdiff_t)i;
    return -1;
}

ptrdiff_t emlio_names_search(emlio_names sorted, const char *text)
{
    if (sorted.count == 0)
        return -1;
    const char *const *found = bsearch(&text, sorted.items, sorted.count, sizeof text, compare);
    return found ? found - sorted.items : -1;
}

void emlio_names_summary(emlio_names names, char *out, size_t capacity)
{
    const size_t room_for_rest = 32;
    size_t used = 0;
    snprintf(out, capacity, "none");
    for (size_t i = 0; i < names.count; i++) {
        if (used + strlen(names.items[i]) + 2 + room_for_rest > capacity) {
            snprintf(out + used, capacity - used, "%s%zu more", i ? " and " : "", names.count - i);
            return;
        }
        used +=
            (size_t)snprintf(out + used, capacity - used, "%s%s", i ? ", " : "", names.items[i]);
    }
}
