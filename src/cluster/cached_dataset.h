/* A daemon's datasets as files: their listings, and with a cache its share of their extents
 * (docs/reference/shared-cache.md). Any thread. */
#ifndef EMLIO_CLUSTER_CACHED_DATASET_H
#define EMLIO_CLUSTER_CACHED_DATASET_H

#include "base/options.h"
#include "base/thread_pool.h"
#include "rpc/peer_table.h"

/* What all of a daemon's datasets have in common: the cache, and the other daemons. */
typedef struct emlio_cache_node emlio_cache_node;
/* One dataset. */
typedef struct emlio_cached_dataset emlio_cached_dataset;

/* Shorter than the clients' default, so that they learn what is wrong with a far store. */
#define EMLIO_DAEMON_STORE_TIMEOUT (45 * EMLIO_SECOND)
/* A miss keeps its thread for as long as the origin is down, and hits must not wait for that. */
#define EMLIO_MAX_FETCH_THREADS 512

/* Texts may be NULL. With no size, folder or peers, nothing is cached. */
typedef struct emlio_cache_settings {
    uint64_t ram, disk;
    const char *folder, *peers, *eviction;
    int64_t sync_interval; /* 0 for never */
} emlio_cache_settings;

typedef struct emlio_cache_node_setup {
    emlio_cache_settings cache;
    const char *index_dir; /* or NULL */
    int listener;
    bool files;              /* clients may list and fetch them */
    emlio_thread_pool *crew; /* borrowed */
    emlio_watch log;
    const emlio_export *exports; /* that will be added */
    size_t export_count;
    const emlio_store_registry *front; /* borrowed: the sources are opened through it; or NULL */
} emlio_cache_node_setup;

emlio_status emlio_cache_node_new(const emlio_cache_node_setup *setup, emlio_cache_node **commons,
                                  emlio_error *err);
/* The share is the commons' own. It calls the other daemons with `credentials`. */
emlio_status emlio_cache_node_add(emlio_cache_node *commons, const emlio_export *export,
                                  emlio_credentials *credentials, emlio_cached_dataset **share,
                                  emlio_error *err);
/* Once all have been added. */
emlio_status emlio_cache_node_start(emlio_cache_node *commons, emlio_error *err);
/* These two accept NULL. Free it after stopping, once nothing uses its shares. */
void emlio_cache_node_stop(emlio_cache_node *commons);
void emlio_cache_node_free(emlio_cache_node *commons);

/* {"capacity", "used"} in bytes, or null without a cache. NULL if memory runs out. */
json_t *emlio_cache_node_usage_json(const emlio_cache_node *commons);
/* The bytes that it has read from "cache", "peer" and "origin"; likewise. */
json_t *emlio_cached_dataset_traffic_json(emlio_cached_dataset *share);

/* Before the commons start: clients also get the files that are no part of the dataset. */
void emlio_cached_dataset_offer_all_files(emlio_cached_dataset *share);

bool emlio_cached_dataset_caches(const emlio_cached_dataset *share);

/* How the first listing of a share that caches went. EMLIO_END until it has ended. */
emlio_status emlio_cached_dataset_readiness(emlio_cached_dataset *share, emlio_error *err);

/* The present listing, made now if there is none. Yours to release, as is the roster. */
emlio_status emlio_cached_dataset_listing(emlio_cached_dataset *share, const emlio_watch *watch,
                                          emlio_file_list **inventory, emlio_error *err);
emlio_peer_table *emlio_cached_dataset_peers(emlio_cached_dataset *share);
uint64_t emlio_cached_dataset_digest(emlio_cached_dataset *share);
/* Whether the listing is too old for a new job. Refreshing then makes another, and succeeds without
 * one if the origin is down. */
bool emlio_cached_dataset_is_stale(emlio_cached_dataset *share);
emlio_status emlio_cached_dataset_refresh(emlio_cached_dataset *share, const emlio_watch *watch,
                                          emlio_error *err);

/* Stores that are opened through it show the inventory, and read through the cluster. */
typedef struct emlio_cached_dataset_front {
    emlio_store_registry front;
    emlio_cached_dataset *share;
    emlio_file_list *inventory; /* borrowed */
} emlio_cached_dataset_front;

emlio_cached_dataset_front emlio_cached_dataset_front_of(emlio_cached_dataset *share,
                                                         emlio_file_list *inventory);

/* Says of a store from such a front that only samples will be read from now on, by readers who
 * check a file's ctime. Accepts NULL and other stores. */
void emlio_cached_dataset_front_mark_indexed(const emlio_store *store);

/* A call on its way through a daemon. Set the first four members. */
typedef struct emlio_incoming_call {
    emlio_cached_dataset *share;
    bool admin;
    emlio_bytes call; /* a frame's body */
    /* Called once, on another thread. `answer` is then a whole frame, and yours. */
    void (*done)(struct emlio_incoming_call *inquiry);

    emlio_bytes answer;
    atomic_bool canceled; /* set it to hasten the end */
    emlio_task task;
} emlio_incoming_call;

void emlio_incoming_call_submit(emlio_incoming_call *inquiry);

#endif
