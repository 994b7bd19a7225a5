/* Keeps shards' indexes between runs. They are a cache: one that is missing, stale or damaged is
 * simply built again. */
#ifndef EMLIO_DATASET_INDEX_FILE_H
#define EMLIO_DATASET_INDEX_FILE_H

#include "dataset/part.h"

/* Fills the part's index, if one was stored for the file as it now is. */
bool emlio_index_load(const char *folder, emlio_part *part);

/* The file appears whole or not at all. */
emlio_status emlio_index_save(const char *folder, const emlio_part *part, emlio_error *err);

#endif
