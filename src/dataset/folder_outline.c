#include "dataset/folder_outline.h"

#include "base/files.h"
#include "base/text.h"
#include "dataset/mask_names.h"
#include "dataset/splits.h"
#include "format/name_words.h"
#include "store/walk.h"

enum {
    MAX_ILLUSTRATIONS = 3, /* in a folder that is not meant for them */
    SIDECAR_REACH = 8,     /* how far from its sample one may sort */
    FOLDERS_SEARCHED_FOR_MASKS = 16
};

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
        return EMLIO_COMPARE(a->folder_length, b->folder_length);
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

static void free_tree(emlio_tree *tree)
{
    EMLIO_VEC_EACH (entry, tree)
        free(entry->path);
    free(tree->items);
    emlio_strvec_free(&tree->loops);
    emlio_strvec_free(&tree->junk);
}

emlio_status emlio_outline_begin(emlio_outline *outline, const emlio_folder *folder,
                                 emlio_error *err)
{
    *outline = (emlio_outline){folder, folder->path, folder->options,
                               .findings = &folder->manifest->findings};
    const emlio_tree empty = {.store = folder->store, .root = folder->path};
    emlio_tree top = empty;
    emlio_status rc = walk_tree(&top, (emlio_walk_folder){.path = ""}, NULL, folder->watch, err);
    size_t folders = 0, files = 0;
    EMLIO_VEC_EACH (entry, &top)
        folders += entry->stat.kind == EMLIO_ENTRY_FOLDER;
    outline->branches = rc == EMLIO_OK ? calloc(folders + 1, sizeof(emlio_branch)) : NULL;
    if (!outline->branches) {
        free_tree(&top);
        return rc == EMLIO_OK ? emlio_fail_memory(err) : rc;
    }
    outline->count = 1;
    EMLIO_VEC_EACH (entry, &top) {
        if (entry->stat.kind == EMLIO_ENTRY_FOLDER)
            outline->branches[outline->count++] = (emlio_branch){*entry, .files = empty};
        else
            top.items[files++] = *entry;
    }
    top.count = files;
    outline->branches[0] = (emlio_branch){{strdup(""), .stat = folder->stat}, .files = top};
    return outline->branches[0].folder.path ? EMLIO_OK : emlio_fail_memory(err);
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
    for (size_t i = 0; i < count && images <= MAX_ILLUSTRATIONS; i++)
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

static emlio_status outline_branch(emlio_branch *branch, emlio_error *err)
{
    emlio_tree_entry *files = branch->files.items;
    for (size_t first = 0, end = 0, count = branch->files.count; first < count; first = end) {
        size_t length = files[first].folder_length;
        while (end < count && files[end].folder_length == length &&
               memcmp(files[end].path, files[first].path, length) == 0)
            end++;
        if (!outline_folder(branch, files + first, end - first))
            return emlio_fail_memory(err);
    }
    return EMLIO_OK;
}

static bool belongs_in_class(const emlio_outline *outline, const emlio_tree_entry *file,
                             bool images)
{
    if (!images)
        return emlio_medium_is_recording(file->medium);
    return file->medium == EMLIO_MEDIUM_IMAGE && (!emlio_source_names_classes(outline->options) ||
                                                  emlio_filename_is_torchvision_image(file->path));
}

emlio_status emlio_outline_take_class(const emlio_outline *outline, emlio_branch *branch,
                                      bool images, emlio_error *err)
{
    if (branch->class)
        return EMLIO_OK;
    emlio_tree *tree = &branch->files;
    emlio_shard_file *class = branch->class =
        emlio_shard_file_new(tree->store, tree->root, branch->folder.path, &branch->folder.stat);
    if (!class)
        return emlio_fail_memory(err);
    emlio_status rc = EMLIO_OK;
    size_t others = 0;
    class->index.container = &emlio_container_folder;
    class->stat.version = class->stat.stamp = 0;
    for (size_t i = 0; i < tree->count; i++) {
        emlio_tree_entry entry = tree->items[i];
        if (rc != EMLIO_OK || !belongs_in_class(outline, &entry, images)) {
            tree->items[others++] = entry;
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
    /* What is left is usually little, and a million entries must not be held on to. */
    emlio_tree_entry *shrunk = reallocarray(tree->items, others + 1, sizeof *shrunk);
    tree->count = others;
    if (shrunk) {
        tree->items = shrunk;
        tree->capacity = others + 1;
    }
    emlio_index_shrink(&class->index);
    return rc;
}

static emlio_status walk_branch(emlio_parallel *run, void *context, size_t number, emlio_error *err)
{
    const emlio_outline *outline = context;
    emlio_branch *branch = &outline->branches[number + 1];
    emlio_walk_folder top = {.identity = outline->folder->stat.identity};
    emlio_walk_folder start = {.path = branch->folder.path,
                               .identity = branch->folder.stat.identity,
                               .depth = 1,
                               .parent = &top};
    emlio_status rc = walk_tree(&branch->files, start, run, NULL, err);
    if (rc != EMLIO_OK || !outline->take_images)
        return rc;
    rc = outline_branch(branch, err);
    if (rc != EMLIO_OK || !emlio_branch_is_of_images(branch))
        return rc;
    return emlio_outline_take_class(outline, branch, true, err);
}

/* Whether any file was left out. */
static bool keep_split(emlio_tree *tree, const emlio_split_filter *filter, emlio_findings *findings)
{
    size_t count = tree->count;
    tree->count = 0;
    for (emlio_tree_entry *file = tree->items; file && file < tree->items + count; file++) {
        if (emlio_split_filter_takes(filter, file->path)) {
            tree->items[tree->count++] = *file;
            continue;
        }
        emlio_split_ignore(findings, file->path, filter->split);
        free(file->path);
    }
    return tree->count < count;
}

static void free_branch(emlio_branch *branch)
{
    emlio_shard_file_release(branch->class);
    free_tree(&branch->files);
    emlio_strvec_free(&branch->subfolders);
    emlio_strvec_free(&branch->firsts);
    free(branch->folder.path);
    free(branch->mask);
}

/* Such a folder would be an empty class, and shift the labels. */
static bool is_cache_folder(const emlio_outline *outline, const emlio_branch *branch)
{
    const emlio_folder *folder = outline->folder;
    if (branch->class || branch->files.count > 0)
        return false;
    EMLIO_VEC_EACH (junk, &branch->files.junk)
        if (emlio_filename_is_cached(emlio_text_basename(*junk)))
            return true;
    if (!folder->index_dir || !folder->store->caps.local_paths)
        return false;
    char *path = emlio_text_join_path(folder->path, branch->folder.path);
    bool within = path && emlio_lies_within(folder->index_dir, path);
    outline->findings->failed |= !path;
    free(path);
    return within;
}

static void note_skipped(const emlio_tree *tree, emlio_manifest *manifest)
{
    for (size_t i = 0; i < tree->junk.count; i++)
        emlio_findings_ignore(&manifest->findings, tree->junk.items[i], EMLIO_IGNORED_JUNK);
    for (size_t i = 0; i < tree->loops.count; i++)
        emlio_manifest_warn(manifest,
                            "%s is a loop of symbolic links: it leads to a folder that contains "
                            "it, and is not followed",
                            tree->loops.items[i]);
}

/* Drops the branches that are not part of the data, even as empty classes. */
static void drop_non_data(emlio_outline *outline)
{
    const emlio_folder *folder = outline->folder;
    bool one_split = emlio_folder_wants_one_split(folder);
    emlio_split_filter filter = {.split = folder->split};
    for (size_t i = 0; one_split && i < outline->count; i++)
        EMLIO_VEC_EACH (file, &outline->branches[i].files)
            emlio_split_filter_see(&filter, file->path);
    size_t kept = 0;
    for (size_t i = 0; i < outline->count; i++) {
        emlio_branch *branch = &outline->branches[i];
        note_skipped(&branch->files, folder->manifest);
        bool thinned = one_split && keep_split(&branch->files, &filter, outline->findings);
        /* A class with nothing in this split keeps its number. Another split is no class. */
        bool other_split = thinned && branch->files.count == 0 &&
                           emlio_split_is_named(emlio_span_of(branch->folder.path));
        if (i > 0 && (other_split || branch->folder.stat.identity == folder->stat.identity ||
                      is_cache_folder(outline, branch)))
            free_branch(branch);
        else
            outline->branches[kept++] = *branch;
    }
    outline->count = kept;
}

emlio_status emlio_outline_walk(emlio_outline *outline, bool take_images, emlio_error *err)
{
    outline->take_images = take_images;
    emlio_status rc = emlio_parallel_for(walk_branch, outline, outline->count - 1, "listing",
                                         outline->folder->watch, err);
    if (rc == EMLIO_OK)
        drop_non_data(outline);
    for (size_t i = 0; i < (take_images ? 1 : outline->count) && rc == EMLIO_OK; i++)
        rc = outline_branch(&outline->branches[i], err);
    for (size_t i = 1; i < outline->count; i++) {
        EMLIO_VEC_PUSH(&outline->folders, outline->branches[i].folder.path);
        EMLIO_VEC_EACH (path, &outline->branches[i].subfolders)
            EMLIO_VEC_PUSH(&outline->subfolders, *path);
    }
    bool failed = outline->folders.failed || outline->subfolders.failed;
    return rc == EMLIO_OK && failed ? emlio_fail_memory(err) : rc;
}

emlio_status emlio_outline_flatten(emlio_outline *outline, emlio_error *err)
{
    emlio_tree *all = &outline->branches->files;
    for (size_t i = 1; i < outline->count; i++) {
        emlio_tree *files = &outline->branches[i].files;
        size_t before = all->count;
        EMLIO_VEC_EACH (file, files)
            EMLIO_VEC_PUSH(all, *file);
        if (all->failed) {
            all->count = before;
            return emlio_fail_memory(err);
        }
        free(files->items);
        files->items = NULL;
        files->count = files->capacity = 0;
    }
    return EMLIO_OK;
}

void emlio_outline_free(emlio_outline *outline)
{
    for (size_t i = 0; i < outline->count; i++)
        free_branch(&outline->branches[i]);
    free(outline->branches);
    free(outline->folders.items);
    free(outline->subfolders.items);
}
