/* Indexes a folder without classes. Each sample is a file, with the files that share its stem, its
 * mask, and its COCO annotations. */
#ifndef EMLIO_DATASET_LOOSE_H
#define EMLIO_DATASET_LOOSE_H

#include "dataset/manifest.h"
#include "dataset/part.h"
#include "dataset/tree.h"

/* The trees hold files only, and are reordered. */
typedef struct emlio_loose {
    emlio_tree *files;
    emlio_tree *masks;             /* or NULL */
    const emlio_part *annotations; /* or NULL */
    bool skip_unmasked;
} emlio_loose;

/* Appends one part. Ignored files and warnings go to the manifest. */
emlio_status emlio_loose_add(const emlio_loose *loose, const emlio_stat *folder, emlio_parts *parts,
                             emlio_manifest *manifest, emlio_error *err);

#endif
