/* A store that shows the files of a listing as they were then, and gets their bytes from a block
 * reader. The caching store and the remote store are of this kind. */
#ifndef EMLIO_DATASET_BLOCK_STORE_H
#define EMLIO_DATASET_BLOCK_STORE_H

#include "dataset/block_range.h"

typedef struct emlio_block_store {
    emlio_store store;
    emlio_file_list *listing; /* released with the store, as is `inner` */
    const emlio_store *inner; /* for the paths that the listing lacks; or NULL */
    emlio_block_reader reader;
    void (*free_context)(void *context); /* the reader's; or NULL */
    bool prefetches;                     /* the reader takes ranges without `into` */
    atomic_bool reads_touched;
} emlio_block_store;

/* Stores whose readers have the same context are of one read group. NULL if memory runs out. */
emlio_block_store *emlio_block_store_new(emlio_store_caps caps, emlio_block_reader reader);

/* A local file counts as changed once its ctime has moved, which a mere chmod does. From now on,
 * such a file is read from the inner store, for users who can tell that from a rewrite. Accepts
 * NULL and other stores. */
void emlio_block_store_read_touched_files(const emlio_store *store);

#endif
