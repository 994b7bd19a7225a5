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
typedef enum emlio_duty {
    EMLIO_DUTY_CLIENTS,
    EMLIO_DUTY_OWNER,
    EMLIO_DUTY_QUICK,
    EMLIO_DUTIES
} emlio_duty;

struct emlio_commons {
    emlio_hoard *hoard; /* NULL if nothing is cached */
    emlio_crew *crews[EMLIO_DUTIES];
    char *peers, *extent_folder, *policy_folder; /* each may be NULL */
    char address[EMLIO_ADDRESS_TEXT];
    int listener, folder_lock;
    bool files;
    const emlio_front *front; /* or NULL */
    int64_t sync_interval;
    emlio_watch log;
    emlio_link shares;
    atomic_bool stopping;
};

/* The porter's present or latest pass, in bytes. */
typedef struct emlio_porterage {
    int64_t settled; /* the date of the latest rule that a whole pass has carried out */
    uint64_t total, done, unplaced, changed;
    uint64_t unkept;     /* the part of `unplaced` that is pinned or replicated */
    emlio_error trouble; /* its status is EMLIO_OK if there is none */
} emlio_porterage;

struct emlio_share {
    emlio_commons *commons;
    emlio_link link;
    char *name, *policy_file;
    emlio_credentials *credentials;
    emlio_strings sources;
    bool all_files;
    uint64_t family;
    emlio_ward *ward; /* NULL if nothing is cached */
    atomic_uint_fast64_t from_cache, from_peers, from_origin;
    pthread_t steward, porter;
    bool has_steward, has_porter;

    pthread_mutex_t listing; /* held while a listing is taken */
    pthread_mutex_t ruling;  /* held to change `rules` or `loaded`, and enough to read them */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t generation; /* grows with each change of listing, members or rules */
    emlio_inventory *inventory;
    emlio_table files;     /* the inventory's, by the space of their keys */
    int64_t listed_at;     /* when the listing began, by emlio_now */
    int64_t found_down_at; /* when a refresh last found the origin down, likewise; or 0 */
    int64_t sync_date;     /* of the start, order or interval that it answers, at any daemon */
    emlio_error unlisted;  /* why there is no listing yet, unless its status is EMLIO_OK */
    emlio_roster *roster;
    emlio_rules rules;
    int64_t loaded; /* `load` rules up to this date have been carried out */
    emlio_porterage work;
};

/* share.c */

emlio_status emlio_share_new(emlio_commons *commons, const emlio_export *export,
                             emlio_credentials *credentials, emlio_share **share, emlio_error *err);
void emlio_share_free(emlio_share *share);

emlio_key emlio_share_key(const emlio_share *share, const emlio_file *file, uint64_t extent);

/* Lists the files again, unless a listing has begun since this call did. `date` 0 means now. */
emlio_status emlio_share_sync(emlio_share *share, int64_t date, const emlio_watch *watch,
                              emlio_error *err);

/* Finds the members again. */
emlio_status emlio_share_muster(emlio_share *share, emlio_error *err);

/* Call it, without `lock`, after a change. */
void emlio_share_reconsider(emlio_share *share);

/* For work that ends when the daemon stops. Warnings go to its log. */
emlio_watch emlio_share_watch(emlio_share *share);

/* Sleeps until the generation is another, or the deadline. False if the daemon is stopping. */
bool emlio_share_pause(emlio_share *share, uint64_t generation, int64_t deadline);

/* policies.c */

emlio_status emlio_policies_load(emlio_share *share, emlio_error *err);
/* Adds an array of rules. With `must_last`, nothing changes unless they can be stored. */
emlio_status emlio_policies_adopt(emlio_share *share, const json_t *rules, bool must_last,
                                  emlio_error *err);
/* The rules up to `date` have been carried out, unless the generation has passed meanwhile. */
void emlio_policies_note_settled(emlio_share *share, uint64_t generation, int64_t date);
/* `rules` is yours to free whatever happens. */
emlio_status emlio_policies_copy(emlio_share *share, emlio_rules *rules, int64_t *loaded,
                                 emlio_error *err);

/* fetch.c */

/* At most EMLIO_MOST_SLICES. Only EMLIO_OP_FETCH_HELD leaves any of them wanted. */
emlio_status emlio_share_fetch(emlio_share *share, emlio_op op, emlio_slice *slices, size_t count,
                               const emlio_watch *watch, emlio_error *err);

/* Brings whole extents into the cache, evicting what has not been used since `since`. Those that
 * find no room stay wanted. The slices need no memory. */
emlio_status emlio_share_load(emlio_share *share, emlio_slice *extents, size_t count, int64_t since,
                              const emlio_watch *watch, emlio_error *err);

/* porter.c and steward.c: a share's two threads */

void *emlio_porter_run(void *share);
void *emlio_steward_run(void *share);

/* What this daemon would have to keep under these rules, as the hoard counts it. */
uint64_t emlio_porter_cost(const emlio_inventory *inventory, const emlio_roster *roster,
                           const emlio_rules *rules);

/* orders.c */

emlio_status emlio_share_obey(emlio_share *share, const json_t *order, const emlio_watch *watch,
                              json_t **result, emlio_error *err);

#endif
