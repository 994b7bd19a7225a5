/* Probes files for what they are, and gives shards their indexes: stored ones while they are
 * current, and otherwise new ones. Shards get their stored checksums too. */
#ifndef EMLIO_DATASET_INDEXER_H
#define EMLIO_DATASET_INDEXER_H

#include "dataset/manifest.h"
#include "dataset/shard_reader.h"
#include "store/registry.h"

/* Fill in the first five members and leave the rest zero. */
typedef struct emlio_indexer {
    const char *folder; /* the index folder, or NULL */
    int64_t timeout;    /* of remote stores */
    const emlio_watch *watch;
    bool salvage;                      /* a damaged file gets a `fault`, and the work goes on */
    const emlio_store_registry *front; /* or NULL */

    const emlio_shard_files *files;
    atomic_uint_fast64_t built;
    atomic_bool unsaved;
    emlio_error why_unsaved; /* written by whoever sets `unsaved` */
} emlio_indexer;

/* Works on the files that have not been probed, and on those that were skipped but now may
 * have any format. */
emlio_status emlio_indexer_run(emlio_indexer *indexer, const emlio_shard_files *files,
                               emlio_error *err);

/* Whether a file begins as a shard does that cannot be metadata, such as a TFRecord or tar. */
emlio_status emlio_probe_is_shard(const emlio_store *store, const char *root, const char *name,
                                  const emlio_stat *stat, bool *is_shard, emlio_error *err);

#endif
