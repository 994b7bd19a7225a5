#include "dataset/folder_tree.h"

#include <stdlib.h>

#include "base/text.h"
#include "base/util.h"
#include "dataset/file_list.h"

enum {
    ENTRIES_A_PULSE = 256
};

typedef struct level {
    emlio_tree *tree;
    emlio_parallel *run;
    const emlio_watch *watch;
    const char *path;
    uint64_t identity;
    const struct level *parent;
} level;

static emlio_status add_entry(void *context, const char *name, const emlio_stat *stat,
                              emlio_error *err)
{
    const level *at = context;
    char *path = emlio_text_join_path(at->path, name);
    if (emlio_filename_is_junk(name) || emlio_filename_is_cached(name))
        return emlio_strvec_take(&at->tree->litter, path) ? EMLIO_OK : emlio_fail_memory(err);
    emlio_tree_entry entry = {path, strlen(at->path), *stat,
                              .medium = stat->kind == EMLIO_ENTRY_FOLDER
                                            ? EMLIO_MEDIUM_NONE
                                            : emlio_filename_medium(name)};
    emlio_tree_entry *place =
        entry.path ? emlio_bytes_extend(&at->tree->entries, sizeof entry) : NULL;
    if (!place) {
        free(entry.path);
        return emlio_fail_memory(err);
    }
    *place = entry;
    bool pulse = at->run && emlio_tree_count(at->tree) % ENTRIES_A_PULSE == 0;
    return pulse ? emlio_parallel_heartbeat(at->run, err) : EMLIO_OK;
}

static emlio_status list_level(level *at, emlio_error *err)
{
    char *path = emlio_text_join_path(at->tree->root, at->path);
    if (!path)
        return emlio_fail_memory(err);
    emlio_status rc = emlio_store_list(at->tree->store, path, at->watch, add_entry, at, err);
    free(path);
    return rc;
}

static emlio_status walk(level *at, emlio_error *err)
{
    emlio_tree *tree = at->tree;
    int depth = 0;
    for (const level *above = at->parent; above; above = above->parent)
        if (!tree->store->caps.local_paths && ++depth > EMLIO_DEEPEST_FAR)
            return emlio_fail(err, EMLIO_ESOURCE,
                              "%s/%s lies more than %d folders deep: is there a loop of links?",
                              tree->root, at->path, EMLIO_DEEPEST_FAR);
        else if (above->identity == at->identity)
            return emlio_strvec_add(&tree->loops, at->path) ? EMLIO_OK : emlio_fail_memory(err);

    size_t first = emlio_tree_count(tree);
    emlio_status rc = list_level(at, err);
    for (size_t i = first, end = emlio_tree_count(tree); i < end && rc == EMLIO_OK; i++) {
        emlio_tree_entry entry = emlio_tree_entries(tree)[i];
        if (entry.stat.kind == EMLIO_ENTRY_FOLDER)
            rc = walk(&(level){tree, at->run, at->watch, entry.path, entry.stat.identity, at}, err);
    }
    return rc;
}

static int by_folder_then_name(const void *left, const void *right)
{
    const emlio_tree_entry *a = left, *b = right;
    int folders = memcmp(a->path, b->path, EMLIO_MIN(a->folder_length, b->folder_length));
    if (folders == 0 && a->folder_length != b->folder_length)
        return a->folder_length < b->folder_length ? -1 : 1;
    return folders ? folders : strcmp(a->path + a->folder_length, b->path + b->folder_length);
}

static void sort(emlio_tree *tree)
{
    if (emlio_tree_count(tree) > 0)
        qsort(tree->entries.data, emlio_tree_count(tree), sizeof(emlio_tree_entry),
              by_folder_then_name);
}

emlio_status emlio_tree_list(emlio_tree *tree, const emlio_watch *watch, emlio_error *err)
{
    emlio_status rc = list_level(&(level){.tree = tree, .watch = watch, .path = ""}, err);
    sort(tree);
    return rc;
}

emlio_status emlio_tree_walk(emlio_tree *tree, const emlio_stat *root,
                             const emlio_tree_entry *folder, emlio_parallel *run, emlio_error *err)
{
    level top = {.identity = root->identity};
    emlio_status rc = walk(
        &(level){tree, run, emlio_parallel_watch(run), folder->path, folder->stat.identity, &top},
        err);
    emlio_tree_drop_folders(tree);
    sort(tree);
    return rc;
}

emlio_status emlio_tree_peek(const emlio_store *store, const char *root, const char *name,
                             size_t most, const emlio_watch *watch, emlio_bytes *head,
                             emlio_error *err)
{
    head->size = 0;
    char *path = emlio_text_join_path(root, name);
    emlio_range range = {.size = most, .into = emlio_bytes_extend(head, most + 1)};
    emlio_status rc = path && range.into ? emlio_object_open(store, path, &range.object, err)
                                         : emlio_fail_memory(err);
    if (rc == EMLIO_OK) {
        size_t failed;
        rc = most > 0 ? emlio_store_read(&range, 1, watch, &failed, err) : EMLIO_OK;
        emlio_object_close(range.object);
    }
    free(path);
    head->size = rc == EMLIO_OK ? range.got : 0;
    if (range.into)
        range.into[head->size] = '\0';
    return rc == EMLIO_EDATA ? EMLIO_OK : rc;
}

void emlio_tree_drop_folders(emlio_tree *tree)
{
    emlio_tree_entry *entries = emlio_tree_entries(tree);
    size_t files = 0;
    for (size_t i = 0; i < emlio_tree_count(tree); i++) {
        if (entries[i].stat.kind == EMLIO_ENTRY_FOLDER)
            free(entries[i].path);
        else
            entries[files++] = entries[i];
    }
    tree->entries.size = files * sizeof *entries;
}

emlio_status emlio_tree_absorb(emlio_tree *tree, emlio_tree *other, emlio_error *err)
{
    emlio_bytes_add(&tree->entries, other->entries.data, other->entries.size);
    if (tree->entries.failed)
        return emlio_fail_memory(err);
    emlio_bytes_free(&other->entries);
    return EMLIO_OK;
}

void emlio_tree_free(emlio_tree *tree)
{
    for (size_t i = 0; i < emlio_tree_count(tree); i++)
        free(emlio_tree_entries(tree)[i].path);
    emlio_bytes_free(&tree->entries);
    emlio_strvec_free(&tree->loops);
    emlio_strvec_free(&tree->litter);
}
