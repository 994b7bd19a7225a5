/* One file with the indexes of a dataset's shards, so that of many machines only one reads the
 * shards to index them. An index is taken for a shard of the same name, size and version. */
#ifndef EMLIO_DATASET_INDEX_ARCHIVE_H
#define EMLIO_DATASET_INDEX_ARCHIVE_H

#include "dataset/catalog.h"

/* Fails if exporting to `path` would replace anything but an earlier export. Exporting checks this
 * too, but only after the indexing. */
emlio_status emlio_index_archive_check_path(const char *path, emlio_error *err);

/* The file appears whole or not at all. Folders and token files have nothing to export. */
emlio_status emlio_index_archive_export(const emlio_catalog *catalog, const char *path,
                                        emlio_error *err);

/* Gives indexes to the parts that match, and stores them. */
emlio_status emlio_index_archive_import(const char *path, const emlio_indexer *indexer,
                                        const emlio_shard_files *parts, emlio_manifest *manifest,
                                        emlio_error *err);

#endif
