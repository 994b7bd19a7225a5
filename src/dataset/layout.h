/* Decides what a folder is. Where the evidence allows two readings, it adds a refusal that names
 * both, and goes on with one so that `emlio info` can describe the folder. */
#ifndef EMLIO_DATASET_LAYOUT_H
#define EMLIO_DATASET_LAYOUT_H

#include "dataset/folder_outline.h"

typedef enum emlio_layout {
    EMLIO_LAYOUT_IMAGE_CLASSES,
    EMLIO_LAYOUT_RECORDING_CLASSES,
    EMLIO_LAYOUT_FILES,  /* each sample is a file, with those that share its stem */
    EMLIO_LAYOUT_SHARDS, /* dataset/shard_candidates.h judges the files once they have been read */
} emlio_layout;

/* Before the walk: whether images in the folders would make it a class tree. */
bool emlio_layout_expects_classes(const emlio_outline *outline);

emlio_status emlio_layout_choose(const emlio_outline *outline, emlio_layout *layout,
                                 emlio_error *err);

/* Refuses classes or files of several splits. For files, the outline must have been flattened. */
void emlio_layout_check_splits(const emlio_outline *outline, emlio_layout layout);

#endif
