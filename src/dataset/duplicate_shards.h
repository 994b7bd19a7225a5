/* Finds shards that are copies of others, such as a.tfrecord.bak. Equal shards under ordinary names
 * are not copies. No I/O. */
#ifndef EMLIO_DATASET_DUPLICATE_SHARDS_H
#define EMLIO_DATASET_DUPLICATE_SHARDS_H

#include "dataset/findings.h"
#include "dataset/shard_file.h"

/* Clears `taken` for each copy that equals its original, and refuses those that do not. The shards
 * have one root. */
void emlio_duplicates_leave_out(const emlio_shard_files *files, bool *taken,
                                emlio_findings *findings);

#endif
