/* Keeps shards' indexes between runs. They are a cache: one that is missing, stale or damaged is
 * simply built again. */
#ifndef EMLIO_DATASET_INDEX_FILE_H
#define EMLIO_DATASET_INDEX_FILE_H

#include <stdio.h>

#include "dataset/manifest.h"
#include "dataset/shard_file.h"

/* Fills `index`, if one was stored for the shard's file as it now is. With `any_ctime`, the file's
 * size and mtime are enough. */
bool emlio_index_load(const char *index_dir, const emlio_shard_file *shard, bool any_ctime,
                      emlio_index *index);

/* The file appears whole or not at all. */
emlio_status emlio_index_save(const char *index_dir, const emlio_shard_file *shard,
                              const emlio_index *index, emlio_error *err);

/* Whether no sample is larger. */
bool emlio_index_is_within(const emlio_index *index, uint64_t limit);

/* The same form within another file. It is read only if it was written with that stamp. */
bool emlio_index_read(FILE *file, uint64_t stamp, emlio_index *index);
bool emlio_index_write(FILE *file, uint64_t stamp, const emlio_index *index);

/* An archive has the indexes of a dataset's shards, so that of many machines only one reads the
 * shards to index them. An index is taken for a shard of the same name, size and version. */

/* Fails if exporting to `path` would replace anything but an earlier export. Exporting checks this
 * too, but only after the indexing. */
emlio_status emlio_index_archive_check_path(const char *path, emlio_error *err);

/* The file appears whole or not at all. Folders and token files have nothing to export. */
emlio_status emlio_index_archive_export(const emlio_shard_files *files, const char *path,
                                        emlio_error *err);

/* Gives indexes to the shards that match, and stores them. */
emlio_status emlio_index_archive_import(const char *path, const char *index_dir,
                                        const emlio_shard_files *shards, emlio_manifest *manifest,
                                        emlio_error *err);

#endif
