/* Indexes a folder without classes. Each sample is a file, with the files that share its stem, its
 * mask, and its COCO annotations. */
#ifndef EMLIO_DATASET_FILE_SAMPLES_H
#define EMLIO_DATASET_FILE_SAMPLES_H

#include "dataset/folder_outline.h"

/* Appends one shard. The outline is flat, and `masks` may be NULL. Both are reordered. */
emlio_status emlio_file_samples_add(emlio_outline *outline, emlio_tree *masks,
                                    emlio_shard_files *files, emlio_error *err);

#endif
