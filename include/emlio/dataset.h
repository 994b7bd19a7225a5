/* Datasets. They are safe to use from several threads. */
#ifndef EMLIO_DATASET_API_H
#define EMLIO_DATASET_API_H

#include "batch.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct emlio_dataset emlio_dataset;

typedef struct emlio_dataset_info {
    const char *format; /* such as "tfrecord", "tar" or "jsonl"; "mixed" for several */
    uint64_t samples, shards, bytes;
    uint64_t ignored;        /* files that were skipped */
    uint64_t indexed;        /* shards whose index was built, not reused, when it was opened */
    const char *fingerprint; /* the same for every copy of the data, however it is reached */
    emlio_names fields, classes, shard_names;
    emlio_names warnings;
    emlio_names datasets; /* all that the daemon offers to this token; none for a path */
    emlio_names absent;   /* daemons that were left out, each with the reason */
    emlio_names broken;   /* with `salvage`, shards that were left out, each with the reason */
    /* With `build_crops`: the JPEGs that were given a seek index now, and the size of all seek
     * indexes. */
    uint64_t crop_images, crop_bytes;
    /* The files that were skipped, and the reason for each. A daemon names at most 1,000, and no
     * hidden ones. */
    emlio_names ignored_files, ignored_reasons;
    emlio_names refusals; /* with `explain`, why it would otherwise not have opened */
    /* Why its folders give no labels unless classes are named, or NULL. */
    const char *label_refusal;
} emlio_dataset_info;

/* Opens `sources`, a NULL-terminated list of paths, patterns and URLs, joined in order.
 * Set check_counts=false for sources that are only one part of a dataset, as a push sender's are.
 *
 * Every daemon of a URL must answer, with two exceptions. Given a loader's saved `state`, it is
 * enough that those which answer hold the dataset that it describes. With `partial`, any that
 * answer promptly are enough; but while some are absent, nothing can be read until a loader has
 * accepted a saved state. */
EMLIO_API emlio_status emlio_dataset_open(const char *const *sources, const char *const *options,
                                          const emlio_watch *watch, emlio_dataset **dataset,
                                          emlio_error *err);
/* Valid until the dataset is closed. */
EMLIO_API const emlio_dataset_info *emlio_dataset_describe(const emlio_dataset *dataset);
/* Reads one sample as a batch of one. Random draws are those of seed 0 and epoch 0. */
EMLIO_API emlio_status emlio_dataset_read(emlio_dataset *dataset, uint64_t sample,
                                          const emlio_field *fields, size_t field_count,
                                          const emlio_watch *watch, emlio_batch **batch,
                                          emlio_error *err);
/* Views: datasets of some of another's samples, numbered from 0. The index field keeps the
 * numbering of the dataset that was opened. Close each view; it may outlive what it was made from.
 */
EMLIO_API emlio_status emlio_dataset_slice(const emlio_dataset *dataset, uint64_t first,
                                           uint64_t count, emlio_dataset **slice, emlio_error *err);
/* In the order given, repeats included. */
EMLIO_API emlio_status emlio_dataset_subset(const emlio_dataset *dataset, const uint64_t *samples,
                                            size_t count, emlio_dataset **subset, emlio_error *err);
/* Part `which` of a random division by `fractions`, which add up to 1. */
EMLIO_API emlio_status emlio_dataset_split(const emlio_dataset *dataset, const double *fractions,
                                           size_t count, uint64_t seed, size_t which,
                                           emlio_dataset **part, emlio_error *err);
/* A mixture in the proportions of `weights` or, if that is NULL, the parts one after another. They
 * must be views of one opened dataset. */
EMLIO_API emlio_status emlio_dataset_combine(const emlio_dataset *const *parts,
                                             const double *weights, size_t count,
                                             emlio_dataset **combined, emlio_error *err);

/* Loaders made from the dataset keep working. */
EMLIO_API void emlio_dataset_close(emlio_dataset *dataset);

/* The datasets that the daemon at `url` offers to this token, one name on each line.
 * It takes the options token, ca_file, plaintext and timeout of emlio_dataset_open. */
EMLIO_API emlio_status emlio_daemon_datasets(const char *url, const char *const *options,
                                             const emlio_watch *watch, char **names,
                                             emlio_error *err);

#ifdef __cplusplus
}
#endif

#endif
