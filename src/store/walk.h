/* The directory walker. It lists folders of any stores, and the folders in them that its visitor
 * chooses. Links are followed, but not round a loop. */
#ifndef EMLIO_STORE_WALK_H
#define EMLIO_STORE_WALK_H

#include "base/parallel_for.h"
#include "base/strvec.h"
#include "store/store.h"

enum {
    /* A web server shows a loop of links as folders without end. */
    EMLIO_MAX_WALK_DEPTH = 128
};

typedef struct emlio_walk_folder {
    const emlio_store *store;
    const char *path;
    uint64_t identity;
    unsigned depth;
    const struct emlio_walk_folder *parent; /* NULL, or the folder that it lies in */
    bool optional;                          /* it is as an empty one if it may not be listed */
} emlio_walk_folder;

typedef enum emlio_walk_step {
    EMLIO_WALK_SKIP,
    EMLIO_WALK_ENTER,            /* if it is a folder */
    EMLIO_WALK_ENTER_IF_ALLOWED, /* as for lost+found, which only root may list */
    EMLIO_WALK_NO_MEMORY,
} emlio_walk_step;

typedef struct emlio_walk {
    /* Is shown the entries in no particular order, but never two at once. `path` is the folder's
     * and the entry's name, and lasts only for the call. */
    emlio_walk_step (*visit)(void *context, const emlio_walk_folder *folder, const char *path,
                             const emlio_stat *stat);
    void *context;
    const char *root;    /* NULL, or what all paths are relative to */
    bool names_only;     /* as in emlio_store_list_names, `stat` may be NULL; loops are followed */
    bool parallel;       /* it lists many folders at once, on threads of its own */
    emlio_parallel *run; /* NULL, or that of the job which walks, for its heartbeat */
    const emlio_watch *watch;
    emlio_strvec *loops; /* NULL, or takes the links to a folder that contains them */
} emlio_walk;

emlio_status emlio_walk_run(const emlio_walk *walk, const emlio_walk_folder *folders, size_t count,
                            emlio_error *err);

#endif
