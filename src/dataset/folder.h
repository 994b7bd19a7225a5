/* Turns a folder into shard files: class folders, one shard of samples that are files of their own,
 * or files that may be shards. The first two are indexed as they are listed. */
#ifndef EMLIO_DATASET_FOLDER_H
#define EMLIO_DATASET_FOLDER_H

#include "dataset/manifest.h"
#include "dataset/shard_file.h"

typedef struct emlio_folder {
    const emlio_store *store;
    const char *path;
    emlio_stat stat;
    const emlio_source_options *options;
    const char *split; /* the options' split, unless that has been dealt with */
    bool within_split; /* its own name is the split's, so that it need hold none */
    const emlio_shard_file *annotations; /* an indexed COCO file, or NULL */
    emlio_root masks;                    /* all zeros if there are none */
    emlio_stat masks_stat;
    bool matched;          /* by a wildcard, so it need not hold anything */
    const char *index_dir; /* or NULL */
    const emlio_watch *watch;
    emlio_manifest *manifest; /* takes the findings and warnings */
} emlio_folder;

/* Whether a single split is still to be picked out of it. */
static inline bool emlio_folder_wants_one_split(const emlio_folder *folder)
{
    return folder->split && emlio_source_one_split(folder->options);
}

/* Appends its shard files in their order. */
emlio_status emlio_folder_discover(const emlio_folder *folder, emlio_shard_files *files,
                                   emlio_error *err);

#endif
