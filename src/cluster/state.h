/* What the files of this folder share.
 *
 * Locks are taken in the order `listing`, `ruling`, the hoard's own, `lock`. */
#ifndef EMLIO_CLUSTER_STATE_H
#define EMLIO_CLUSTER_STATE_H

#include <pthread.h>

#include "base/hashmap.h"
#include "cache/block_cache.h"
#include "cache/policy_set.h"
#include "cluster/cached_dataset.h"

/* Calls run on three crews, each of which waits only for those after it on other daemons. So
 * daemons that are all busy calling each other cannot deadlock. */
typedef enum emlio_call_class {
    EMLIO_CALL_CLIENT,
    EMLIO_CALL_OWNER,
    EMLIO_CALL_QUICK,
    EMLIO_CALL_CLASSES
} emlio_call_class;

struct emlio_cache_node {
    emlio_block_cache *hoard; /* NULL if nothing is cached */
    emlio_thread_pool *crews[EMLIO_CALL_CLASSES];
    char *peers, *extent_folder, *policy_folder; /* each may be NULL */
    char address[EMLIO_ADDRESS_TEXT];
    int listener, folder_lock;
    bool files;
    const emlio_store_registry *front; /* or NULL */
    int64_t sync_interval;
    emlio_watch log;
    emlio_link shares;
    atomic_bool stopping;
};

/* The porter's present or latest pass, in bytes. */
typedef struct emlio_preload_progress {
    int64_t settled; /* the date of the latest rule that a whole pass has carried out */
    uint64_t total, done, unplaced, changed;
    uint64_t unkept;     /* the part of `unplaced` that is pinned or replicated */
    emlio_error trouble; /* its status is EMLIO_OK if there is none */
} emlio_preload_progress;

struct emlio_cached_dataset {
    emlio_cache_node *commons;
    emlio_link link;
    char *name, *policy_file;
    emlio_credentials *credentials;
    emlio_strvec sources;
    bool all_files;
    uint64_t family;
    emlio_cache_partition *ward; /* NULL if nothing is cached */
    atomic_uint_fast64_t from_cache, from_peers, from_origin;
    pthread_t steward, porter;
    bool has_steward, has_porter;

    pthread_mutex_t listing; /* held while a listing is taken */
    pthread_mutex_t ruling;  /* held to change `rules` or `loaded`, and enough to read them */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t generation; /* grows with each change of listing, members or rules */
    emlio_file_list *inventory;
    emlio_hashmap files;   /* the inventory's, by the space of their keys */
    int64_t listed_at;     /* when the listing began, by emlio_now */
    int64_t found_down_at; /* when a refresh last found the origin down, likewise; or 0 */
    int64_t sync_date;     /* of the start, order or interval that it answers, at any daemon */
    emlio_error unlisted;  /* why there is no listing yet, unless its status is EMLIO_OK */
    emlio_peer_table *roster;
    emlio_policy_set rules;
    int64_t loaded; /* `load` rules up to this date have been carried out */
    emlio_preload_progress work;
};

/* share.c */

emlio_status emlio_cached_dataset_new(emlio_cache_node *commons, const emlio_export *export,
                                      emlio_credentials *credentials, emlio_cached_dataset **share,
                                      emlio_error *err);
void emlio_cached_dataset_free(emlio_cached_dataset *share);

emlio_cache_key emlio_cached_dataset_key(const emlio_cached_dataset *share,
                                         const emlio_listed_file *file, uint64_t extent);

/* Lists the files again, unless a listing has begun since this call did. `date` 0 means now. */
emlio_status emlio_cached_dataset_sync(emlio_cached_dataset *share, int64_t date,
                                       const emlio_watch *watch, emlio_error *err);

/* Finds the members again. */
emlio_status emlio_cached_dataset_refresh_members(emlio_cached_dataset *share, emlio_error *err);

/* Call it, without `lock`, after a change. */
void emlio_cached_dataset_notify(emlio_cached_dataset *share);

/* For work that ends when the daemon stops. Warnings go to its log. */
emlio_watch emlio_cached_dataset_watch(emlio_cached_dataset *share);

/* Sleeps until the generation is another, or the deadline. False if the daemon is stopping. */
bool emlio_cached_dataset_wait(emlio_cached_dataset *share, uint64_t generation, int64_t deadline);

/* policies.c */

emlio_status emlio_policies_load(emlio_cached_dataset *share, emlio_error *err);
/* Adds an array of rules. With `must_last`, nothing changes unless they can be stored. */
emlio_status emlio_policies_adopt(emlio_cached_dataset *share, const json_t *rules, bool must_last,
                                  emlio_error *err);
/* The rules up to `date` have been carried out, unless the generation has passed meanwhile. */
void emlio_policies_note_settled(emlio_cached_dataset *share, uint64_t generation, int64_t date);
/* `rules` is yours to free whatever happens. */
emlio_status emlio_policies_copy(emlio_cached_dataset *share, emlio_policy_set *rules,
                                 int64_t *loaded, emlio_error *err);

/* fetch.c */

/* At most EMLIO_MAX_BLOCK_RANGES. Only EMLIO_OP_FETCH_HELD leaves any of them wanted. */
emlio_status emlio_cached_dataset_fetch(emlio_cached_dataset *share, emlio_op op,
                                        emlio_block_range *slices, size_t count,
                                        const emlio_watch *watch, emlio_error *err);

/* Brings whole extents into the cache, evicting what has not been used since `since`. Those that
 * find no room stay wanted. The slices need no memory. */
emlio_status emlio_cached_dataset_load(emlio_cached_dataset *share, emlio_block_range *extents,
                                       size_t count, int64_t since, const emlio_watch *watch,
                                       emlio_error *err);

/* porter.c and steward.c: a share's two threads */

void *emlio_preloader_run(void *share);
void *emlio_maintenance_run(void *share);

/* What this daemon would have to keep under these rules, as the hoard counts it. */
uint64_t emlio_preloader_pinned_cost(const emlio_file_list *inventory,
                                     const emlio_peer_table *roster, const emlio_policy_set *rules);

/* orders.c */

emlio_status emlio_admin_run(emlio_cached_dataset *share, const json_t *order,
                             const emlio_watch *watch, json_t **result, emlio_error *err);

#endif
