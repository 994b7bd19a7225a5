/* Accounts for the files of a folder of media that gave no sample. Each is metadata, or a reason to
 * stop, unless the user has said what the folder is. */
#ifndef EMLIO_DATASET_IGNORED_FILES_H
#define EMLIO_DATASET_IGNORED_FILES_H

#include "dataset/folder_outline.h"

/* Fill in the first two members and leave the rest zero. */
typedef struct emlio_ignored_files {
    const emlio_outline *outline;
    const emlio_format *format; /* as which the folder is read */

    emlio_strvec unexplained;
    size_t opened;
} emlio_ignored_files;

emlio_status emlio_ignored_files_add(emlio_ignored_files *ignored, const emlio_tree_entry *file,
                                     emlio_error *err);

/* Refuses the folder if any file is unexplained, and frees the rest. */
void emlio_ignored_files_finish(emlio_ignored_files *ignored);

/* Whether a file is a short text with no extension, such as a Makefile. */
emlio_status emlio_ignored_file_is_note(const emlio_store *store, const char *root,
                                        const char *name, const emlio_stat *stat,
                                        const emlio_watch *watch, bool *is_note, emlio_error *err);

#endif
