/* Holds a dataset to the counts that it states: in names such as train-00003-of-00008, in TFDS's
 * dataset_info.json, and in the emlio-pack.json of packed shards. One source may have only some
 * shards, so it notes what it cannot meet, and whoever has opened all the sources decides. */
#ifndef EMLIO_DATASET_STATED_COUNTS_H
#define EMLIO_DATASET_STATED_COUNTS_H

#include "dataset/manifest.h"
#include "dataset/shard_file.h"

/* Whether it was found, not named by the user, and is one of a series or a packed shard. */
bool emlio_counts_may_cover(const emlio_shard_file *file);

/* Notes the unmet counts, and the classes of packed shards. The files have one root, and are sorted
 * by name unless the user named them; `taken` says which are shards of the dataset. With `partial`,
 * or for shards that were named, no count is checked. */
emlio_status emlio_counts_collect(const emlio_shard_files *files, const bool *taken, bool partial,
                                  const emlio_watch *watch, emlio_findings *findings,
                                  emlio_error *err);

/* Adds a refusal to `findings` for each of its unmet counts that these shards do not make up. */
void emlio_counts_check(const emlio_manifest *manifest, emlio_findings *findings);

/* The error for packed shards that may be only the first of more. */
emlio_status emlio_counts_fail_unfinished(const char *folder, const char *marker, emlio_error *err);

#endif
