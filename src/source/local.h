/* The source that reads a catalog's files in this process. */
#ifndef EMLIO_SOURCE_LOCAL_H
#define EMLIO_SOURCE_LOCAL_H

#include "dataset/catalog.h"
#include "source/source.h"

/* Takes the catalog, on failure too. It borrows the threads and the pool, so that a daemon's
 * datasets can share them; given NULL for both, it makes its own. */
emlio_status emlio_local_source_new(emlio_catalog *catalog, emlio_thread_pool *threads,
                                    emlio_buffer_pool *pool, emlio_source **source,
                                    emlio_error *err);

#endif
