/* Reads a part's bytes, and works out their entries as in dataset/checksums.h. */
#ifndef EMLIO_DATASET_CHECKSUM_SCAN_H
#define EMLIO_DATASET_CHECKSUM_SCAN_H

#include "dataset/shard_file.h"

/* How many samples it has, or of a token file, blocks. */
uint64_t emlio_checksum_units(const emlio_shard_file *part);

/* Fills those of `entries` that are 0, which begin with the first of unit `first`. Those of files
 * that are not as they were listed stay so. */
emlio_status emlio_checksum_scan(const emlio_shard_file *part, uint64_t first, uint64_t end,
                                 uint32_t *entries, const emlio_watch *watch, emlio_error *err);

#endif
