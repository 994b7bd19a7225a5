/* Finds the shard files that sources lead to. */
#ifndef EMLIO_DATASET_DISCOVER_H
#define EMLIO_DATASET_DISCOVER_H

#include "dataset/indexer.h"
#include "dataset/source_pattern.h"

#define EMLIO_EXPECTED_FILES                                                                       \
    "expected TFRecord, tar, JSON Lines or token files, or images, audio or video; #format=files " \
    "takes files of any kind"

/* Appends the files in their order. Findings and warnings go to the manifest. Only annotation files
 * are given to the indexer. */
emlio_status emlio_discover(emlio_pattern *patterns, size_t pattern_count, emlio_indexer *indexer,
                            emlio_shard_files *files, emlio_manifest *manifest, emlio_error *err);

#endif
