/* All that lies under a folder, and an outline of the media among it: the evidence for
 * dataset/layout.h. A tree of a million images is not held as a list, but goes straight into its
 * classes' indexes, and leaves only the outline. */
#ifndef EMLIO_DATASET_FOLDER_OUTLINE_H
#define EMLIO_DATASET_FOLDER_OUTLINE_H

#include "dataset/folder.h"
#include "format/filename.h"

typedef struct emlio_tree_entry {
    char *path; /* relative to the root */
    size_t folder_length;
    emlio_stat stat;
    emlio_medium medium;
    bool sidecar; /* it is named after a sample beside it */
} emlio_tree_entry;

/* Files in the order of torchvision's ImageFolder: folders by their whole path, then files by name.
 * Links are followed; junk is noted and left out. */
typedef struct emlio_tree {
    const emlio_store *store;
    const char *root;

    EMLIO_VEC(emlio_tree_entry);
    emlio_strvec loops; /* links to a folder that contains them, which were not followed */
    emlio_strvec junk;
} emlio_tree;

static inline emlio_span emlio_stem_of(const char *path)
{
    return (emlio_span){(const uint8_t *)path, emlio_filename_stem(path)};
}

/* One of the root's folders, or the root's own files. */
typedef struct emlio_branch {
    emlio_tree_entry folder; /* its path is "" for the root */
    emlio_tree files;        /* at any depth, less those that `class` has taken */
    emlio_shard_file *class; /* or NULL */

    emlio_strvec subfolders; /* those that hold images or recordings, in order */
    emlio_strvec firsts;     /* the first such file of each */
    uint64_t media[EMLIO_MEDIA], bytes[EMLIO_MEDIA];
    uint64_t illustrations; /* images that seem only to show the dataset */
    uint64_t sidecars;
    char *mask; /* one of many images that are named as the masks of others beside them, or NULL */
} emlio_branch;

typedef struct emlio_outline {
    const emlio_folder *folder;
    /* These three are the folder's. */
    const char *path;
    const emlio_source_options *options;
    emlio_findings *findings;

    emlio_branch *branches; /* the root's own files, then its folders by name */
    size_t count;
    bool take_images;
    /* After the walk: the root's folders, and those at any depth that hold images or recordings. */
    EMLIO_VEC(const char *) folders, subfolders; /* borrowed from the branches */
} emlio_outline;

/* Lists the root, but not yet its folders. Free the outline afterwards, on failure too. */
emlio_status emlio_outline_begin(emlio_outline *outline, const emlio_folder *folder,
                                 emlio_error *err);

/* Lists the folders, leaves out the files of other splits, and makes the outlines. With
 * `take_images`, folders of images become classes at once. */
emlio_status emlio_outline_walk(emlio_outline *outline, bool take_images, emlio_error *err);

/* Makes the branch a class, of its images or else of its audio and video, unless it is one. */
emlio_status emlio_outline_take_class(const emlio_outline *outline, emlio_branch *branch,
                                      bool images, emlio_error *err);

/* Moves all the files to the root's branch. */
emlio_status emlio_outline_flatten(emlio_outline *outline, emlio_error *err);

void emlio_outline_free(emlio_outline *outline);

static inline bool emlio_medium_is_recording(emlio_medium medium)
{
    return medium == EMLIO_MEDIUM_AUDIO || medium == EMLIO_MEDIUM_VIDEO;
}

/* Its images and recordings. */
static inline uint64_t emlio_branch_samples(const emlio_branch *branch)
{
    return branch->media[EMLIO_MEDIUM_IMAGE] + branch->media[EMLIO_MEDIUM_AUDIO] +
           branch->media[EMLIO_MEDIUM_VIDEO];
}

/* Rather than of recordings, with their thumbnails or covers. */
static inline bool emlio_branch_is_of_images(const emlio_branch *branch)
{
    uint64_t images = branch->media[EMLIO_MEDIUM_IMAGE];
    return images - branch->illustrations > emlio_branch_samples(branch) - images;
}

#endif
