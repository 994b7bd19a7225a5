/* Files that appear whole or not at all: each is written under another name, and then renamed. The
 * calls that return false have set errno. */
#ifndef EMLIO_BASE_ATOMIC_FILE_H
#define EMLIO_BASE_ATOMIC_FILE_H

#include <stdio.h>

#include "base/bytes.h"
#include "base/error.h"

/* Returns false, with errno set, if it cannot write. */
typedef bool emlio_file_writer(FILE *file, const void *context);

/* For caches, which a power cut may take. Only their owner can read them. */
bool emlio_atomic_write(const char *path, emlio_span content);
bool emlio_atomic_write_with(const char *path, emlio_file_writer *writer, const void *context);

/* The same, and once it has returned a power cut does not undo it. */
bool emlio_atomic_write_durably(const char *path, emlio_span content);

/* For a draft that its writer names, so that a later run finds it again: waits until the disk has
 * `fd`, and then renames it within `folder`, which may be AT_FDCWD. */
bool emlio_atomic_publish(int fd, int folder, const char *draft, const char *name);

/* A kind of file that a command writes where the user says. */
typedef struct emlio_file_kind {
    const char *name; /* as in "it is not an energy log" */
    /* Given a file's first 4 KiB at most, which a NUL follows. */
    bool (*matches)(emlio_span start);
} emlio_file_kind;

/* Fails unless writing to `path` would lose nothing but a file of that kind. Links are followed.
 * An absent or empty file passes, as do pipes, terminals and names such as /dev/stdout. */
emlio_status emlio_check_output(const char *path, const emlio_file_kind *kind, emlio_error *err);

/* Makes that check, then writes. A regular file is replaced as by emlio_atomic_write_durably, and
 * keeps its permissions and the symbolic links to it. Anything else is appended to. */
emlio_status emlio_write_output(const char *path, const emlio_file_kind *kind,
                                emlio_file_writer *writer, const void *context, emlio_error *err);

#endif
