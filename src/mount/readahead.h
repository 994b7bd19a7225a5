/* Guesses from a mount's reads what will be read next. No I/O. One thread at a time. */
#ifndef EMLIO_MOUNT_READAHEAD_H
#define EMLIO_MOUNT_READAHEAD_H

#include "mount/inode_table.h"

enum {
    EMLIO_MAX_RUNS = 64
};

/* A reader that is going through one file's extents, or one folder's files, in order. */
typedef struct emlio_sequential_run {
    uint32_t node;
    uint64_t at, ahead; /* its latest extent or child; the first that has not been asked for */
    uint64_t streak, used;
} emlio_sequential_run;

/* Set the first two members and leave the rest zero. */
typedef struct emlio_readahead {
    const emlio_inode_table *nodes;
    uint64_t budget; /* bytes that one reader may have asked for ahead */

    emlio_sequential_run trails[EMLIO_MAX_RUNS];
    uint64_t reads;
    uint32_t folder, last_file; /* of the latest reads */
    unsigned folder_reads;
} emlio_readahead;

/* Extents of the file that was read, and the first extents of other nodes. */
typedef struct emlio_readahead_range {
    bool in_order; /* the rest of this extent will be wanted too */
    uint64_t first_extent, end_extent;
    uint64_t first_node, end_node;
} emlio_readahead_range;

emlio_readahead_range emlio_readahead_note(emlio_readahead *foresight, uint32_t node,
                                           uint64_t offset);

#endif
