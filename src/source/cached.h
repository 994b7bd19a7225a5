/* The source that answers from a rank's own tiers, from the rank that owns a sample, or from the
 * origin. A second source on the same state answers the peers, for the samples that this rank owns.
 */
#ifndef EMLIO_SOURCE_CACHED_H
#define EMLIO_SOURCE_CACHED_H

#include "cache/sample_cache.h"
#include "source/rank_peers.h"

/* All that it points to is borrowed. */
typedef struct emlio_cached_source_setup {
    emlio_source *origin;
    emlio_sample_cache *cache;
    const emlio_plan *plan;
    const emlio_selection *selection; /* that of every request, but for the crops */
    unsigned threads;
    const emlio_rank_peers_setup *peers; /* NULL for a rank that has none */
} emlio_cached_source_setup;

emlio_status emlio_cached_source_new(const emlio_cached_source_setup *setup, emlio_source **source,
                                     emlio_error *err);

/* A peer's sample is fetched from the origin if it is to be cached, and is otherwise answered as
 * damaged. So a sample is read once, whoever wants it first. It is freed with the source. */
emlio_source *emlio_cached_source_for_peers(emlio_source *source);

/* NULL if it has none. */
emlio_rank_peers *emlio_cached_source_peers(emlio_source *source);

/* Disconnects from the peers. Only they may ask after this. */
void emlio_cached_source_leave(emlio_source *source);

/* Bytes by where they came from. Those from the origin include what was fetched for peers. */
void emlio_cached_source_report(emlio_source *source, uint64_t bytes_from[EMLIO_TIERS]);

#endif
