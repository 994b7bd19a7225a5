/* The source that reads a catalog's files in this process. */
#ifndef EMLIO_SOURCE_LOCAL_H
#define EMLIO_SOURCE_LOCAL_H

#include "dataset/catalog.h"
#include "source/seek_index_builder.h"

/* Takes the catalog, on failure too. It borrows the crew and the pool, so that a daemon's datasets
 * can share them; given NULL for both, it makes its own. */
emlio_status emlio_local_source_new(emlio_catalog *catalog, emlio_thread_pool *crew,
                                    emlio_buffer_pool *pool, emlio_source **source,
                                    emlio_error *err);

/* Before the first request: lets the source splice images that have entry points, and build up to
 * `build_limit` bytes of those in the background. */
void emlio_local_source_crop(emlio_source *source, uint64_t build_limit, emlio_watch log);

/* Builds those that its shards lack, in the background. Once at most. */
void emlio_local_source_build_checksums(emlio_source *source, emlio_watch log);

/* Waits for threads of the lowest priority, so that freeing the source later does not have to. */
void emlio_local_source_stop_building(emlio_source *source);

#endif
