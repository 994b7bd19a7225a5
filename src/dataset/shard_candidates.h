/* Accounts for the files that may be shards. Each is taken, is metadata or a copy, or is a reason
 * to stop. `patterns` are those of the files' sources. */
#ifndef EMLIO_DATASET_SHARD_CANDIDATES_H
#define EMLIO_DATASET_SHARD_CANDIDATES_H

#include "dataset/manifest.h"
#include "dataset/shard_file.h"
#include "dataset/source_pattern.h"

/* Refuses files of several splits by their names, so that none need be indexed first. */
void emlio_candidates_check_splits(const emlio_shard_files *files, const emlio_pattern *patterns,
                                   emlio_findings *findings);

/* Gives the files that were skipped their turn, unless they are the metadata of shards. False
 * if there is none to index. */
bool emlio_candidates_widen(emlio_shard_files *files);

/* Leaves only the shards among the indexed files. With `salvage`, damaged ones are listed as
 * broken, and are no reason to refuse. */
emlio_status emlio_candidates_choose(emlio_shard_files *files, const emlio_pattern *patterns,
                                     bool salvage, const emlio_watch *watch,
                                     emlio_manifest *manifest, emlio_error *err);

#endif
