/* Inventories as one tree of numbered files and folders. Node 0 is the root, and a folder's
 * children are neighbours, in byte order of their names. Constant once made. No I/O. */
#ifndef EMLIO_MOUNT_INODE_TABLE_H
#define EMLIO_MOUNT_INODE_TABLE_H

#include "mount/remote_store.h"

typedef struct emlio_inode {
    emlio_span name;
    const emlio_listed_file *file; /* NULL for a folder that only its contents imply */
    const emlio_supply *supply;
    uint32_t parent, first_child, children, folders;
    bool folder;
} emlio_inode;

typedef struct emlio_inode_table {
    emlio_inode *items;
    size_t count;
    uint64_t bytes;
    uint64_t omitted; /* what is neither file nor folder, or has a name that no file can have */
} emlio_inode_table;

/* With `names`, which are sorted, each supply is a folder of the root. Otherwise there is one, and
 * it is the root. Both are borrowed. */
emlio_status emlio_inode_table_make(const emlio_supply *supplies, emlio_names names,
                                    emlio_inode_table *nodes, emlio_error *err);
void emlio_inode_table_free(emlio_inode_table *nodes);

/* 0 if there is none. */
uint32_t emlio_inode_table_find(const emlio_inode_table *nodes, uint32_t folder, const char *name);

#endif
