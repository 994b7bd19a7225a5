/* Takes an inventory: the sources' own paths, and then all the folders of each depth at once. */
#include <stdlib.h>

#include "base/parallel_for.h"
#include "base/text.h"
#include "dataset/file_list.h"
#include "dataset/file_visibility.h"
#include "dataset/shard_file.h"
#include "dataset/source_pattern.h"
#include "format/filename.h"
#include "store/symlinks.h"

#define NO_PARENT SIZE_MAX
enum {
    ENTRIES_A_PULSE = 256
};

typedef struct folder {
    size_t file, parent; /* its place among the files, and its parent's among the folders */
    emlio_bytes found;   /* of emlio_listed_file */
} folder;

/* A source, and its paths among the leads. */
typedef struct origin {
    emlio_pattern location;
    size_t first, count;
    emlio_visibility_rules disclosure;
    bool among_others; /* it is one of several sources */
} origin;

typedef struct walk {
    const emlio_store_registry *front;
    bool selective; /* it withholds what is no part of the dataset */
    bool several;   /* sources */
    int64_t timeout;
    const emlio_watch *watch;
    emlio_bytes files, stores, folders, origins;
    size_t first; /* of the folders that are being listed */
} walk;

static size_t file_count(const emlio_bytes *files)
{
    return files->size / sizeof(emlio_listed_file);
}

static emlio_listed_file *file_at(const emlio_bytes *files, size_t i)
{
    return (emlio_listed_file *)(void *)files->data + i;
}

static folder *folder_at(const walk *w, size_t i)
{
    return (folder *)(void *)w->folders.data + i;
}

/* Takes the path, which is NULL if memory ran out. */
static emlio_status add_file(emlio_bytes *files, emlio_listed_file file, emlio_error *err)
{
    if (file.path)
        emlio_bytes_add(files, &file, sizeof file);
    if (file.path && !files->failed)
        return EMLIO_OK;
    free(file.path);
    return emlio_fail_memory(err);
}

static emlio_status add_lead(walk *w, const emlio_store *store, const char *path, emlio_error *err)
{
    char *whole = emlio_absolute_path(store, path, "");
    if (whole)
        whole[emlio_text_path_length(whole)] = '\0';
    return add_file(&w->files, (emlio_listed_file){whole, .store = store}, err);
}

/* `owner` is NULL, or the settings of the source whose annotations or masks these are. */
static emlio_status add_source(walk *w, const char *source, const emlio_source_options *owner,
                               emlio_error *err)
{
    emlio_pattern location;
    emlio_status rc = emlio_pattern_expand(source, w->front, w->timeout, w->watch, &location, err);
    if (rc == EMLIO_OK) {
        emlio_bytes_add(&w->stores, &location.store, sizeof(emlio_store *));
        if (w->stores.failed)
            rc = emlio_fail_memory(err);
        else
            emlio_store_retain(location.store);
    }
    for (size_t i = 0; i < location.paths.count && rc == EMLIO_OK; i++)
        rc = add_lead(w, location.store, location.paths.items[i], err);
    size_t count = rc == EMLIO_OK ? location.paths.count : 0;
    const emlio_source_options *own = &location.settings;
    emlio_visibility_rules disclosure = {emlio_source_names_files(own) &&
                                             !emlio_source_names_classes(own) &&
                                             !own->annotations && !own->masks,
                                         emlio_source_one_split(own), .masks = owner != NULL};
    if (owner && source == owner->masks)
        disclosure.split = emlio_source_one_split(owner);
    emlio_bytes_add(
        &w->origins,
        &(origin){location, file_count(&w->files) - count, count, disclosure, w->several && !owner},
        sizeof(origin));
    if (w->origins.failed) {
        emlio_pattern_free(&location);
        return rc == EMLIO_OK ? emlio_fail_memory(err) : rc;
    }
    const char *beside[] = {location.settings.annotations, location.settings.masks};
    for (size_t i = 0; i < EMLIO_COUNT(beside) && rc == EMLIO_OK; i++)
        rc = beside[i] ? add_source(w, beside[i], own, err) : EMLIO_OK;
    return rc;
}

static emlio_status stat_lead(emlio_parallel *run, void *context, size_t number, emlio_error *err)
{
    emlio_listed_file *lead = file_at(&((walk *)context)->files, number);
    return emlio_pattern_stat_path(lead->store, &lead->path, emlio_parallel_watch(run), &lead->stat,
                                   err);
}

/* The folder that all the leads lie in, or are, with its slash. */
static char *shared_root(const emlio_bytes *leads)
{
    char *root = NULL;
    for (size_t i = 0; i < file_count(leads); i++) {
        const emlio_listed_file *lead = file_at(leads, i);
        bool slash = lead->stat.kind == EMLIO_ENTRY_FOLDER && strcmp(lead->path, "/") != 0;
        char *own = emlio_text_format("%s%s", lead->path, slash ? "/" : "");
        size_t length = 0;
        for (size_t at = 0; own && own[at] && (!root || own[at] == root[at]); at++)
            length = own[at] == '/' ? at + 1 : length;
        free(root);
        if (!(root = own))
            break;
        root[length] = '\0';
    }
    return root;
}

typedef struct listing {
    emlio_parallel *run;
    const emlio_listed_file *folder;
    emlio_bytes *found;
} listing;

static emlio_status note_entry(void *context, const char *name, const emlio_stat *stat,
                               emlio_error *err)
{
    const listing *l = context;
    emlio_listed_file file = {emlio_text_join_path(l->folder->path, name),
                              .store = l->folder->store, .stat = *stat};
    emlio_status rc = add_file(l->found, file, err);
    return rc == EMLIO_OK && file_count(l->found) % ENTRIES_A_PULSE == 0
               ? emlio_parallel_heartbeat(l->run, err)
               : rc;
}

static emlio_status list_folder(emlio_parallel *run, void *context, size_t number, emlio_error *err)
{
    walk *w = context;
    folder *f = folder_at(w, w->first + number);
    const emlio_listed_file *file = file_at(&w->files, f->file);
    emlio_status rc = emlio_store_list(file->store, file->path, emlio_parallel_watch(run),
                                       note_entry, &(listing){run, file, &f->found}, err);
    /* Such as lost+found, which only root may list. */
    bool excused = rc == EMLIO_ESOURCE && !file->store->caps.high_latency &&
                   f->parent != NO_PARENT &&
                   emlio_filename_is_junk(emlio_text_basename(file->path));
    return excused ? EMLIO_OK : rc;
}

/* Unless it is a link to a folder that contains it, or nothing in it would be served. */
static void visit_if_folder(walk *w, size_t file, size_t parent)
{
    const emlio_stat *stat = &file_at(&w->files, file)->stat;
    if (stat->kind != EMLIO_ENTRY_FOLDER ||
        (w->selective && parent != NO_PARENT &&
         emlio_filename_is_junk(emlio_text_basename(file_at(&w->files, file)->path))))
        return;
    for (size_t above = parent; above != NO_PARENT; above = folder_at(w, above)->parent)
        if (file_at(&w->files, folder_at(w, above)->file)->stat.identity == stat->identity)
            return;
    emlio_bytes_add(&w->folders, &(folder){file, .parent = parent}, sizeof(folder));
}

static emlio_status list_depth(walk *w, emlio_error *err)
{
    size_t end = w->folders.size / sizeof(folder);
    emlio_status rc = emlio_parallel_for(list_folder, w, end - w->first, "listing", w->watch, err);
    for (; w->first < end; w->first++) {
        emlio_bytes found = folder_at(w, w->first)->found;
        for (size_t i = 0; i < file_count(&found); i++)
            if (add_file(&w->files, *file_at(&found, i), NULL) == EMLIO_OK && rc == EMLIO_OK)
                visit_if_folder(w, file_count(&w->files) - 1, w->first);
        emlio_bytes_free(&found);
    }
    return rc;
}

static emlio_status check_depth(const walk *w, int depth, emlio_error *err)
{
    for (size_t i = w->first; depth > EMLIO_DEEPEST_FAR && i < w->folders.size / sizeof(folder);
         i++) {
        const emlio_listed_file *file = file_at(&w->files, folder_at(w, i)->file);
        if (!file->store->caps.local_paths)
            return emlio_fail(err, EMLIO_ESOURCE,
                              "%s lies more than %d folders deep: is there a loop of links?",
                              file->path, EMLIO_DEEPEST_FAR);
    }
    return EMLIO_OK;
}

/* The length of the folder that an origin's leads share, or of the one folder that it is. */
static size_t root_length(const origin *o, emlio_names leads, const emlio_file_list *inventory)
{
    const char *first = leads.items[o->first], *last = leads.items[o->first + o->count - 1];
    if (o->count == 1 && !o->location.wildcard &&
        emlio_file_list_find_path(inventory, first)->stat.kind == EMLIO_ENTRY_FOLDER)
        return strlen(first);
    size_t length = 0;
    for (size_t i = 0; first[i] && first[i] == last[i]; i++)
        length = first[i] == '/' ? i : length;
    return length;
}

/* Adds a lead, and all that is under it. */
static void add_candidates(emlio_file_list *inventory, const char *lead, const origin *o,
                           size_t root, emlio_bytes *candidates)
{
    emlio_listed_file *file = (emlio_listed_file *)emlio_file_list_find_path(inventory, lead);
    const char *name = emlio_text_basename(file->path);
    size_t name_at = (size_t)(name - file->path);
    bool wildcard = o->location.wildcard;
    /* A wildcard finds a hidden name only if it asks for one. */
    emlio_visibility_candidate c = {.relative = wildcard && *name != '.' ? name : NULL};
    do {
        c.file = file;
        c.in_source = file->path + root + (file->path[root] == '/');
        c.matched = o->among_others ? file->path + name_at : c.relative;
        if (wildcard)
            c.matched = c.in_source;
        emlio_bytes_add(candidates, &c, sizeof c);
    } while (++file < inventory->files + inventory->count &&
             (c.relative = emlio_path_under(file->path, lead)));
}

static emlio_status withhold_strangers(const walk *w, emlio_names leads, emlio_file_list *inventory,
                                       emlio_error *err)
{
    for (size_t i = 0; i < inventory->count; i++)
        inventory->files[i].withheld = true;
    emlio_status rc = EMLIO_OK;
    const origin *origins = (const origin *)(void *)w->origins.data;
    for (const origin *o = origins; o < origins + w->origins.size / sizeof *o && rc == EMLIO_OK;
         o++) {
        emlio_bytes found = {0};
        for (size_t i = o->first; i < o->first + o->count && i < leads.count; i++)
            add_candidates(inventory, leads.items[i], o, root_length(o, leads, inventory), &found);
        rc = found.failed
                 ? emlio_fail_memory(err)
                 : emlio_visibility_decide((const emlio_visibility_candidate *)(void *)found.data,
                                           found.size / sizeof(emlio_visibility_candidate),
                                           &o->disclosure, err);
        emlio_bytes_free(&found);
    }
    return rc;
}

static emlio_status list_all(walk *w, emlio_strvec *leads, emlio_file_list **out, emlio_error *err)
{
    emlio_status rc =
        emlio_parallel_for(stat_lead, w, file_count(&w->files), "listing", w->watch, err);
    for (size_t i = 0; i < file_count(&w->files) && rc == EMLIO_OK; i++) {
        visit_if_folder(w, i, NO_PARENT);
        if (!emlio_strvec_add(leads, file_at(&w->files, i)->path))
            rc = emlio_fail_memory(err);
    }
    char *root = rc == EMLIO_OK ? shared_root(&w->files) : NULL;
    for (int depth = 0; rc == EMLIO_OK && w->first < w->folders.size / sizeof(folder); depth++)
        if ((rc = check_depth(w, depth, err)) == EMLIO_OK)
            rc = list_depth(w, err);
    bool whole = rc == EMLIO_OK && !w->folders.failed;
    emlio_status made = emlio_file_list_new(&w->files, &w->stores, whole ? root : NULL, out,
                                            rc == EMLIO_OK ? err : NULL);
    free(root);
    return rc == EMLIO_OK ? made : rc;
}

emlio_status emlio_file_list_scan_served(emlio_names sources, const emlio_store_registry *front,
                                         bool all_files, int64_t timeout, const emlio_watch *watch,
                                         emlio_file_list **out, emlio_error *err)
{
    walk w = {front, !all_files, sources.count > 1, timeout, .watch = watch};
    emlio_strvec leads = {0};
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < sources.count && rc == EMLIO_OK; i++)
        rc = add_source(&w, sources.items[i], NULL, err);
    if (rc == EMLIO_OK)
        rc = list_all(&w, &leads, out, err);
    else
        emlio_file_list_new(&w.files, &w.stores, NULL, out, NULL); /* which frees them */
    if (rc == EMLIO_OK && w.selective &&
        (rc = withhold_strangers(&w, emlio_strvec_view(&leads), *out, err)) != EMLIO_OK)
        emlio_file_list_release(*out);
    for (size_t i = 0; i < w.origins.size / sizeof(origin); i++)
        emlio_pattern_free(&((origin *)(void *)w.origins.data)[i].location);
    emlio_bytes_free(&w.origins);
    emlio_bytes_free(&w.folders);
    emlio_strvec_free(&leads);
    return rc;
}

emlio_status emlio_file_list_scan(emlio_names sources, int64_t timeout, const emlio_watch *watch,
                                  emlio_file_list **out, emlio_error *err)
{
    return emlio_file_list_scan_served(sources, NULL, true, timeout, watch, out, err);
}
