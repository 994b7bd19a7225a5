/* Keeps a catalog's shard files open, as many as the process can spare descriptors for. The first
 * to be used stay: under a shuffle, no choice of files does better than any other. Any thread. */
#ifndef EMLIO_SOURCE_FD_CACHE_H
#define EMLIO_SOURCE_FD_CACHE_H

#include "dataset/catalog.h"

/* NULL is a shelf with no room. */
typedef struct emlio_shelf emlio_shelf;

emlio_shelf *emlio_shelf_new(const emlio_catalog *catalog);
void emlio_shelf_free(emlio_shelf *shelf);

/* The shard's file, open until the shelf is freed. NULL if it is far, if there is no room for it,
 * or if it will not open; the caller then opens it for itself. */
emlio_object *emlio_shelf_get(emlio_shelf *shelf, uint32_t shard);

/* How many other files one storage thread may have open at once. */
size_t emlio_shelf_allowance(const emlio_shelf *shelf);

#endif
