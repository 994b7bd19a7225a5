/* Keeps shards' indexes between runs. They are a cache: one that is missing, stale or damaged is
 * simply built again. */
#ifndef EMLIO_DATASET_INDEX_FILE_H
#define EMLIO_DATASET_INDEX_FILE_H

#include <stdio.h>

#include "dataset/shard_file.h"

/* Fills `index`, if one was stored for the shard's file as it now is. With `any_ctime`, the file's
 * size and mtime are enough. */
bool emlio_index_load(const char *index_dir, const emlio_shard_file *shard, bool any_ctime,
                      emlio_index *index);

/* The file appears whole or not at all. */
emlio_status emlio_index_save(const char *index_dir, const emlio_shard_file *shard,
                              const emlio_index *index, emlio_error *err);

/* The same form within another file. It is read only if it was written with that stamp. */
bool emlio_index_read(FILE *file, uint64_t stamp, emlio_index *index);
bool emlio_index_write(FILE *file, uint64_t stamp, const emlio_index *index);

#endif
