/* Answers one request from a catalog's files, on the calling thread. */
#ifndef EMLIO_SOURCE_GATHER_H
#define EMLIO_SOURCE_GATHER_H

#include "source/shelf.h"
#include "source/source.h"

/* Damage is an answer, not a failure. `progress` grows as reads finish. */
emlio_status emlio_gather(const emlio_catalog *catalog, emlio_shelf *shelf, emlio_pool *pool,
                          emlio_request *request, atomic_uint_fast64_t *progress, emlio_error *err);

#endif
