#include "dataset/folder_outline.h"

#include <stdlib.h>

#include "base/files.h"
#include "base/text.h"
#include "dataset/mask_names.h"
#include "dataset/splits.h"
#include "format/members.h"
#include "format/name_words.h"

enum {
    MOST_ILLUSTRATIONS = 3, /* in a folder that is not meant for them */
    SIDECAR_REACH = 8,      /* how far from its sample one may sort */
    FOLDERS_SEARCHED_FOR_MASKS = 16
};

emlio_status emlio_outline_begin(emlio_outline *listing, const emlio_folder *folder,
                                 emlio_error *err)
{
    *listing = (emlio_outline){.folder = folder};
    emlio_tree top = {folder->store, .root = folder->path};
    emlio_status rc = emlio_tree_list(&top, folder->watch, err);
    emlio_tree_entry *entries = emlio_tree_entries(&top);
    size_t folders = 0, files = 0;
    for (size_t i = 0; i < emlio_tree_count(&top); i++)
        folders += entries[i].stat.kind == EMLIO_ENTRY_FOLDER;
    if (rc == EMLIO_OK && !(listing->branches = calloc(folders + 1, sizeof(emlio_branch))))
        rc = emlio_fail_memory(err);
    if (rc != EMLIO_OK) {
        emlio_tree_free(&top);
        return rc;
    }
    listing->count = 1;
    for (size_t i = 0; i < emlio_tree_count(&top); i++) {
        if (entries[i].stat.kind == EMLIO_ENTRY_FOLDER)
            listing->branches[listing->count++] =
                (emlio_branch){entries[i], .files = {folder->store, .root = folder->path}};
        else
            entries[files++] = entries[i];
    }
    top.entries.size = files * sizeof *entries;
    listing->branches[0] = (emlio_branch){{strdup(""), .stat = folder->stat}, .files = top};
    return listing->branches[0].folder.path ? EMLIO_OK : emlio_fail_memory(err);
}

static bool is_sample(const emlio_tree_entry *file)
{
    return file->medium > EMLIO_MEDIUM_ARRAY;
}

/* As a.txt, a.jpg.json and a_boxes.xml are after a.jpg. */
static bool is_named_after(const emlio_tree_entry *file, const emlio_tree_entry *sample)
{
    size_t stem = emlio_filename_stem(sample->path);
    return is_sample(sample) && sample->medium != file->medium &&
           strncmp(file->path, sample->path, stem) == 0 &&
           (file->path[stem] == '.' || (file->path[stem] == '_' && !is_sample(file)));
}

static bool is_sidecar(const emlio_tree_entry *files, size_t count, size_t number)
{
    for (size_t step = 1; step <= SIDECAR_REACH; step++)
        if ((step <= number && is_named_after(&files[number], &files[number - step])) ||
            (number + step < count && is_named_after(&files[number], &files[number + step])))
            return true;
    return false;
}

static uint64_t count_illustrations(const emlio_tree_entry *files, size_t count, uint64_t images)
{
    static const char *const meant[] = {"assets", "figures", "figs", "docs", "doc", "static", NULL};
    emlio_span path = emlio_span_of(files[0].path), top;
    if (files[0].folder_length > 0 && emlio_path_next(&path, &top) && emlio_word_is_any(top, meant))
        return images;
    uint64_t found = 0;
    for (size_t i = 0; i < count && images <= MOST_ILLUSTRATIONS; i++)
        found += files[i].medium == EMLIO_MEDIUM_IMAGE &&
                 emlio_filename_is_illustration(emlio_text_basename(files[i].path));
    return found;
}

/* The files are those of one folder. */
static bool outline_folder(emlio_branch *branch, emlio_tree_entry *files, size_t count)
{
    const emlio_tree_entry *first = NULL;
    uint64_t images = 0, recordings = 0;
    for (size_t i = 0; i < count; i++) {
        branch->media[files[i].medium]++;
        branch->bytes[files[i].medium] += files[i].stat.size;
        images += files[i].medium == EMLIO_MEDIUM_IMAGE;
        recordings += emlio_medium_is_recording(files[i].medium);
        if (!first && is_sample(&files[i]))
            first = &files[i];
    }
    if (!first)
        return true;
    for (size_t i = 0; i < count && images < count; i++) {
        files[i].sidecar = (files[i].medium != EMLIO_MEDIUM_IMAGE || recordings > 0) &&
                           is_sidecar(files, count, i);
        branch->sidecars += files[i].sidecar;
    }
    branch->illustrations += count_illustrations(files, count, images);
    const char *mask = branch->mask || branch->subfolders.count >= FOLDERS_SEARCHED_FOR_MASKS
                           ? NULL
                           : emlio_mask_names_find(files, count);
    if (mask && !(branch->mask = strdup(mask)))
        return false;
    return emlio_strvec_take(&branch->subfolders, strndup(first->path, first->folder_length)) &&
           emlio_strvec_add(&branch->firsts, first->path);
}

static emlio_status outline(emlio_branch *branch, emlio_error *err)
{
    emlio_tree_entry *files = emlio_tree_entries(&branch->files);
    for (size_t first = 0, end = 0, count = emlio_tree_count(&branch->files); first < count;
         first = end) {
        size_t length = files[first].folder_length;
        while (end < count && files[end].folder_length == length &&
               memcmp(files[end].path, files[first].path, length) == 0)
            end++;
        if (!outline_folder(branch, files + first, end - first))
            return emlio_fail_memory(err);
    }
    return EMLIO_OK;
}

static bool belongs_in_class(const emlio_outline *listing, const emlio_tree_entry *file,
                             bool images)
{
    if (!images)
        return emlio_medium_is_recording(file->medium);
    return file->medium == EMLIO_MEDIUM_IMAGE &&
           (!emlio_source_names_classes(listing->folder->settings) ||
            emlio_filename_is_torchvision_image(file->path));
}

emlio_status emlio_outline_take_class(const emlio_outline *listing, emlio_branch *branch,
                                      bool images, emlio_error *err)
{
    if (branch->class)
        return EMLIO_OK;
    emlio_tree *tree = &branch->files;
    emlio_shard_file *class = branch->class =
        emlio_shard_file_new(tree->store, tree->root, branch->folder.path, &branch->folder.stat);
    if (!class)
        return emlio_fail_memory(err);
    emlio_tree_entry *entries = emlio_tree_entries(tree);
    emlio_status rc = EMLIO_OK;
    size_t others = 0;
    class->index.container = &emlio_container_folder;
    class->stat.version = class->stat.stamp = 0;
    for (size_t i = 0; i < emlio_tree_count(tree); i++) {
        emlio_tree_entry entry = entries[i];
        if (rc != EMLIO_OK || !belongs_in_class(listing, &entry, images)) {
            entries[others++] = entry;
            continue;
        }
        char field[EMLIO_MAX_EXTENSION + 1];
        emlio_member file = {
            emlio_span_of(images ? "image" : emlio_filename_field(entry.path, field)),
            .size = entry.stat.size};
        rc = emlio_members_add(&class->index, emlio_span_of(entry.path), &file, 1,
                               (uint32_t)entry.stat.version, err);
        emlio_stat_cover_file(&class->stat, &entry.stat);
        free(entry.path);
    }
    emlio_stat_cover(&class->stat, class->index.fingerprint, class->index.fingerprint);
    tree->entries.size = others * sizeof *entries;
    if (others == 0)
        emlio_bytes_free(&tree->entries);
    emlio_bytes_shrink(&tree->entries);
    emlio_index_shrink(&class->index);
    return rc;
}

static emlio_status walk_branch(emlio_parallel *run, void *context, size_t number, emlio_error *err)
{
    const emlio_outline *listing = context;
    emlio_branch *branch = &listing->branches[number + 1];
    emlio_status rc =
        emlio_tree_walk(&branch->files, &listing->folder->stat, &branch->folder, run, err);
    if (rc != EMLIO_OK || !listing->take_images || (rc = outline(branch, err)) != EMLIO_OK)
        return rc;
    return emlio_branch_is_of_images(branch) ? emlio_outline_take_class(listing, branch, true, err)
                                             : EMLIO_OK;
}

/* Whether any file was left out. */
static bool keep_split(emlio_tree *tree, const emlio_split_filter *filter, emlio_findings *findings)
{
    emlio_tree_entry *entries = emlio_tree_entries(tree);
    size_t kept = 0, count = emlio_tree_count(tree);
    for (size_t i = 0; i < count; i++) {
        if (emlio_split_filter_takes(filter, entries[i].path)) {
            entries[kept++] = entries[i];
            continue;
        }
        emlio_split_ignore(findings, entries[i].path, filter->split);
        free(entries[i].path);
    }
    tree->entries.size = kept * sizeof *entries;
    return kept < count;
}

static void free_branch(emlio_branch *branch)
{
    emlio_shard_file_release(branch->class);
    emlio_tree_free(&branch->files);
    emlio_strvec_free(&branch->subfolders);
    emlio_strvec_free(&branch->firsts);
    free(branch->folder.path);
    free(branch->mask);
}

/* Such a folder would be an empty class, and shift the labels. */
static bool is_cache_folder(const emlio_outline *listing, const emlio_branch *branch)
{
    const emlio_folder *folder = listing->folder;
    if (branch->class || emlio_tree_count(&branch->files) > 0)
        return false;
    for (size_t i = 0; i < branch->files.litter.count; i++)
        if (emlio_filename_is_cached(emlio_text_basename(branch->files.litter.items[i])))
            return true;
    if (!folder->index_dir || !folder->store->caps.local_paths)
        return false;
    char *path = emlio_text_join_path(folder->path, branch->folder.path);
    bool within = path && emlio_lies_within(folder->index_dir, path);
    emlio_outline_findings(listing)->failed |= !path;
    free(path);
    return within;
}

static void note_skipped(const emlio_tree *tree, emlio_manifest *manifest)
{
    for (size_t i = 0; i < tree->litter.count; i++)
        emlio_findings_ignore(&manifest->findings, tree->litter.items[i], EMLIO_IGNORED_JUNK);
    for (size_t i = 0; i < tree->loops.count; i++)
        emlio_manifest_warn(manifest,
                            "%s is a loop of symbolic links: it leads to a folder that contains "
                            "it, and is not followed",
                            tree->loops.items[i]);
}

/* Drops the branches that are not part of the data, even as empty classes. */
static void sift(emlio_outline *listing)
{
    const emlio_folder *folder = listing->folder;
    bool one_split = emlio_folder_wants_one_split(folder);
    emlio_split_filter filter = {.split = folder->split};
    for (const emlio_branch *b = listing->branches;
         one_split && b < listing->branches + listing->count; b++)
        for (size_t i = 0; i < emlio_tree_count(&b->files); i++)
            emlio_split_filter_see(&filter, emlio_tree_entries(&b->files)[i].path);
    size_t kept = 0;
    for (size_t i = 0; i < listing->count; i++) {
        emlio_branch *branch = &listing->branches[i];
        note_skipped(&branch->files, folder->manifest);
        bool thinned =
            one_split && keep_split(&branch->files, &filter, &folder->manifest->findings);
        /* A class with nothing in this split keeps its number. Another split is no class. */
        bool other_split = thinned && emlio_tree_count(&branch->files) == 0 &&
                           emlio_split_is_named(emlio_span_of(branch->folder.path));
        if (i > 0 && (other_split || branch->folder.stat.identity == folder->stat.identity ||
                      is_cache_folder(listing, branch)))
            free_branch(branch);
        else
            listing->branches[kept++] = *branch;
    }
    listing->count = kept;
}

emlio_status emlio_outline_walk(emlio_outline *listing, bool take_images, emlio_error *err)
{
    listing->take_images = take_images;
    emlio_status rc = listing->count == 1
                          ? EMLIO_OK
                          : emlio_parallel_for(walk_branch, listing, listing->count - 1, "listing",
                                               listing->folder->watch, err);
    if (rc == EMLIO_OK)
        sift(listing);
    for (size_t i = 0; i < (take_images ? 1 : listing->count) && rc == EMLIO_OK; i++)
        rc = outline(&listing->branches[i], err);
    return rc;
}

emlio_status emlio_outline_flatten(emlio_outline *listing, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (size_t i = 1; i < listing->count && rc == EMLIO_OK; i++)
        rc = emlio_tree_absorb(&listing->branches[0].files, &listing->branches[i].files, err);
    return rc;
}

emlio_names emlio_outline_folders(const emlio_outline *listing, bool deep, emlio_bytes *room)
{
    for (size_t i = 1; i < listing->count; i++) {
        const emlio_branch *branch = &listing->branches[i];
        if (!deep)
            emlio_bytes_add(room, &branch->folder.path, sizeof(char *));
        else if (branch->subfolders.count > 0)
            emlio_bytes_add(room, branch->subfolders.items,
                            branch->subfolders.count * sizeof(char *));
    }
    emlio_outline_findings(listing)->failed |= room->failed;
    return (emlio_names){room->size / sizeof(char *), (const char *const *)(void *)room->data};
}

void emlio_outline_free(emlio_outline *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free_branch(&listing->branches[i]);
    free(listing->branches);
}
