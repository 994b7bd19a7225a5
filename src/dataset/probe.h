/* Reads a file to find what it is, and to index it. */
#ifndef EMLIO_DATASET_PROBE_H
#define EMLIO_DATASET_PROBE_H

#include "dataset/folder_tree.h"
#include "dataset/shard_file.h"

/* Whether a file begins as a plain TFRecord or tar shard does. `what` may be NULL. */
emlio_status emlio_probe_is_shard(const emlio_store *store, const char *root,
                                  const emlio_tree_entry *file, bool *is_shard, emlio_content *what,
                                  emlio_error *err);

/* Whether the part may be taken as a shard of this format. If not, notes why in the part. */
bool emlio_probe_admits(emlio_shard_file *part, const emlio_container *container);

/* Builds the part's index. For a file that is no shard it sets `what`. `folder` is the cache
 * folder, or NULL. */
emlio_status emlio_probe_and_index(emlio_shard_file *part, const char *folder, emlio_parallel *run,
                                   emlio_error *err);

#endif
