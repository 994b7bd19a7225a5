/* Keeps one served dataset up to date, on a thread of its own. A new client makes it rescan the
 * files; if they changed, the client gets a new snapshot, while others keep the one that they
 * opened. Any thread. */
#ifndef EMLIO_SERVER_DATASET_WATCHER_H
#define EMLIO_SERVER_DATASET_WATCHER_H

#include "cluster/cache_node.h"
#include "source/source.h"
#include "wire/control.h"

typedef struct emlio_watcher emlio_watcher;
typedef struct emlio_snapshot emlio_snapshot;

/* What a server's watchers share. It must outlive them. */
typedef struct emlio_watcher_setup {
    bool crops, checksums;
    uint64_t crops_limit;
    emlio_thread_pool *readers;
    emlio_buffer_pool *pool;
    emlio_watch log;
    /* Called when a rescan has ended or advanced. */
    void (*on_progress)(struct emlio_watcher_setup *setup);
} emlio_watcher_setup;

typedef struct emlio_rescan {
    enum {
        EMLIO_RESCAN_RUNNING,
        EMLIO_RESCAN_DONE,
        EMLIO_RESCAN_FAILED
    } state;
    uint64_t heartbeats, done, total; /* RUNNING */
    emlio_snapshot *snapshot;         /* DONE; yours to release */
} emlio_rescan;

/* Begins rescan number 1. With a cache, that waits for the first client:
 * daemons that start together would otherwise each index from the origin. The arguments are
 * borrowed. */
emlio_status emlio_watcher_new(const char *name, emlio_cached_dataset *dataset,
                               emlio_watcher_setup *setup, emlio_watcher **watcher,
                               emlio_error *err);
/* Has one snapshot for good, whose source it borrows, and no thread. NULL if memory runs out. */
emlio_watcher *emlio_watcher_lend(emlio_source *source);
/* Ends its thread. It accepts NULL, as does the next. */
void emlio_watcher_stop(emlio_watcher *watcher);
/* After stopping, and once every snapshot has been released. */
void emlio_watcher_free(emlio_watcher *watcher);

/* Asks for a rescan that is fresh enough for a client that arrives now, and returns its number. */
uint64_t emlio_watcher_request(emlio_watcher *watcher);
/* Fills `err` if the rescan failed. */
emlio_rescan emlio_watcher_poll(emlio_watcher *watcher, uint64_t number, emlio_error *err);

/* How the latest rescan went, or with a cache the first listing. The snapshot may be NULL. */
emlio_rescan emlio_watcher_readiness(emlio_watcher *watcher, emlio_error *err);

/* The snapshot that the client already holds, if it is still in use; or NULL. */
emlio_snapshot *emlio_watcher_find(emlio_watcher *watcher, const emlio_open *open);

emlio_source *emlio_snapshot_source(const emlio_snapshot *snapshot);
/* After a read has failed. If a decompressed copy is lost, a rescan makes it again. */
void emlio_snapshot_repair(emlio_snapshot *snapshot);
void emlio_snapshot_release(emlio_snapshot *snapshot);

#endif
