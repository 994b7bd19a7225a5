/* What the files behind cluster/cache_node.h share.
 *
 * Locks are taken in the order `listing_lock`, `policy_lock`, the block cache's own, `lock`. */
#ifndef EMLIO_CLUSTER_STATE_H
#define EMLIO_CLUSTER_STATE_H

#include <pthread.h>

#include "base/hashmap.h"
#include "base/watch.h"
#include "cache/caching_store.h"
#include "cache/policy_set.h"
#include "cluster/cache_node.h"
#include "net/socket.h"

/* Shorter than the clients' default, so that they learn what is wrong with a remote store. */
#define EMLIO_DAEMON_STORE_TIMEOUT (45 * EMLIO_SECOND)
/* After a listing has failed. */
#define EMLIO_LISTING_RETRY_PERIOD (10 * EMLIO_SECOND)

/* Calls run on three thread pools, each of which waits only for those after it on other daemons.
 * So daemons that are all busy calling each other cannot deadlock. */
typedef enum emlio_call_class {
    EMLIO_CALL_CLIENT,
    EMLIO_CALL_OWNER,
    EMLIO_CALL_QUICK,
    EMLIO_CALL_CLASSES
} emlio_call_class;

/* The preloader's present or latest pass, in bytes. The names are those of STATUS. */
typedef struct emlio_preload_progress {
    int64_t settled; /* the date of the latest rule that a whole pass has carried out */
    json_int_t total, done, changed;
    json_int_t unplaced, unkept; /* what found no room; the part that is pinned or replicated */
    emlio_error trouble;         /* all zeros if there is none */
} emlio_preload_progress;

typedef struct emlio_upstream emlio_upstream;

struct emlio_cached_dataset {
    emlio_cache_node *node;
    char *name, *policy_file;
    emlio_credentials *credentials; /* borrowed */
    emlio_strvec sources;
    emlio_upstream *upstream; /* NULL unless the source is another daemon */
    emlio_read_through cache;
    atomic_uint_fast64_t from_peers, from_origin;
    atomic_uint_fast64_t reserved; /* the cost of all that this daemon is to pin */
    pthread_t threads[2];          /* for maintenance, and the preloader */
    size_t thread_count;

    pthread_mutex_t listing_lock; /* held while a listing is taken */
    pthread_mutex_t policy_lock;  /* held to change `rules` or `loaded`, and enough to read them */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t generation; /* grows with each change of listing, members or rules */
    emlio_file_list *listing;
    emlio_hashmap files;   /* the listing's, by the space of their keys */
    int64_t listed_at;     /* when the listing began, by emlio_now */
    int64_t found_down_at; /* when a refresh last found the origin down, likewise; or 0 */
    int64_t sync_date;     /* of the start, command or interval that it answers, at any daemon */
    emlio_error unlisted;  /* why there is no listing yet, unless its status is EMLIO_OK */
    emlio_peer_table *peers;
    emlio_policy_set rules;
    int64_t loaded; /* `load` rules up to this date have been carried out */
    emlio_preload_progress work;
};

struct emlio_cache_node {
    emlio_cache_node_setup setup;
    emlio_block_cache *cache; /* NULL if nothing is cached */
    emlio_thread_pool *pools[EMLIO_CALL_CLASSES];
    char *folder, *block_folder;      /* either may be NULL */
    char address[EMLIO_ADDRESS_TEXT]; /* empty if the folder is this daemon's alone */
    int folder_lock;
    atomic_bool stopping;
    size_t count;
    emlio_cached_dataset datasets[];
};

/* Logs a line that begins with the dataset's name. */
#define EMLIO_DATASET_LOG(dataset, kind, format, ...)                                              \
    emlio_watch_log(&(dataset)->node->setup.log, kind, "%s: " format, (dataset)->name, __VA_ARGS__)

/* listing.c */

/* Lists the files again, unless a listing has begun since this call did. `date` 0 means now. */
emlio_status emlio_listing_sync(emlio_cached_dataset *dataset, int64_t date,
                                const emlio_watch *watch, emlio_error *err);

/* The present listing, made now if there is none, or if it is too old for a `new_job`. Yours to
 * release. */
emlio_status emlio_listing_get(emlio_cached_dataset *dataset, bool new_job,
                               const emlio_watch *watch, emlio_file_list **listing,
                               emlio_error *err);

/* cache_node.c */

/* Call it, without `lock`, after a change. */
void emlio_cached_dataset_notify(emlio_cached_dataset *dataset);

/* Sleeps until the generation is another, or the deadline. False if the daemon is stopping. */
bool emlio_cached_dataset_wait(emlio_cached_dataset *dataset, uint64_t generation,
                               int64_t deadline);

/* membership.c: gives the dataset the members that --peers stands for now. */
emlio_status emlio_membership_refresh(emlio_cached_dataset *dataset, emlio_error *err);

/* policies.c */

emlio_status emlio_policies_load(emlio_cached_dataset *dataset, emlio_error *err);
emlio_retention_fn emlio_policies_retention;
/* Adds an array of rules. With `must_store`, nothing changes unless they can be stored. */
emlio_status emlio_policies_adopt(emlio_cached_dataset *dataset, const json_t *rules,
                                  bool must_store, emlio_error *err);
/* The rules up to `date` have been carried out, unless the generation has passed meanwhile. */
void emlio_policies_note_settled(emlio_cached_dataset *dataset, uint64_t generation, int64_t date);

/* block_fetch.c: two block readers, for any block and for a miss of this daemon's own. */

emlio_status emlio_block_fetch(void *dataset, emlio_block_range *ranges, size_t count,
                               const emlio_watch *watch, emlio_error *err);
emlio_status emlio_block_fetch_miss(void *dataset, emlio_block_range *ranges, size_t count,
                                    const emlio_watch *watch, emlio_error *err);
/* As emlio_read_through_read, for whole blocks without `into`. */
emlio_status emlio_block_fetch_preload(emlio_cached_dataset *dataset, emlio_block_range *blocks,
                                       size_t count, int64_t evict_before, const emlio_watch *watch,
                                       emlio_error *err);

/* upstream.c */

emlio_status emlio_upstream_new(emlio_cached_dataset *dataset, emlio_error *err);
void emlio_upstream_free(emlio_upstream *upstream);
/* In place of emlio_file_list_scan and emlio_catalog_open. `err` is not NULL. EMLIO_EDATA if the
 * listing does not make up the dataset that the upstream serves. */
emlio_status emlio_upstream_list(emlio_cached_dataset *dataset, const emlio_watch *watch,
                                 emlio_file_list **listing, emlio_error *err);
emlio_status emlio_upstream_open_catalog(emlio_cached_dataset *dataset,
                                         const emlio_file_list *listing, emlio_catalog_setup setup,
                                         const emlio_catalog *previous, const emlio_watch *watch,
                                         emlio_catalog **catalog, emlio_error *err);
/* The answers to SOURCES and TRACE, for any dataset. */
emlio_status emlio_upstream_describe(emlio_cached_dataset *dataset, const emlio_file_list *listing,
                                     emlio_bytes *out, emlio_error *err);
emlio_status emlio_upstream_trace(emlio_cached_dataset *dataset, emlio_span ids,
                                  const emlio_watch *watch, emlio_error *err);

/* maintenance.c and preloader.c: the two threads of a dataset that is cached. */

void *emlio_maintenance_run(void *dataset);
void *emlio_preloader_run(void *dataset);

/* What this daemon would have to pin under these rules, as the block cache counts it. */
uint64_t emlio_preloader_pinned_cost(const emlio_file_list *listing, const emlio_peer_table *peers,
                                     const emlio_policy_set *rules);

#endif
