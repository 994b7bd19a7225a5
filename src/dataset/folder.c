#include "dataset/folder.h"

#include <strings.h>

#include "base/text.h"
#include "dataset/class_folders.h"
#include "dataset/file_samples.h"
#include "dataset/ignored_files.h"
#include "dataset/layout.h"
#include "dataset/splits.h"

static emlio_status add_classes(emlio_outline *outline, emlio_layout layout,
                                emlio_shard_files *shards, emlio_error *err)
{
    emlio_layout_check_splits(outline, layout);
    emlio_ignored_files ignored = {outline, .format = &emlio_format_folder};
    emlio_status rc = EMLIO_OK;
    for (size_t b = 0; b < outline->count && rc == EMLIO_OK; b++) {
        emlio_branch *branch = &outline->branches[b];
        if (b > 0)
            rc = emlio_outline_take_class(outline, branch, layout == EMLIO_LAYOUT_IMAGE_CLASSES,
                                          err);
        if (b > 0 && rc == EMLIO_OK)
            rc = emlio_shard_files_add(shards, emlio_shard_file_retain(branch->class), err);
        for (size_t i = 0; i < branch->files.count && rc == EMLIO_OK; i++)
            rc = emlio_ignored_files_add(&ignored, &branch->files.items[i], err);
    }
    emlio_ignored_files_finish(&ignored);
    if (rc != EMLIO_OK || emlio_source_names_classes(outline->options))
        return rc;
    return emlio_class_folders_examine(outline, err);
}

static emlio_status add_files(emlio_outline *outline, emlio_shard_files *shards, emlio_error *err)
{
    const emlio_folder *folder = outline->folder;
    emlio_folder where = *folder;
    where.store = folder->masks.store;
    where.path = folder->masks.path;
    where.stat = folder->masks_stat;
    where.split = NULL;
    emlio_outline masks = {0};
    emlio_status rc = emlio_outline_flatten(outline, err);
    if (rc == EMLIO_OK && where.store)
        rc = emlio_outline_begin(&masks, &where, err);
    if (rc == EMLIO_OK && where.store)
        rc = emlio_outline_walk(&masks, false, err);
    if (rc == EMLIO_OK && where.store)
        rc = emlio_outline_flatten(&masks, err);
    if (rc == EMLIO_OK) {
        emlio_layout_check_splits(outline, EMLIO_LAYOUT_FILES);
        rc = emlio_file_samples_add(outline, masks.branches ? &masks.branches->files : NULL, shards,
                                    err);
    }
    emlio_outline_free(&masks);
    return rc;
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(emlio_shard_file *const *)a)->name, (*(emlio_shard_file *const *)b)->name);
}

/* Images are not opened to see whether they are shards, since there may be millions. */
static emlio_status add_shard_files(emlio_outline *outline, emlio_shard_files *shards,
                                    emlio_error *err)
{
    size_t first = shards->count;
    emlio_status rc = emlio_outline_flatten(outline, err);
    const emlio_tree *tree = &outline->branches->files;
    for (size_t i = 0; i < tree->count && rc == EMLIO_OK; i++) {
        const emlio_tree_entry *file = &tree->items[i];
        if (file->medium == EMLIO_MEDIUM_IMAGE) {
            emlio_findings_ignore(outline->findings, file->path, "an image, beside shards");
            continue;
        }
        emlio_shard_file *shard =
            emlio_shard_file_new(tree->store, tree->root, file->path, &file->stat);
        if (shard)
            shard->hints = outline->options->hints;
        rc = emlio_shard_files_add(shards, shard, err);
    }
    if (shards->count > first)
        qsort(shards->items + first, shards->count - first, sizeof(emlio_shard_file *), by_name);
    return rc;
}

/* A split's folder is read as if it had been named, so that the folders in it are the classes. */
static emlio_status discover_split(const emlio_folder *outer, const char *name,
                                   emlio_shard_files *shards, emlio_error *err)
{
    emlio_folder inner = *outer;
    char *path = emlio_text_join_path(outer->path, name);
    if (!path)
        return emlio_fail_memory(err);
    inner.path = path;
    inner.split = emlio_source_one_split(outer->options);
    inner.within_split = inner.split && emlio_split_locate(name, inner.split) > 0;
    emlio_status rc = emlio_store_stat(inner.store, path, inner.watch, &inner.stat, err);
    if (rc == EMLIO_OK)
        rc = emlio_folder_discover(&inner, shards, err);
    free(path);
    return rc;
}

/* The one folder that is the chosen split, if the root's own entries show that. Then the others
 * need not be listed. */
static const emlio_branch *find_split(const emlio_outline *outline)
{
    const emlio_folder *folder = outline->folder;
    if (!emlio_folder_wants_one_split(folder) || folder->masks.store)
        return NULL;
    bool has_data = false;
    EMLIO_VEC_EACH (file, &outline->branches->files) {
        const char *name = file->path;
        if (emlio_filename_is_sidecar(name) || emlio_filename_is_metadata(name))
            continue;
        if (emlio_split_locate(name, folder->split) > 0)
            return NULL;
        has_data = true;
    }
    const emlio_branch *found = NULL;
    size_t count = 0;
    for (size_t i = 1; i < outline->count; i++) {
        const emlio_branch *b = &outline->branches[i];
        if (strcasecmp(b->folder.path, folder->split) == 0)
            return b;
        if (emlio_split_locate(b->folder.path, folder->split) > 0 && count++ == 0)
            found = b;
    }
    /* The only folder may be named as another split is, as in training_data/val. */
    if (outline->count == 2 && !has_data &&
        emlio_split_is_named(emlio_span_of(outline->branches[1].folder.path)))
        return &outline->branches[1];
    return count == 1 ? found : NULL;
}

/* A split may lack some classes, which must not shift its labels. So it is numbered by the classes
 * of the training split, if those include its own. */
static emlio_status add_missing_classes(const emlio_outline *outline, const emlio_branch *chosen,
                                        const emlio_shard_files *shards, size_t first,
                                        emlio_error *err)
{
    const emlio_shard_files classes = {shards->items + first, .count = shards->count - first};
    const emlio_folder *folder = outline->folder;
    const emlio_branch *train = outline->branches + 1, *end = outline->branches + outline->count;
    while (train < end && emlio_split_locate(train->folder.path, "train") == 0)
        train++;
    if (train == end || train == chosen || !emlio_is_shard(classes.items[0]) ||
        !emlio_shard_format(classes.items[0])->is_class)
        return EMLIO_OK;
    char *path = emlio_text_join_path(folder->path, train->folder.path);
    if (!path)
        return emlio_fail_memory(err);
    emlio_folder inner = *folder;
    inner.path = path;
    emlio_outline listed;
    emlio_status rc = emlio_outline_begin(&listed, &inner, err);
    emlio_findings *findings = outline->findings;
    emlio_strvec names = {0};
    for (size_t i = 1; i < listed.count; i++)
        findings->failed |= !emlio_strvec_add(&names, listed.branches[i].folder.path);
    bool included = names.count > classes.count;
    for (size_t i = 0; i < classes.count && included; i++)
        included = emlio_names_search(emlio_strvec_view(&names), classes.items[i]->name) >= 0;
    findings->failed |=
        included && !emlio_strvec_add_all(&findings->stated_classes, emlio_strvec_view(&names));
    emlio_strvec_free(&names);
    emlio_outline_free(&listed);
    free(path);
    return rc;
}

static void ignore_other_splits(const emlio_outline *outline, const emlio_branch *chosen)
{
    emlio_findings *findings = outline->findings;
    EMLIO_VEC_EACH (file, &outline->branches->files)
        emlio_split_ignore(findings, file->path, outline->folder->split);
    for (const emlio_branch *b = outline->branches + 1; b < outline->branches + outline->count; b++)
        if (b != chosen)
            emlio_split_ignore(findings, b->folder.path, outline->folder->split);
}

/* Adds the folders of the chosen splits, if they lie side by side and hold all the samples. If
 * they do not, as in cat/train and dog/train, the classes lie above them. */
static void find_split_folders(const emlio_outline *outline, emlio_strvec *found)
{
    const char *one = emlio_source_one_split(outline->options);
    emlio_findings *findings = outline->findings;
    emlio_names folders = EMLIO_NAMES(outline->subfolders);
    emlio_split_pair pair = emlio_splits_find(folders, true, findings);
    size_t parent = pair.parent;
    if (one && folders.count > 0) {
        parent = emlio_split_locate(folders.items[0], one);
        while (parent > 0 && folders.items[0][parent - 1] != '/')
            parent--;
    }
    bool apart = (!one && pair.first.size == 0) ||
                 emlio_branch_samples(outline->branches) > outline->branches->illustrations;
    for (size_t i = 0; i < folders.count && !apart; i++) {
        const char *path = folders.items[i];
        apart = strncmp(path, folders.items[0], parent) != 0 || strlen(path) <= parent;
        size_t end = apart ? 0 : parent + strcspn(path + parent, "/");
        apart |= one && emlio_split_locate(path, one) != end;
        findings->failed |= !emlio_strvec_take(found, strndup(path, end));
    }
    emlio_strvec_sort_unique(found);
    if (apart)
        emlio_strvec_free(found);
}

static bool lies_in_any(const char *path, const emlio_strvec *folders)
{
    for (size_t i = 0; i < folders->count; i++)
        if (emlio_text_starts(path, folders->items[i]) && path[strlen(folders->items[i])] == '/')
            return true;
    return false;
}

static emlio_status add_splits(const emlio_outline *outline, const emlio_strvec *folders,
                               emlio_shard_files *shards, emlio_error *err)
{
    emlio_ignored_files ignored = {outline, .format = &emlio_format_folder};
    emlio_status rc = EMLIO_OK;
    for (const emlio_branch *b = outline->branches; b < outline->branches + outline->count; b++)
        for (size_t i = 0; i < b->files.count && rc == EMLIO_OK; i++)
            if (!lies_in_any(b->files.items[i].path, folders))
                rc = emlio_ignored_files_add(&ignored, &b->files.items[i], err);
    emlio_ignored_files_finish(&ignored);
    for (size_t i = 0; i < folders->count && rc == EMLIO_OK; i++)
        rc = discover_split(outline->folder, folders->items[i], shards, err);
    return rc;
}

static emlio_status add_contents(emlio_outline *outline, emlio_shard_files *shards,
                                 emlio_error *err)
{
    emlio_layout layout;
    emlio_status rc = emlio_layout_choose(outline, &layout, err);
    if (rc != EMLIO_OK)
        return rc;
    if (layout == EMLIO_LAYOUT_SHARDS)
        return add_shard_files(outline, shards, err);
    if (layout == EMLIO_LAYOUT_FILES)
        return add_files(outline, shards, err);
    emlio_strvec splits = {0};
    if (outline->folder->split)
        find_split_folders(outline, &splits);
    rc = splits.count > 0 ? add_splits(outline, &splits, shards, err)
                          : add_classes(outline, layout, shards, err);
    emlio_strvec_free(&splits);
    return rc;
}

static bool is_empty(const emlio_outline *outline)
{
    for (const emlio_branch *b = outline->branches; b < outline->branches + outline->count; b++)
        if (b->class || b->files.count > 0)
            return false;
    return true;
}

/* The first of the root's entries. With `only_data`, less the sidecars and media. */
static emlio_strvec name_entries(const emlio_outline *outline, bool only_data)
{
    const size_t enough = 64;
    const emlio_tree *files = &outline->branches->files;
    size_t folders = EMLIO_MIN(outline->count, enough) - 1;
    emlio_strvec names = {0};
    for (size_t i = 0; i < folders + EMLIO_MIN(files->count, enough); i++) {
        const char *name =
            i < folders ? outline->branches[i + 1].folder.path : files->items[i - folders].path;
        if (!only_data ||
            (!emlio_filename_is_sidecar(name) && emlio_filename_medium(name) == EMLIO_MEDIUM_NONE))
            outline->findings->failed |= !emlio_strvec_add(&names, name);
    }
    return names;
}

static emlio_status walk_and_add(emlio_outline *outline, emlio_shard_files *shards,
                                 emlio_error *err)
{
    const emlio_folder *folder = outline->folder;
    bool one_split = emlio_folder_wants_one_split(folder);
    emlio_strvec seen = one_split ? name_entries(outline, false) : (emlio_strvec){0};
    emlio_status rc = outline->findings->failed
                          ? emlio_fail_memory(err)
                          : emlio_outline_walk(outline, emlio_layout_expects_classes(outline), err);
    if (rc == EMLIO_OK && !(one_split && is_empty(outline)))
        rc = add_contents(outline, shards, err);
    else if (rc == EMLIO_OK && !folder->matched)
        rc = emlio_split_fail_absent(emlio_strvec_view(&seen), folder->path, folder->split, err);
    emlio_strvec_free(&seen);
    return rc;
}

static bool holds_splits(const emlio_outline *outline)
{
    emlio_strvec names = name_entries(outline, true);
    bool found = emlio_splits_find(emlio_strvec_view(&names), false, outline->findings).first.size;
    emlio_strvec_free(&names);
    return found;
}

emlio_status emlio_folder_discover(const emlio_folder *folder, emlio_shard_files *shards,
                                   emlio_error *err)
{
    emlio_folder own = *folder;
    emlio_outline outline;
    emlio_status rc = emlio_outline_begin(&outline, &own, err);
    if (rc == EMLIO_OK && own.within_split && !holds_splits(&outline))
        own.split = NULL;
    const emlio_branch *split = rc == EMLIO_OK ? find_split(&outline) : NULL;
    size_t first = shards->count;
    if (split) {
        ignore_other_splits(&outline, split);
        rc = discover_split(&own, split->folder.path, shards, err);
    } else if (rc == EMLIO_OK) {
        rc = walk_and_add(&outline, shards, err);
    }
    if (split && rc == EMLIO_OK && shards->count > first)
        rc = add_missing_classes(&outline, split, shards, first, err);
    emlio_outline_free(&outline);
    return rc;
}
