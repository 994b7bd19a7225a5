/* Follows symbolic links one by one, to see who made each. Any thread. Paths are absolute. */
#ifndef EMLIO_STORE_SYMLINKS_H
#define EMLIO_STORE_SYMLINKS_H

#include <sys/stat.h>

#include "base/error.h"

/* As open(), but it fails with ELOOP if any part of the path is a link. */
int emlio_symlinks_open_without(const char *path, int flags);

/* Finds what `path` leads to. A link is followed if root, this process's user or the owner of its
 * target made it; or if it leads to what anyone could have copied from the folder `inside`, which
 * is NULL or a real path. `*real`, for free(), has no links.
 *
 * EMLIO_EDATA if a link is refused. EMLIO_END, with errno set and no message, if the path cannot
 * be followed. */
emlio_status emlio_symlinks_resolve(const char *path, const char *inside, char **real,
                                    struct stat *info, emlio_error *err);

/* What follows `folder` in `path`, less the slash between them; NULL if it lies elsewhere. */
const char *emlio_path_under(const char *path, const char *folder);

/* Whether any name in a relative path begins with a dot. */
bool emlio_path_is_hidden(const char *path);

#endif
