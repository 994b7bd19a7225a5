/* Keeps a catalog's shard files open, as many as the process can spare descriptors for. The first
 * to be used stay: under a shuffle, no choice of files does better than any other. Any thread. */
#ifndef EMLIO_SOURCE_FD_CACHE_H
#define EMLIO_SOURCE_FD_CACHE_H

#include "dataset/catalog.h"

/* NULL is a cache with no room. */
typedef struct emlio_fd_cache emlio_fd_cache;

emlio_fd_cache *emlio_fd_cache_new(const emlio_catalog *catalog);
void emlio_fd_cache_free(emlio_fd_cache *fds);

/* The shard's file, open until the cache is freed. NULL if its store cannot share it, if there is
 * no room for it, or if it will not open; the caller then opens it for itself. */
emlio_object *emlio_fd_cache_get(emlio_fd_cache *fds, uint32_t shard);

/* How many other files one storage thread may have open at once. */
size_t emlio_fd_cache_allowance(const emlio_fd_cache *fds);

#endif
