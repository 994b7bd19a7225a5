/* Keeps one served dataset up to date, on a thread of its own. A new client makes it look at the
 * files again; if they changed, the client gets a new edition, while others keep the one that they
 * opened. Any thread. */
#ifndef EMLIO_SERVER_DATASET_WATCHER_H
#define EMLIO_SERVER_DATASET_WATCHER_H

#include "cluster/cached_dataset.h"
#include "source/source.h"
#include "wire/control.h"

typedef struct emlio_dataset_watcher emlio_dataset_watcher;
typedef struct emlio_dataset_snapshot emlio_dataset_snapshot;

/* What a server's keepers share. It must outlive them. */
typedef struct emlio_dataset_watcher_setup {
    char *index_dir;
    bool crops, checksums;
    uint64_t crops_limit;
    emlio_thread_pool *crew;
    emlio_buffer_pool *pool;
    emlio_watch log;
    const emlio_store_registry *front; /* the sources are opened through it; or NULL */
    /* Called when a look has ended or advanced. */
    void (*news)(struct emlio_dataset_watcher_setup *setup);
} emlio_dataset_watcher_setup;

typedef struct emlio_rescan {
    enum {
        EMLIO_RESCAN_RUNNING,
        EMLIO_RESCAN_DONE,
        EMLIO_RESCAN_FAILED
    } state;
    uint64_t pulses, done, total;    /* RUNNING */
    emlio_dataset_snapshot *edition; /* DONE; yours to release */
} emlio_rescan;

/* Begins look number 1. With a share, which it then reads through, that waits for the first client:
 * daemons that start together would otherwise each index from the origin. */
emlio_status emlio_dataset_watcher_new(const emlio_export *export, emlio_cached_dataset *share,
                                       emlio_dataset_watcher_setup *setup,
                                       emlio_dataset_watcher **keeper, emlio_error *err);
/* Has one edition for good, whose source it borrows, and no thread. NULL if memory runs out. */
emlio_dataset_watcher *emlio_dataset_watcher_lend(emlio_source *source);
/* Ends its thread, and with it the news. */
void emlio_dataset_watcher_stop(emlio_dataset_watcher *keeper);
/* After stopping, and once every edition has been released. */
void emlio_dataset_watcher_free(emlio_dataset_watcher *keeper);

/* Asks for a look that is fresh enough for a client that arrives now, and returns its number. */
uint64_t emlio_dataset_watcher_request(emlio_dataset_watcher *keeper);
/* Fills `err` if the look failed. */
emlio_rescan emlio_dataset_watcher_poll(emlio_dataset_watcher *keeper, uint64_t look,
                                        emlio_error *err);

/* The edition that the client already holds, if it is still in use; or NULL. */
emlio_dataset_snapshot *emlio_dataset_watcher_find(emlio_dataset_watcher *keeper,
                                                   const emlio_open *open);

emlio_source *emlio_dataset_snapshot_source(const emlio_dataset_snapshot *edition);
/* After a read has failed. If a decoded copy is lost, a look makes it again. */
void emlio_dataset_snapshot_repair(emlio_dataset_snapshot *edition);
void emlio_dataset_snapshot_release(emlio_dataset_snapshot *edition);

#endif
