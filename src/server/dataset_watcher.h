/* Keeps one served dataset up to date, on a thread of its own. A new client makes it look at the
 * files again; if they changed, the client gets a new edition, while others keep the one that they
 * opened. Any thread. */
#ifndef EMLIO_SERVER_DATASET_WATCHER_H
#define EMLIO_SERVER_DATASET_WATCHER_H

#include "cluster/cached_dataset.h"
#include "source/source.h"
#include "wire/control.h"

typedef struct emlio_keeper emlio_keeper;
typedef struct emlio_edition emlio_edition;

/* What a server's keepers share. It must outlive them. */
typedef struct emlio_keeper_setup {
    char *index_dir;
    bool crops, checksums;
    uint64_t crops_limit;
    emlio_crew *crew;
    emlio_pool *pool;
    emlio_watch log;
    const emlio_front *front; /* the sources are opened through it; or NULL */
    /* Called when a look has ended or advanced. */
    void (*news)(struct emlio_keeper_setup *setup);
} emlio_keeper_setup;

typedef struct emlio_look {
    enum {
        EMLIO_LOOK_RUNNING,
        EMLIO_LOOK_DONE,
        EMLIO_LOOK_FAILED
    } state;
    uint64_t pulses, done, total; /* RUNNING */
    emlio_edition *edition;       /* DONE; yours to release */
} emlio_look;

/* Begins look number 1. With a share, which it then reads through, that waits for the first client:
 * daemons that start together would otherwise each index from the origin. */
emlio_status emlio_keeper_new(const emlio_export *export, emlio_share *share,
                              emlio_keeper_setup *setup, emlio_keeper **keeper, emlio_error *err);
/* Has one edition for good, whose source it borrows, and no thread. NULL if memory runs out. */
emlio_keeper *emlio_keeper_lend(emlio_source *source);
/* Ends its thread, and with it the news. */
void emlio_keeper_stop(emlio_keeper *keeper);
/* After stopping, and once every edition has been released. */
void emlio_keeper_free(emlio_keeper *keeper);

/* Asks for a look that is fresh enough for a client that arrives now, and returns its number. */
uint64_t emlio_keeper_ask(emlio_keeper *keeper);
/* Fills `err` if the look failed. */
emlio_look emlio_keeper_poll(emlio_keeper *keeper, uint64_t look, emlio_error *err);

/* The edition that the client already holds, if it is still in use; or NULL. */
emlio_edition *emlio_keeper_find(emlio_keeper *keeper, const emlio_open *open);

emlio_source *emlio_edition_source(const emlio_edition *edition);
/* After a read has failed. If a decoded copy is lost, a look makes it again. */
void emlio_edition_repair(emlio_edition *edition);
void emlio_edition_release(emlio_edition *edition);

#endif
