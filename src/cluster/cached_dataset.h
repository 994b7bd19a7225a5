/* A daemon's datasets as files: their listings, and with a cache its share of their extents
 * (docs/reference/shared-cache.md). Any thread. */
#ifndef EMLIO_CLUSTER_CACHED_DATASET_H
#define EMLIO_CLUSTER_CACHED_DATASET_H

#include "base/options.h"
#include "base/thread_pool.h"
#include "rpc/peer_table.h"

/* What all of a daemon's datasets have in common: the cache, and the other daemons. */
typedef struct emlio_commons emlio_commons;
/* One dataset. */
typedef struct emlio_share emlio_share;

/* Shorter than the clients' default, so that they learn what is wrong with a far store. */
#define EMLIO_DAEMON_STORE_TIMEOUT (45 * EMLIO_SECOND)
/* A miss keeps its thread for as long as the origin is down, and hits must not wait for that. */
#define EMLIO_MOST_FETCHERS 512

/* Texts may be NULL. With no size, folder or peers, nothing is cached. */
typedef struct emlio_cache_settings {
    uint64_t ram, disk;
    const char *folder, *peers, *eviction;
    int64_t sync_interval; /* 0 for never */
} emlio_cache_settings;

typedef struct emlio_commons_setup {
    emlio_cache_settings cache;
    const char *index_dir; /* or NULL */
    int listener;
    bool files;       /* clients may list and fetch them */
    emlio_crew *crew; /* borrowed */
    emlio_watch log;
    const emlio_export *exports; /* that will be added */
    size_t export_count;
    const emlio_front *front; /* borrowed: the sources are opened through it; or NULL */
} emlio_commons_setup;

emlio_status emlio_commons_new(const emlio_commons_setup *setup, emlio_commons **commons,
                               emlio_error *err);
/* The share is the commons' own. It calls the other daemons with `credentials`. */
emlio_status emlio_commons_add(emlio_commons *commons, const emlio_export *export,
                               emlio_credentials *credentials, emlio_share **share,
                               emlio_error *err);
/* Once all have been added. */
emlio_status emlio_commons_start(emlio_commons *commons, emlio_error *err);
/* These two accept NULL. Free it after stopping, once nothing uses its shares. */
void emlio_commons_stop(emlio_commons *commons);
void emlio_commons_free(emlio_commons *commons);

/* {"capacity", "used"} in bytes, or null without a cache. NULL if memory runs out. */
json_t *emlio_commons_room_json(const emlio_commons *commons);
/* The bytes that it has read from "cache", "peer" and "origin"; likewise. */
json_t *emlio_share_traffic_json(emlio_share *share);

/* Before the commons start: clients also get the files that are no part of the dataset. */
void emlio_share_offer_all_files(emlio_share *share);

bool emlio_share_caches(const emlio_share *share);

/* How the first listing of a share that caches went. EMLIO_END until it has ended. */
emlio_status emlio_share_readiness(emlio_share *share, emlio_error *err);

/* The present listing, made now if there is none. Yours to release, as is the roster. */
emlio_status emlio_share_inventory(emlio_share *share, const emlio_watch *watch,
                                   emlio_inventory **inventory, emlio_error *err);
emlio_roster *emlio_share_roster(emlio_share *share);
uint64_t emlio_share_digest(emlio_share *share);
/* Whether the listing is too old for a new job. Refreshing then makes another, and succeeds without
 * one if the origin is down. */
bool emlio_share_is_stale(emlio_share *share);
emlio_status emlio_share_refresh(emlio_share *share, const emlio_watch *watch, emlio_error *err);

/* Stores that are opened through it show the inventory, and read through the cluster. */
typedef struct emlio_share_front {
    emlio_front front;
    emlio_share *share;
    emlio_inventory *inventory; /* borrowed */
} emlio_share_front;

emlio_share_front emlio_share_front_of(emlio_share *share, emlio_inventory *inventory);

/* Says of a store from such a front that only samples will be read from now on, by readers who
 * check a file's ctime. Accepts NULL and other stores. */
void emlio_share_front_mark_indexed(const emlio_store *store);

/* A call on its way through a daemon. Set the first four members. */
typedef struct emlio_inquiry {
    emlio_share *share;
    bool admin;
    emlio_bytes call; /* a frame's body */
    /* Called once, on another thread. `answer` is then a whole frame, and yours. */
    void (*done)(struct emlio_inquiry *inquiry);

    emlio_bytes answer;
    atomic_bool canceled; /* set it to hasten the end */
    emlio_task task;
} emlio_inquiry;

void emlio_inquiry_submit(emlio_inquiry *inquiry);

#endif
