/* Tells training data from held-out data by the words in their paths. No I/O. */
#ifndef EMLIO_DATASET_SPLITS_H
#define EMLIO_DATASET_SPLITS_H

#include "dataset/findings.h"
#include "dataset/settings.h"

/* Two paths of different splits, each up to the end of the name that says so. */
typedef struct emlio_split_pair {
    emlio_span first, second; /* empty if there are no such two */
    size_t parent;            /* the length of the folder of the first's name, with its slash */
} emlio_split_pair;

/* Two names in one folder that differ only in their split always count, as seg_train and seg_test
 * do. Others, such as train and test_tube, may be classes: they count only if `no_classes` is set
 * and every path names a split. */
emlio_split_pair emlio_splits_find(emlio_names paths, bool no_classes, emlio_findings *findings);

/* Refuses paths of several splits, unless the settings take all. `where` is their folder. */
void emlio_splits_check(emlio_names paths, bool no_classes, const char *where,
                        const emlio_settings *settings, emlio_findings *findings);

/* The length of `path` up to the end of the name that puts it in that split, or 0 if none does. */
size_t emlio_split_locate(const char *path, const char *split);

/* Whether any name in the path is that of a usual split. */
bool emlio_split_is_named(emlio_span path);

void emlio_split_ignore(emlio_findings *findings, const char *file, const char *split);

/* For a split that none of `paths` is in. */
emlio_status emlio_split_fail_absent(emlio_names paths, const char *where, const char *split,
                                     emlio_error *err);

#endif
