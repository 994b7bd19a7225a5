/* A daemon's datasets as files: their listings, and with a cache this daemon's share of their
 * blocks (docs/reference/shared-cache.md). Any thread. */
#ifndef EMLIO_CLUSTER_CACHE_NODE_H
#define EMLIO_CLUSTER_CACHE_NODE_H

#include "base/options.h"
#include "base/thread_pool.h"
#include "dataset/catalog.h"
#include "rpc/peer_table.h"

/* What all of a daemon's datasets have in common: the cache, and the other daemons. */
typedef struct emlio_cache_node emlio_cache_node;
typedef struct emlio_cached_dataset emlio_cached_dataset;

/* A miss keeps its thread for as long as the origin is down, and hits must not wait for that. */
#define EMLIO_MAX_FETCH_THREADS 512

/* Texts may be NULL. With no size, folder or peers, nothing is cached. */
typedef struct emlio_cache_settings {
    uint64_t ram, disk;
    const char *folder, *peers, *eviction;
    int64_t sync_interval; /* 0 for never */
} emlio_cache_settings;

/* Whether --peers is one DNS name for all the members, and not a list of them. */
static inline bool emlio_peers_is_dns_name(const char *peers)
{
    return !strchr(peers, ',');
}

/* How a daemon connects to the daemons that are its sources. Texts may be NULL. */
typedef struct emlio_upstream_options {
    const char *token_file, *ca_file;
    bool plaintext;
} emlio_upstream_options;

/* All is borrowed: the exports until they have been added, and the rest for good. */
typedef struct emlio_cache_node_setup {
    emlio_cache_settings cache;
    emlio_upstream_options upstream;
    const char *index_dir; /* or NULL */
    int listener;
    bool files;     /* clients may list and fetch them */
    bool all_files; /* even those that are no part of a dataset */
    emlio_thread_pool *readers;
    emlio_store_scheme local_files; /* how paths are opened */
    emlio_watch log;
    const emlio_export *exports;
    size_t export_count;
} emlio_cache_node_setup;

emlio_status emlio_cache_node_new(const emlio_cache_node_setup *setup, emlio_cache_node **node,
                                  emlio_error *err);
/* The dataset belongs to the node, and borrows `credentials` to call the other members. */
emlio_status emlio_cache_node_add(emlio_cache_node *node, const emlio_export *export,
                                  emlio_credentials *credentials, emlio_cached_dataset **dataset,
                                  emlio_error *err);
/* What the dataset shows the daemon that is its source, if one is; NULL for no token. Call it
 * before starting, and at any time after. False if memory runs out. */
bool emlio_upstream_set_token(emlio_cached_dataset *dataset, const char *token);
/* Once all have been added. */
emlio_status emlio_cache_node_start(emlio_cache_node *node, emlio_error *err);
/* These two accept NULL. Free it after stopping, once nothing uses its datasets. */
void emlio_cache_node_stop(emlio_cache_node *node);
void emlio_cache_node_free(emlio_cache_node *node);

/* {"capacity", "used"} in bytes, or null without a cache. NULL if memory runs out. */
json_t *emlio_cache_node_usage_json(const emlio_cache_node *node);
/* The bytes that it has read from "cache", "peer" and "origin"; likewise. */
json_t *emlio_cached_dataset_traffic_json(emlio_cached_dataset *dataset);

bool emlio_cached_dataset_caches(const emlio_cached_dataset *dataset);

/* How the first listing of a dataset that is cached went. EMLIO_END until it has ended. */
emlio_status emlio_listing_readiness(emlio_cached_dataset *dataset, emlio_error *err);

/* Yours to release. */
emlio_peer_table *emlio_cached_dataset_peers(emlio_cached_dataset *dataset);

/* Finds and indexes the dataset's shards, which are read through the cache if there is one.
 * `*digest` stands for the listing that `previous` was made of, and then for the new one's. */
emlio_status emlio_listing_open_catalog(emlio_cached_dataset *dataset,
                                        const emlio_catalog *previous, uint64_t *digest,
                                        const emlio_watch *watch, emlio_catalog **catalog,
                                        emlio_error *err);

/* Whether it is cached, and a new job would get another listing than that of `digest`. */
bool emlio_listing_is_outdated(emlio_cached_dataset *dataset, uint64_t digest);

/* A call on its way through a daemon. Set the first four members. */
typedef struct emlio_incoming_call {
    emlio_cached_dataset *dataset;
    bool admin;
    emlio_bytes call; /* a frame's body */
    /* Called once, on another thread. `answer` is then a whole frame, and yours. */
    void (*done)(struct emlio_incoming_call *call);

    emlio_bytes answer;
    atomic_bool canceled; /* set it to hasten the end */
    emlio_task task;
} emlio_incoming_call;

void emlio_incoming_call_submit(emlio_incoming_call *call);

#endif
