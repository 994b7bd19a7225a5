/* The folder that a node's processes keep their slabs in. The files are its only record: what is in
 * use is their total size. Locks on one more file, which the kernel drops with a process, say who
 * is changing the folder and which namespaces have users. One thread at a time, except for
 * the calls that take it as constant. */
#ifndef EMLIO_CACHE_SLAB_DIR_H
#define EMLIO_CACHE_SLAB_DIR_H

#include "base/error.h"

#define EMLIO_HALF_THE_DISK UINT64_MAX

typedef struct emlio_slab_dir {
    char *folder;
    uint64_t limit, ns; /* the namespace */
    int locks;
} emlio_slab_dir;

/* Becomes a user of a namespace: the slabs of one version of one dataset. What exceeds the limit is
 * deleted now, unless it has other users. Close it on failure too. */
emlio_status emlio_slab_dir_open(const char *folder, uint64_t limit, uint64_t ns,
                                 emlio_slab_dir *dir, emlio_error *err);
void emlio_slab_dir_close(emlio_slab_dir *dir);

/* Visits the number of each of the namespace's slabs. */
void emlio_slab_dir_list(const emlio_slab_dir *dir, void (*visit)(void *context, uint64_t slab),
                         void *context);

/* A descriptor for a reader, or -1 with errno set. */
int emlio_slab_dir_open_slab(const emlio_slab_dir *dir, uint64_t slab);

void emlio_slab_dir_delete(const emlio_slab_dir *dir, uint64_t slab);

/* Makes this the slab's one writer. -1 if it has one. */
int emlio_slab_dir_claim(const emlio_slab_dir *dir, uint64_t slab, int open_flags);
void emlio_slab_dir_unclaim(int fd);

/* Makes and claims a slab with its space set aside: `*size` bytes if it can, and no fewer than
 * `min_size`. It evicts the slabs of namespaces without users, the least recently used first.
 * EMLIO_END, with no message, if the limit leaves no room. */
emlio_status emlio_slab_dir_create(emlio_slab_dir *dir, uint64_t min_size, uint64_t *size,
                                   uint64_t *slab, int *fd, emlio_error *err);

#endif
