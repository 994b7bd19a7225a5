/* All the files and folders under a dataset's sources, whatever they hold, as they were at one
 * moment. It is the tree that a mount shows, and the metadata that a shared cache keeps. Constant
 * once made. */
#ifndef EMLIO_DATASET_FILE_LIST_H
#define EMLIO_DATASET_FILE_LIST_H

#include "base/bytes.h"
#include "base/strvec.h"
#include "base/vec.h"
#include "store/registry.h"

enum {
    EMLIO_MAX_PATH = 4096
};

typedef struct emlio_listed_file {
    char *path;
    const char *name; /* the end of `path`: what follows the folder that all the sources share */
    const emlio_store *store; /* may be NULL in a list that was decoded */
    emlio_stat stat;
    bool withheld; /* it is no part of the dataset, so clients do not get it */
} emlio_listed_file;

typedef struct emlio_file_list {
    atomic_uint references;
    emlio_listed_file *files; /* by path, with all that is in a folder right after it */
    size_t count, capacity;
    char *root;
    uint64_t digest;                       /* of the files' names and stamps */
    EMLIO_VEC(const emlio_store *) stores; /* a reference to each */
} emlio_file_list;

/* Lists the sources, and the annotations and masks that they name. Unless `all_files` is set, those
 * that are no part of the dataset are marked as withheld. */
emlio_status emlio_file_list_scan(emlio_names sources, const emlio_store_registry *registry,
                                  bool all_files, int64_t timeout, const emlio_watch *watch,
                                  emlio_file_list **list, emlio_error *err);

/* Both accept NULL. */
emlio_file_list *emlio_file_list_retain(emlio_file_list *list);
void emlio_file_list_release(emlio_file_list *list);

/* NULL if there is none. */
const emlio_listed_file *emlio_file_list_find_path(const emlio_file_list *list, const char *path);
const emlio_listed_file *emlio_file_list_find_name(const emlio_file_list *list, const char *name);

/* As a store's `list`. EMLIO_END if it knows nothing of the folder. */
emlio_status emlio_file_list_visit_folder(const emlio_file_list *list, const char *folder,
                                          emlio_entry_visitor *visit, void *context,
                                          emlio_error *err);

/* For the wire. Withheld files, and the root, stay behind. */
void emlio_file_list_encode(const emlio_file_list *list, emlio_bytes *out);
/* The files lie under `root`, which is "" or ends in a slash, in a store that is borrowed or NULL.
 */
emlio_status emlio_file_list_decode(emlio_span bytes, const char *root, const emlio_store *store,
                                    emlio_file_list **list, emlio_error *err);

#endif
