/* Guesses from a mount's reads what will be read next. No I/O. One thread at a time. */
#ifndef EMLIO_MOUNT_READAHEAD_H
#define EMLIO_MOUNT_READAHEAD_H

#include "mount/inode_table.h"

enum {
    EMLIO_TRAILS = 64
};

/* A reader that is going through one file's extents, or one folder's files, in order. */
typedef struct emlio_trail {
    uint32_t node;
    uint64_t at, ahead; /* its latest extent or child; the first that has not been asked for */
    uint64_t streak, used;
} emlio_trail;

/* Set the first two members and leave the rest zero. */
typedef struct emlio_foresight {
    const emlio_nodes *nodes;
    uint64_t budget; /* bytes that one reader may have asked for ahead */

    emlio_trail trails[EMLIO_TRAILS];
    uint64_t reads;
    uint32_t folder, last_file; /* of the latest reads */
    unsigned folder_reads;
} emlio_foresight;

/* Extents of the file that was read, and the first extents of other nodes. */
typedef struct emlio_guess {
    bool in_order; /* the rest of this extent will be wanted too */
    uint64_t first_extent, end_extent;
    uint64_t first_node, end_node;
} emlio_guess;

emlio_guess emlio_foresight_note(emlio_foresight *foresight, uint32_t node, uint64_t offset);

#endif
