#include "dataset/folder_tree.h"

#include <stdlib.h>

#include "base/text.h"
#include "base/util.h"
#include "store/walk.h"

static emlio_walk_step add_entry(void *context, const emlio_walk_folder *folder, const char *path,
                                 const emlio_stat *stat)
{
    emlio_tree *tree = context;
    size_t folder_length = strlen(folder->path);
    const char *name = path + folder_length + (folder_length > 0 && path[folder_length] == '/');
    if (emlio_filename_is_junk(name) || emlio_filename_is_cached(name))
        return emlio_strvec_add(&tree->junk, path) ? EMLIO_WALK_SKIP : EMLIO_WALK_NO_MEMORY;
    bool is_folder = stat->kind == EMLIO_ENTRY_FOLDER;
    if (is_folder && folder->depth > 0)
        return EMLIO_WALK_ENTER;
    emlio_tree_entry entry = {.path = strdup(path),
                              .folder_length = folder_length,
                              .stat = *stat,
                              .medium =
                                  is_folder ? EMLIO_MEDIUM_NONE : emlio_filename_medium(name)};
    if (entry.path && EMLIO_VEC_PUSH(tree, entry))
        return EMLIO_WALK_SKIP;
    free(entry.path);
    return EMLIO_WALK_NO_MEMORY;
}

static int by_folder_then_name(const void *left, const void *right)
{
    const emlio_tree_entry *a = left, *b = right;
    int folders = memcmp(a->path, b->path, EMLIO_MIN(a->folder_length, b->folder_length));
    if (folders == 0 && a->folder_length != b->folder_length)
        return a->folder_length < b->folder_length ? -1 : 1;
    return folders ? folders : strcmp(a->path + a->folder_length, b->path + b->folder_length);
}

static emlio_status walk_tree(emlio_tree *tree, emlio_walk_folder start, emlio_parallel *run,
                              const emlio_watch *watch, emlio_error *err)
{
    emlio_walk walk = {.visit = add_entry,
                       .context = tree,
                       .root = tree->root,
                       .run = run,
                       .watch = watch,
                       .loops = &tree->loops};
    start.store = tree->store;
    emlio_status rc = emlio_walk_run(&walk, &start, 1, err);
    EMLIO_VEC_SORT(tree, by_folder_then_name);
    emlio_strvec_sort_unique(&tree->loops);
    return rc;
}

emlio_status emlio_tree_list(emlio_tree *tree, const emlio_watch *watch, emlio_error *err)
{
    return walk_tree(tree, (emlio_walk_folder){.path = ""}, NULL, watch, err);
}

emlio_status emlio_tree_walk(emlio_tree *tree, const emlio_stat *root,
                             const emlio_tree_entry *folder, emlio_parallel *run, emlio_error *err)
{
    emlio_walk_folder top = {.identity = root->identity};
    emlio_walk_folder start = {
        .path = folder->path, .identity = folder->stat.identity, .depth = 1, .parent = &top};
    return walk_tree(tree, start, run, NULL, err);
}

emlio_status emlio_tree_peek(const emlio_store *store, const char *root, const char *name,
                             size_t max, const emlio_watch *watch, emlio_bytes *head,
                             emlio_error *err)
{
    head->size = 0;
    char *path = emlio_text_join_path(root, name);
    emlio_range range = {.size = max, .into = emlio_bytes_extend(head, max + 1)};
    emlio_status rc = path && range.into ? emlio_object_open(store, path, &range.object, err)
                                         : emlio_fail_memory(err);
    if (rc == EMLIO_OK) {
        rc = max > 0 ? emlio_store_read(&range, 1, watch, NULL, err) : EMLIO_OK;
        emlio_object_close(range.object);
    }
    free(path);
    head->size = rc == EMLIO_OK ? range.got : 0;
    if (range.into)
        range.into[head->size] = '\0';
    return rc == EMLIO_EDATA ? EMLIO_OK : rc;
}

void emlio_tree_free(emlio_tree *tree)
{
    EMLIO_VEC_EACH (entry, tree)
        free(entry->path);
    free(tree->items);
    emlio_strvec_free(&tree->loops);
    emlio_strvec_free(&tree->junk);
}
