/* Listings as one tree of numbered files and folders. Inode 0 is the root, and a folder's children
 * are neighbours, in byte order of their names. Constant once made. No I/O. */
#ifndef EMLIO_MOUNT_INODE_TABLE_H
#define EMLIO_MOUNT_INODE_TABLE_H

#include "dataset/file_list.h"

/* Files, and the store that they are read from, which may be asked to fetch ahead. */
typedef struct emlio_mount_tree {
    const emlio_file_list *listing;
    const emlio_store *store;
} emlio_mount_tree;

typedef struct emlio_inode {
    emlio_span name;
    const emlio_listed_file *file; /* NULL for a folder that only its contents imply */
    const emlio_store *store;
    uint32_t parent, first_child, children, folders;
    bool folder;
} emlio_inode;

typedef struct emlio_inode_table {
    emlio_inode *items; /* for free() */
    size_t count;
    uint64_t bytes;
    uint64_t omitted; /* what is neither file nor folder, or has a name that no file can have */
} emlio_inode_table;

/* With `names`, which are sorted, each tree is a folder of the root. Otherwise there is one, and it
 * is the root. Both are borrowed. Free the items on failure too. */
emlio_status emlio_inode_table_make(const emlio_mount_tree *trees, emlio_names names,
                                    emlio_inode_table *table, emlio_error *err);

/* 0 if there is none. */
uint32_t emlio_inode_table_find(const emlio_inode_table *table, uint32_t folder, const char *name);

#endif
