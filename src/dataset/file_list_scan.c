/* Makes the list of all files under some sources, and decides which of them a daemon withholds. */
#include "base/text.h"
#include "dataset/file_list.h"
#include "dataset/file_visibility.h"
#include "dataset/source_pattern.h"
#include "format/filename.h"
#include "store/symlinks.h"
#include "store/walk.h"

typedef struct scanned_source {
    emlio_pattern pattern;
    emlio_visibility_rules rules;
    bool among_others; /* it is one of several sources */
} scanned_source;

typedef struct file_scan {
    const emlio_store_registry *registry;
    bool all_files, several_sources;
    int64_t timeout;
    const emlio_watch *watch;
    EMLIO_VEC(scanned_source) sources;
    emlio_source_paths paths;
    emlio_listed_files files;
} file_scan;

typedef EMLIO_VEC(emlio_visibility_candidate) candidate_list;

/* `owner` is NULL, or the options of the source whose annotations or masks these are. */
static emlio_status add_source(file_scan *scan, const char *text, const emlio_source_options *owner,
                               emlio_error *err)
{
    scanned_source source = {.among_others = scan->several_sources && !owner};
    const emlio_source_options *own = &source.pattern.settings;
    emlio_status rc = emlio_pattern_expand(text, scan->registry, scan->timeout, scan->watch,
                                           &source.pattern, err);
    source.rules = (emlio_visibility_rules){
        .any_kind = emlio_source_names_files(own) && !emlio_source_names_classes(own) &&
                    !own->annotations && !own->masks,
        .split = emlio_source_one_split(owner && text == owner->masks ? owner : own),
        .masks = owner != NULL};
    if (rc == EMLIO_OK &&
        !(emlio_pattern_make_absolute(&source.pattern) && EMLIO_VEC_PUSH(&scan->sources, source)))
        rc = emlio_fail_memory(err);
    if (rc != EMLIO_OK) {
        emlio_pattern_free(&source.pattern);
        return rc;
    }
    if (own->annotations)
        rc = add_source(scan, own->annotations, own, err);
    return rc == EMLIO_OK && own->masks ? add_source(scan, own->masks, own, err) : rc;
}

/* The folder that all the paths lie in, or are, with its slash. */
static char *shared_root(emlio_source_paths *paths)
{
    char *root = NULL;
    EMLIO_VEC_EACH (p, paths) {
        bool slash = p->stat.kind == EMLIO_ENTRY_FOLDER && strcmp(*p->path, "/") != 0;
        char *own = emlio_text_format("%s%s", *p->path, slash ? "/" : "");
        size_t length = 0;
        for (size_t at = 0; own && own[at] && (!root || own[at] == root[at]); at++)
            length = own[at] == '/' ? at + 1 : length;
        free(root);
        root = own;
        if (!root)
            break;
        root[length] = '\0';
    }
    return root;
}

static emlio_walk_step add_entry(void *context, const emlio_walk_folder *folder, const char *path,
                                 const emlio_stat *stat)
{
    file_scan *scan = context;
    emlio_listed_file file = {
        .path = strdup(path), .store = folder->store, .stat = *stat, .withheld = !scan->all_files};
    if (!emlio_listed_files_add(&scan->files, file))
        return EMLIO_WALK_NO_MEMORY;
    if (stat->kind != EMLIO_ENTRY_FOLDER || !emlio_filename_is_junk(emlio_text_basename(path)))
        return EMLIO_WALK_ENTER;
    return scan->all_files ? EMLIO_WALK_ENTER_IF_ALLOWED : EMLIO_WALK_SKIP;
}

static emlio_status list_files(file_scan *scan, emlio_file_list **list, emlio_error *err)
{
    EMLIO_VEC(emlio_walk_folder) folders = {0};
    char *root = shared_root(&scan->paths);
    bool added = root != NULL;
    EMLIO_VEC_EACH (p, &scan->paths) {
        emlio_walk_folder own = {
            .store = p->pattern->store, .path = *p->path, .identity = p->stat.identity};
        added &= add_entry(scan, &own, own.path, &p->stat) != EMLIO_WALK_NO_MEMORY;
        if (p->stat.kind == EMLIO_ENTRY_FOLDER)
            added &= EMLIO_VEC_PUSH(&folders, own);
    }
    emlio_walk walk = {.visit = add_entry, .context = scan, .parallel = true, .watch = scan->watch};
    emlio_status rc =
        added ? emlio_walk_run(&walk, folders.items, folders.count, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = emlio_file_list_new(&scan->files, root, list, err);
    else
        emlio_listed_files_free(&scan->files);
    free(folders.items);
    free(root);
    return rc;
}

/* Adds one of a source's paths, and all that is under it. */
static void add_candidates(emlio_file_list *list, const char *path, const scanned_source *source,
                           candidate_list *candidates)
{
    emlio_listed_file *file = (emlio_listed_file *)emlio_file_list_find_path(list, path);
    bool wildcard = source->pattern.wildcard;
    bool is_root =
        !wildcard && source->pattern.paths.count == 1 && file->stat.kind == EMLIO_ENTRY_FOLDER;
    size_t root = is_root ? strlen(path) : source->pattern.root_length;
    const char *name = emlio_text_basename(file->path);
    size_t name_at = (size_t)(name - file->path);
    /* A wildcard finds a hidden name only if it asks for one. */
    emlio_visibility_candidate c = {.relative = wildcard && *name != '.' ? name : NULL};
    do {
        c.file = file;
        c.in_source = file->path + root + (file->path[root] == '/');
        c.matched = source->among_others ? file->path + name_at : c.relative;
        if (wildcard)
            c.matched = c.in_source;
        EMLIO_VEC_PUSH(candidates, c);
        c.relative = ++file < list->files + list->count ? emlio_path_under(file->path, path) : NULL;
    } while (c.relative);
}

/* Clears `withheld` of the files that are part of this source's dataset. */
static emlio_status choose_served(emlio_file_list *list, const scanned_source *source,
                                  emlio_error *err)
{
    candidate_list found = {0};
    for (size_t i = 0; i < source->pattern.paths.count; i++)
        add_candidates(list, source->pattern.paths.items[i], source, &found);
    emlio_status rc = found.failed
                          ? emlio_fail_memory(err)
                          : emlio_visibility_decide(found.items, found.count, &source->rules, err);
    free(found.items);
    return rc;
}

emlio_status emlio_file_list_scan(emlio_names sources, const emlio_store_registry *registry,
                                  bool all_files, int64_t timeout, const emlio_watch *watch,
                                  emlio_file_list **out, emlio_error *err)
{
    file_scan scan = {.registry = registry,
                      .all_files = all_files,
                      .several_sources = sources.count > 1,
                      .timeout = timeout,
                      .watch = watch};
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < sources.count && rc == EMLIO_OK; i++)
        rc = add_source(&scan, sources.items[i], NULL, err);
    EMLIO_VEC_EACH (source, &scan.sources)
        for (char **path = source->pattern.paths.items; *path; path++)
            EMLIO_VEC_PUSH(&scan.paths, (emlio_source_path){&source->pattern, .path = path});
    if (rc == EMLIO_OK)
        rc = emlio_source_paths_stat(&scan.paths, watch, err);
    emlio_file_list *list = NULL;
    if (rc == EMLIO_OK)
        rc = list_files(&scan, &list, err);
    EMLIO_VEC_EACH (source, &scan.sources) {
        if (rc == EMLIO_OK && !all_files)
            rc = choose_served(list, source, err);
        if (rc == EMLIO_OK && !EMLIO_VEC_PUSH(&list->stores, source->pattern.store))
            rc = emlio_fail_memory(err);
        if (rc == EMLIO_OK)
            emlio_store_retain(source->pattern.store);
        emlio_pattern_free(&source->pattern);
    }
    free(scan.sources.items);
    free(scan.paths.items);
    if (rc == EMLIO_OK)
        *out = list;
    else
        emlio_file_list_release(list);
    return rc;
}
