/* Files of our own, and those of /proc and /sys. */
#ifndef EMLIO_BASE_FILES_H
#define EMLIO_BASE_FILES_H

#include "base/bytes.h"
#include "base/error.h"

/* `chosen`, $EMLIO_INDEX_DIR or the user's cache folder, as a new string. NULL if there is none,
 * or with errno ENOMEM if memory ran out. */
char *emlio_index_dir(const char *chosen);

/* Makes a folder and those above it. False, with errno set, if it cannot. */
bool emlio_make_folders(const char *path);

/* Whether `path`, which need not exist yet, is the folder or is under it. */
bool emlio_lies_within(const char *path, const char *folder);

/* Reads a file's start as a string, less the blanks at its end. False, with errno set, if it
 * cannot; the string is then empty. */
bool emlio_read_text(const char *path, char *text, size_t capacity);

/* False, with errno set, if it cannot. */
bool emlio_write_all(int fd, emlio_span bytes);

/* Expands a leading ~ or ~USER, as a shell would have; without such a user, the path stays as it
 * is. A new string, or NULL if memory runs out. */
char *emlio_expand_home(const char *path);

#endif
