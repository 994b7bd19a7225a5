/* An intrusive, circular, doubly linked list. The head is a link too. */
#ifndef EMLIO_BASE_LIST_H
#define EMLIO_BASE_LIST_H

#include <stdbool.h>

#include "base/util.h"

typedef struct emlio_link {
    struct emlio_link *next, *previous;
} emlio_link;

/* The body may remove or free the current link, but no other. */
#define EMLIO_LIST_EACH(link, head)                                                                \
    for (emlio_link * (link) = (head)->next, *link##_after = (link)->next; (link) != (head);       \
         (link) = link##_after, link##_after = (link)->next)

static inline void emlio_list_init(emlio_link *head)
{
    head->next = head->previous = head;
}

static inline bool emlio_list_empty(const emlio_link *head)
{
    return head->next == head;
}

static inline void emlio_list_insert_after(emlio_link *place, emlio_link *link)
{
    link->previous = place;
    link->next = place->next;
    place->next->previous = link;
    place->next = link;
}

static inline void emlio_list_append(emlio_link *head, emlio_link *link)
{
    emlio_list_insert_after(head->previous, link);
}

/* Leaves `link` an empty list, so that removing it again is harmless. */
static inline void emlio_list_remove(emlio_link *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    emlio_list_init(link);
}

/* Removes and returns the first link, or NULL. */
static inline emlio_link *emlio_list_pop(emlio_link *head)
{
    emlio_link *first = head->next;
    if (first == head)
        return NULL;
    head->next = first->next;
    first->next->previous = head;
    emlio_list_init(first);
    return first;
}

/* Moves every link of `from` to the end of `to`. */
static inline void emlio_list_move(emlio_link *to, emlio_link *from)
{
    for (emlio_link *link; (link = emlio_list_pop(from));)
        emlio_list_append(to, link);
}

#endif
