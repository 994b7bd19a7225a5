/* Files of our own, and those of /proc and /sys. */
#ifndef EMLIO_BASE_FILES_H
#define EMLIO_BASE_FILES_H

#include <stdio.h>

#include "base/bytes.h"
#include "base/error.h"

/* `chosen`, $EMLIO_INDEX_DIR or the user's cache folder, as a new string. NULL if there is none,
 * or with errno ENOMEM if memory ran out. */
char *emlio_cache_folder(const char *chosen);

/* Makes a folder and those above it. False, with errno set, if it cannot. */
bool emlio_make_folders(const char *path);

/* Whether `path`, which need not exist yet, is the folder or is under it. */
bool emlio_lies_within(const char *path, const char *folder);

/* Reads a file's start as a string, less the blanks at its end. False, with errno set, if it
 * cannot; the string is then empty. */
bool emlio_read_text(const char *path, char *text, size_t capacity);

/* False, with errno set, if it cannot. */
bool emlio_write_all(int fd, emlio_span bytes);

/* The file appears whole or not at all. False, with errno set, if it cannot be written. */
bool emlio_replace_file(const char *path, emlio_span content);
/* The same, and once it has returned a power cut does not undo it. */
bool emlio_commit_file(const char *path, emlio_span content);

/* A kind of file that a command writes where the user says. */
typedef struct emlio_file_kind {
    const char *name; /* as in "it is not an energy log" */
    /* Given a file's first 4 KiB at most, which a NUL follows. */
    bool (*matches)(emlio_span start);
} emlio_file_kind;

/* Fails unless writing to `path` would lose nothing but a file of that kind. Links are followed.
 * An absent or empty file passes, as do pipes, terminals and names such as /dev/stdout. */
emlio_status emlio_check_output(const char *path, const emlio_file_kind *kind, emlio_error *err);

/* Returns false, with errno set, if it cannot write. */
typedef bool emlio_file_writer(FILE *file, const void *context);

/* Makes that check, then writes. A regular file is replaced as by emlio_commit_file, and keeps its
 * permissions and the symbolic links to it. Anything else is appended to. */
emlio_status emlio_write_output(const char *path, const emlio_file_kind *kind,
                                emlio_file_writer *writer, const void *context, emlio_error *err);

#endif
