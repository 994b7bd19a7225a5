/* Finds the parts that sources lead to. */
#ifndef EMLIO_DATASET_DISCOVER_H
#define EMLIO_DATASET_DISCOVER_H

#include "dataset/indexer.h"
#include "dataset/source_pattern.h"

#define EMLIO_EXPECTED_FILES                                                                       \
    "expected TFRecord, tar, JSON Lines or token files, or images, audio or video; #format=files " \
    "takes files of any kind"

/* Appends the parts in their order. Findings and warnings go to the manifest. Only annotation files
 * are given to the indexer. */
emlio_status emlio_discover(emlio_pattern *locations, size_t location_count, emlio_indexer *indexer,
                            emlio_shard_files *parts, emlio_manifest *manifest, emlio_error *err);

#endif
