/* A loader's cache: its options, its tiers, and the server for its peers. */
#ifndef EMLIO_LOADER_RANK_CACHE_H
#define EMLIO_LOADER_RANK_CACHE_H

#include "loader/pipeline.h"
#include "plan/cache_admission.h"

typedef struct emlio_rank_cache emlio_rank_cache;

typedef struct emlio_cache_options {
    uint64_t ram, disk; /* or EMLIO_SIZE_UNSET */
    int64_t epochs;
    const char *folder, *secret;
    emlio_strvec peers;
    bool tls;       /* even on loopback */
    bool plaintext; /* without `tls`: even beyond loopback, if the peer allows that too */
} emlio_cache_options;

/* `*cache` stays NULL if the options ask for no cache. It borrows `setup`, whose schema must be
 * there and whose plan may change until it is started. */
emlio_status emlio_rank_cache_new(const emlio_cache_options *options,
                                  const emlio_pipeline_setup *setup, emlio_rank_cache **cache,
                                  emlio_error *err);
/* Once the source has no requests. It serves on, briefly, while peers are still reading. */
void emlio_rank_cache_free(emlio_rank_cache *cache);

/* Starts it, unless it has started, with the peers of the options. */
emlio_status emlio_rank_cache_source(emlio_rank_cache *cache, emlio_source **source,
                                     emlio_error *err);

/* These three are as in emlio.h. */
void emlio_rank_cache_name(const emlio_rank_cache *cache, char name[EMLIO_CACHE_NAME_SIZE]);
emlio_status emlio_rank_cache_serve(emlio_rank_cache *cache, const char *listen, const char *secret,
                                    const char **address, emlio_error *err);
emlio_status emlio_rank_cache_set_peer(emlio_rank_cache *cache, uint32_t rank, const char *address,
                                       emlio_error *err);

/* Passes on the warnings of its threads. */
void emlio_rank_cache_log(emlio_rank_cache *cache, const emlio_watch *watch);

/* Leaves the counts as they are until it has started. */
void emlio_rank_cache_report(emlio_rank_cache *cache, uint64_t bytes_from[EMLIO_TIERS]);

#endif
