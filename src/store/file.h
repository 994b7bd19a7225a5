/* The parts of emlio_file_store that a daemon's guarded stores have in common with it. */
#ifndef EMLIO_STORE_FILE_H
#define EMLIO_STORE_FILE_H

#include <sys/stat.h>

#include "store/registry.h"

emlio_store_opener emlio_file_store_open;

emlio_status emlio_file_store_list_names(const emlio_store *store, const char *path,
                                         const emlio_watch *watch, emlio_entry_visitor *visit,
                                         void *context, emlio_error *err);

emlio_stat emlio_file_describe(const struct stat *info);

/* Without O_NONBLOCK, a pipe in a file's place would block for ever. */
#define EMLIO_FILE_FLAGS (O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)
#define EMLIO_FOLDER_FLAGS (O_RDONLY | O_CLOEXEC | O_DIRECTORY)

/* Makes an object of `fd`, which it takes. That is -1, with errno set, if opening `path` failed. */
emlio_status emlio_file_adopt(int fd, const char *path, emlio_object **object, emlio_error *err);

typedef struct emlio_file_listing {
    /* Looks at one name in the open `folder`, and passes it on to the visitor. */
    emlio_status (*take)(const struct emlio_file_listing *listing, int folder, const char *name,
                         emlio_error *err);
    const emlio_store *store;
    const char *path;
    emlio_entry_visitor *visit;
    void *context;
} emlio_file_listing;

/* `fd` is the folder's, and as for emlio_file_adopt. */
emlio_status emlio_file_listing_run(const emlio_file_listing *listing, int fd, emlio_error *err);

/* After an entry of a folder could not be looked at: whether it has gone, or leads nowhere. */
bool emlio_file_is_dangling(int errnum);

#endif
