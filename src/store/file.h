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

/* As stat(), of a name in the folder `path`, which is open as `fd`. EMLIO_END, with errno set, if
 * it fails as that would. A mode of 0 leaves the entry out. */
typedef emlio_status emlio_file_examiner(const emlio_store *store, const char *path, int fd,
                                         const char *name, struct stat *info, emlio_error *err);

/* `fd` is the folder's, and as for emlio_file_adopt. Without `examine`, it gives only names. */
emlio_status emlio_file_list_folder(const emlio_store *store, const char *path, int fd,
                                    emlio_file_examiner *examine, emlio_entry_visitor *visit,
                                    void *context, emlio_error *err);

/* What to fail with when a call on a source has given this errno. */
emlio_status emlio_file_status(int errnum);

#endif
