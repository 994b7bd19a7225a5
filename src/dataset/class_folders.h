/* Whether folders are classes. Their samples load either way; what is at stake is their labels. */
#ifndef EMLIO_DATASET_CLASS_FOLDERS_H
#define EMLIO_DATASET_CLASS_FOLDERS_H

#include "dataset/folder_outline.h"

/* Notes in the findings what the files show. The outline's folders have been made classes. */
emlio_status emlio_class_folders_examine(const emlio_outline *outline, emlio_error *err);

/* EMLIO_EINVAL, with the cause and the ways on, if numbering the class folders would be a guess.
 * Their names are judged here, since a daemon may hold only some of them. No I/O. */
emlio_status emlio_class_folders_check(const emlio_manifest *manifest, emlio_error *err);

#endif
