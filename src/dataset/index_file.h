/* Keeps shards' indexes between runs. They are a cache: one that is missing, stale or damaged is
 * simply built again. */
#ifndef EMLIO_DATASET_INDEX_FILE_H
#define EMLIO_DATASET_INDEX_FILE_H

#include "dataset/part.h"

/* `chosen`, $EMLIO_INDEX_DIR or the user's cache folder, as a new string. NULL if there is none. */
char *emlio_index_folder(const char *chosen);

/* Fills the part's index, if one was stored for the file as it now is. */
bool emlio_index_load(const char *folder, emlio_part *part);

/* The file appears whole or not at all. */
emlio_status emlio_index_save(const char *folder, const emlio_part *part, emlio_error *err);

#endif
