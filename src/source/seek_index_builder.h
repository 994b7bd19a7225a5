/* Builds the seek indexes of a catalog's images: at once, or in a daemon's background. */
#ifndef EMLIO_SOURCE_SEEK_INDEX_BUILDER_H
#define EMLIO_SOURCE_SEEK_INDEX_BUILDER_H

#include "base/background.h"
#include "dataset/catalog.h"
#include "source/source.h"

typedef struct emlio_seek_index_totals {
    uint64_t images; /* that were given seek indexes now */
    uint64_t bytes;  /* of all the dataset's files of them */
} emlio_seek_index_totals;

/* Uses every CPU. Files that are current are kept. */
emlio_status emlio_seek_index_build(const emlio_catalog *catalog, const emlio_watch *watch,
                                    emlio_seek_index_totals *totals, emlio_error *err);

/* Starts one thread of the lowest priority. It leaves remote stores alone, and stops once the index
 * folder has `limit` bytes of seek indexes or its disk is nearly full. It borrows the catalog, and
 * the log's context. NULL if there is nothing to do or no thread to do it. */
emlio_background_task *emlio_seek_index_builder_start(const emlio_catalog *catalog, uint64_t limit,
                                                      emlio_watch log);

#endif
