/* The folders that were found last are listed first. So a loop that only its depth gives away is
 * met soon, however often it branches. */
#include "store/walk.h"

#include <pthread.h>

#include "base/text.h"
#include "base/util.h"
#include "base/vec.h"

enum {
    FOLDERS_AT_ONCE = 512,
    ENTRIES_A_HEARTBEAT = 256
};

typedef struct walk_state {
    const emlio_walk *walk;
    const emlio_walk_folder *batch[FOLDERS_AT_ONCE];

    pthread_mutex_t lock; /* guards the rest, and the visitor */
    EMLIO_VEC(const emlio_walk_folder *) pending;
    EMLIO_VEC(emlio_walk_folder *) owned; /* kept to the end, as the parents of others */
} walk_state;

typedef struct folder_visit {
    walk_state *state;
    const emlio_walk_folder *folder;
    emlio_parallel *run;
    size_t entries, name_start;
    emlio_bytes path; /* of the entry */
} folder_visit;

/* Queues a copy of the folder and its path, unless it is a loop. False if memory runs out. */
static bool enter(walk_state *w, emlio_walk_folder folder)
{
    const emlio_walk *walk = w->walk;
    for (const emlio_walk_folder *above = folder.parent; above && !walk->names_only;
         above = above->parent)
        if (above->identity == folder.identity)
            return !walk->loops || emlio_strvec_add(walk->loops, folder.path);
    size_t size = strlen(folder.path) + 1;
    emlio_walk_folder *copy = malloc(sizeof *copy + size);
    if (!copy || !EMLIO_VEC_PUSH(&w->owned, copy)) {
        free(copy);
        return false;
    }
    *copy = folder;
    copy->path = memcpy(copy + 1, folder.path, size);
    return EMLIO_VEC_PUSH(&w->pending, copy);
}

static emlio_status visit_entry(void *context, const char *name, const emlio_stat *stat,
                                emlio_error *err)
{
    folder_visit *v = context;
    walk_state *w = v->state;
    v->path.size = v->name_start;
    emlio_bytes_add_text(&v->path, name);
    if (v->path.failed)
        return emlio_fail_memory(err);
    const char *path = (const char *)v->path.data;
    if (w->walk->parallel)
        pthread_mutex_lock(&w->lock);
    emlio_walk_step step = w->walk->visit(w->walk->context, v->folder, path, stat);
    bool enough_memory = step != EMLIO_WALK_NO_MEMORY;
    if (enough_memory && step != EMLIO_WALK_SKIP && (!stat || stat->kind == EMLIO_ENTRY_FOLDER))
        enough_memory = enter(w, (emlio_walk_folder){.store = v->folder->store,
                                                     .path = path,
                                                     .identity = stat ? stat->identity : 0,
                                                     .depth = v->folder->depth + 1,
                                                     .parent = v->folder,
                                                     .optional = step != EMLIO_WALK_ENTER});
    if (w->walk->parallel)
        pthread_mutex_unlock(&w->lock);
    if (!enough_memory)
        return emlio_fail_memory(err);
    v->entries++;
    return v->run && v->entries % ENTRIES_A_HEARTBEAT == 0 ? emlio_parallel_heartbeat(v->run, err)
                                                           : EMLIO_OK;
}

static emlio_status list_folder(emlio_parallel *run, void *context, size_t number, emlio_error *err)
{
    walk_state *w = context;
    const emlio_walk *walk = w->walk;
    const emlio_walk_folder *folder = w->batch[number];
    char *path = emlio_text_join_path(walk->root ? walk->root : "", folder->path);
    if (!path)
        return emlio_fail_memory(err);
    folder_visit visit = {.state = w, .folder = folder, .run = run};
    emlio_bytes_add_text(&visit.path, folder->path);
    emlio_bytes_add_text(&visit.path, *emlio_text_basename(folder->path) ? "/" : "");
    visit.name_start = visit.path.size;
    emlio_status rc;
    if (folder->depth > EMLIO_MAX_WALK_DEPTH)
        rc = emlio_fail(err, EMLIO_ESOURCE,
                        "folders lie more than %d deep, perhaps in a loop of links: %s",
                        EMLIO_MAX_WALK_DEPTH, path);
    else
        rc = (walk->names_only ? emlio_store_list_names : emlio_store_list)(
            folder->store, path, run ? emlio_parallel_watch(run) : walk->watch, visit_entry, &visit,
            err);
    emlio_bytes_free(&visit.path);
    free(path);
    /* Over a network, a failure is more likely the store's than the folder's. */
    if (rc == EMLIO_ESOURCE && folder->optional && !folder->store->caps.high_latency)
        return EMLIO_OK;
    return rc == EMLIO_OK && run ? emlio_parallel_heartbeat(run, err) : rc;
}

emlio_status emlio_walk_run(const emlio_walk *walk, const emlio_walk_folder *folders, size_t count,
                            emlio_error *err)
{
    walk_state w = {.walk = walk, .lock = PTHREAD_MUTEX_INITIALIZER};
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++)
        rc = enter(&w, folders[i]) ? EMLIO_OK : emlio_fail_memory(err);
    while (rc == EMLIO_OK && w.pending.count > 0) {
        size_t taken = walk->parallel ? EMLIO_MIN(w.pending.count, FOLDERS_AT_ONCE) : 1;
        w.pending.count -= taken;
        memcpy(w.batch, w.pending.items + w.pending.count, taken * sizeof(emlio_walk_folder *));
        rc = walk->parallel
                 ? emlio_parallel_for(list_folder, &w, taken, "listing", walk->watch, err)
                 : list_folder(walk->run, &w, 0, err);
    }
    EMLIO_VEC_EACH (folder, &w.owned)
        free(*folder);
    free(w.owned.items);
    free(w.pending.items);
    pthread_mutex_destroy(&w.lock);
    return rc;
}
