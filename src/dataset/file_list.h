/* All the files and folders under a dataset's sources, whatever they hold, as they were at one
 * moment. It is the tree that a mount shows, and the metadata that a shared cache keeps. Constant
 * once made. */
#ifndef EMLIO_DATASET_FILE_LIST_H
#define EMLIO_DATASET_FILE_LIST_H

#include <stdatomic.h>

#include "base/bytes.h"
#include "base/strvec.h"
#include "store/registry.h"

enum {
    EMLIO_MAX_PATH = 4096,
    /* How far below a source a far store is listed. A web server shows a loop of links as folders
     * without end; on a file system, a loop shows in the folders' identities. */
    EMLIO_DEEPEST_FAR = 64
};

typedef struct emlio_listed_file {
    char *path;
    const char *name; /* the end of `path`: what follows the folder that all the sources share */
    const emlio_store *store; /* NULL if the inventory came from a daemon */
    emlio_stat stat;
    bool withheld; /* it is no part of the dataset, so clients do not get it */
} emlio_listed_file;

typedef struct emlio_file_list {
    atomic_uint references;
    emlio_listed_file *files; /* by path, with all that is in a folder right after it */
    size_t count;
    char *root;
    uint64_t digest; /* of the files' names and stamps */
    emlio_bytes stores;
} emlio_file_list;

/* The annotations and masks that a source names are taken too. */
emlio_status emlio_file_list_scan(emlio_names sources, int64_t timeout, const emlio_watch *watch,
                                  emlio_file_list **inventory, emlio_error *err);

/* For a daemon, which opens its sources through `front`. Files that are no part of the dataset are
 * marked as withheld, unless it serves `all_files`. */
emlio_status emlio_file_list_scan_served(emlio_names sources, const emlio_store_registry *front,
                                         bool all_files, int64_t timeout, const emlio_watch *watch,
                                         emlio_file_list **inventory, emlio_error *err);

/* Both accept NULL. */
emlio_file_list *emlio_file_list_retain(emlio_file_list *inventory);
void emlio_file_list_release(emlio_file_list *inventory);

/* NULL if there is none. */
const emlio_listed_file *emlio_file_list_find_path(const emlio_file_list *inventory,
                                                   const char *path);
const emlio_listed_file *emlio_file_list_find_name(const emlio_file_list *inventory,
                                                   const char *name);

/* As a store's `list`. EMLIO_END if it knows nothing of the folder. */
emlio_status emlio_file_list_visit_folder(const emlio_file_list *inventory, const char *folder,
                                          emlio_entry_visitor *visit, void *context,
                                          emlio_error *err);

/* For the wire. Withheld files and paths stay behind: those of the result are its names. */
void emlio_file_list_encode(const emlio_file_list *inventory, emlio_bytes *out);
emlio_status emlio_file_list_decode(emlio_span bytes, emlio_file_list **inventory,
                                    emlio_error *err);

/* For those who make one: takes the files, which lie in `files`, and puts them in order. It frees
 * all on failure. */
emlio_status emlio_file_list_new(emlio_bytes *files, emlio_bytes *stores, const char *root,
                                 emlio_file_list **inventory, emlio_error *err);

#endif
