/* Tells training data from held-out data by the words in their paths. No I/O. */
#ifndef EMLIO_DATASET_SPLITS_H
#define EMLIO_DATASET_SPLITS_H

#include "dataset/findings.h"
#include "dataset/source_options.h"

/* Two paths of different splits, each up to the end of the name that says so. */
typedef struct emlio_split_pair {
    emlio_span first, second; /* empty if there are no such two */
    size_t parent;            /* the length of the folder of the first's name, with its slash */
} emlio_split_pair;

/* Two names in one folder that differ only in their split always count, as seg_train and seg_test
 * do. Others, such as train and test_tube, may be classes: they count only if `no_classes` is set
 * and every path names a split. */
emlio_split_pair emlio_splits_find(emlio_names paths, bool no_classes, emlio_findings *findings);

/* Refuses paths of several splits, unless the options take all. With `no_classes`, a path that
 * names no split beside one that is held out counts too. `where` is their folder. */
void emlio_splits_check(emlio_names paths, bool no_classes, const char *where,
                        const emlio_source_options *options, emlio_findings *findings);

/* The length of `path` up to the end of the name that puts it in that split, or 0 if none does. */
size_t emlio_split_locate(const char *path, const char *split);

/* Chooses the files of one split. If none is named as training data and some are held out, "train"
 * is the rest. Set `split`, show it every path, and then ask. */
typedef struct emlio_split_filter {
    const char *split;
    bool named, held_out; /* some path is */
} emlio_split_filter;

void emlio_split_filter_see(emlio_split_filter *filter, const char *path);
bool emlio_split_filter_takes(const emlio_split_filter *filter, const char *path);

/* Whether any name in the path is that of a usual split. */
bool emlio_split_is_named(emlio_span path);

/* Whether a name says nothing but its split, before any extension: val, test_set, train-000.tar. */
bool emlio_split_is_all_of(emlio_span name);

void emlio_split_ignore(emlio_findings *findings, const char *file, const char *split);

/* For a split that none of `paths` is in. */
emlio_status emlio_split_fail_absent(emlio_names paths, const char *where, const char *split,
                                     emlio_error *err);

#endif
