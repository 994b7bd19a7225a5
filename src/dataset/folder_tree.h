/* Lists the files under a folder in the order of torchvision's ImageFolder: folders by their whole
 * path, then files by name. Links are followed; junk is noted and left out. */
#ifndef EMLIO_DATASET_FOLDER_TREE_H
#define EMLIO_DATASET_FOLDER_TREE_H

#include "base/bytes.h"
#include "base/parallel_for.h"
#include "base/strvec.h"
#include "base/vec.h"
#include "format/filename.h"
#include "store/store.h"

typedef struct emlio_tree_entry {
    char *path; /* relative to the root */
    size_t folder_length;
    emlio_stat stat;
    emlio_medium medium;
    bool sidecar; /* set by dataset/folder_outline.h: it is named after a sample beside it */
} emlio_tree_entry;

/* Fill in the first two members and leave the rest zero. */
typedef struct emlio_tree {
    const emlio_store *store;
    const char *root;

    EMLIO_VEC(emlio_tree_entry);
    emlio_strvec loops; /* links to a folder that contains them, which were not followed */
    emlio_strvec junk;
} emlio_tree;

/* Lists the root's own files and folders, by name. */
emlio_status emlio_tree_list(emlio_tree *tree, const emlio_watch *watch, emlio_error *err);

/* Lists the files at any depth under one of the root's folders. */
emlio_status emlio_tree_walk(emlio_tree *tree, const emlio_stat *root,
                             const emlio_tree_entry *folder, emlio_parallel *run, emlio_error *err);

/* Reads the first `max` bytes of a file that has as many, and puts a NUL after them. A file that
 * cannot be opened gives none. */
emlio_status emlio_tree_peek(const emlio_store *store, const char *root, const char *name,
                             size_t max, const emlio_watch *watch, emlio_bytes *head,
                             emlio_error *err);

void emlio_tree_free(emlio_tree *tree);

#endif
