#include "dataset/discover.h"

#include <limits.h>
#include <stdio.h>

#include "base/files.h"
#include "base/text.h"
#include "dataset/folder.h"
#include "dataset/splits.h"
#include "format/filename.h"

typedef struct discovery {
    emlio_indexer *indexer;
    emlio_shard_files *files;
    emlio_manifest *manifest;
    emlio_pattern *patterns;
    emlio_source_paths paths;
} discovery;

static void collect_paths(discovery *d, emlio_pattern *pattern)
{
    EMLIO_VEC_EACH (path, &pattern->paths) {
        const char *name = emlio_text_basename(*path), *relative = *path + pattern->root_length;
        /* A wildcard finds a hidden name only if it asks for one. */
        if (pattern->wildcard &&
            ((name[0] != '.' && emlio_filename_is_junk(name)) || emlio_filename_is_cached(name) ||
             emlio_filename_lies_in_junk(relative)))
            emlio_findings_ignore(&d->manifest->findings, relative, EMLIO_IGNORED_JUNK);
        else
            EMLIO_VEC_PUSH(&d->paths, (emlio_source_path){pattern, .path = path});
    }
}

/* Finds the annotation file or the folder of masks. */
static emlio_status find_beside(const discovery *d, const char *source, emlio_entry_kind kind,
                                emlio_root *root, emlio_stat *stat, emlio_error *err)
{
    char *expanded = emlio_expand_home(source);
    emlio_status rc = expanded ? emlio_store_open(d->indexer->front, expanded, d->indexer->timeout,
                                                  &root->store, &root->path, err)
                               : emlio_fail_memory(err);
    free(expanded);
    if (rc == EMLIO_OK)
        rc = emlio_store_stat(root->store, root->path, d->indexer->watch, stat, err);
    if (rc == EMLIO_OK && stat->kind != kind)
        return emlio_fail(err, EMLIO_EINVAL, "%s is not a %s", root->path,
                          kind == EMLIO_ENTRY_FILE ? "file, as annotations must be"
                                                   : "folder of masks");
    return rc;
}

static emlio_status index_annotations(const discovery *d, const char *source,
                                      emlio_shard_file **out, emlio_error *err)
{
    emlio_root root = {0};
    emlio_stat stat;
    emlio_status rc = find_beside(d, source, EMLIO_ENTRY_FILE, &root, &stat, err);
    emlio_shard_file *file = *out =
        rc == EMLIO_OK ? emlio_shard_file_new(root.store, "", root.path, &stat) : NULL;
    emlio_store_release(root.store);
    free(root.path);
    if (!file)
        return rc == EMLIO_OK ? emlio_fail_memory(err) : rc;
    file->hints.container = &emlio_container_coco;
    file->named = true;
    rc = emlio_indexer_run(d->indexer, &(emlio_shard_files){out, .count = 1}, err);
    if (rc == EMLIO_OK && !emlio_is_shard(file))
        return emlio_fail(err, EMLIO_ESOURCE, "%s is %s", file->path, file->what.text);
    return rc;
}

static emlio_status add_folder(discovery *d, const emlio_source_path *found, bool within_split,
                               emlio_error *err)
{
    const emlio_source_options *options = &found->pattern->options;
    emlio_folder folder = {.store = found->pattern->store,
                           .path = *found->path,
                           .stat = found->stat,
                           .options = options,
                           .split = options->split,
                           .within_split = within_split,
                           .matched = found->pattern->wildcard,
                           .index_dir = d->indexer->folder,
                           .watch = d->indexer->watch,
                           .manifest = d->manifest};
    emlio_shard_file *annotations = NULL;
    emlio_root *masks = &folder.masks;
    emlio_status rc = EMLIO_OK;
    if (options->masks)
        rc = find_beside(d, options->masks, EMLIO_ENTRY_FOLDER, masks, &folder.masks_stat, err);
    if (rc == EMLIO_OK && masks->store &&
        masks->store->caps.local_paths != folder.store->caps.local_paths)
        rc = emlio_fail(err, EMLIO_EINVAL, "%s and %s must both be paths, or both be URLs",
                        folder.path, folder.masks.path);
    if (rc == EMLIO_OK && options->annotations)
        rc = index_annotations(d, options->annotations, &annotations, err);
    folder.annotations = annotations;
    if (rc == EMLIO_OK)
        rc = emlio_folder_discover(&folder, d->files, err);
    emlio_shard_file_release(annotations);
    emlio_store_release(folder.masks.store);
    free(folder.masks.path);
    return rc;
}

static emlio_status add_file(discovery *d, const emlio_source_path *found, emlio_error *err)
{
    const emlio_pattern *pattern = found->pattern;
    if (emlio_source_names_files(&pattern->options))
        return emlio_fail(err, EMLIO_EINVAL, "%s is not a folder", *found->path);
    char *root = strndup(*found->path, pattern->root_length);
    const char *name = *found->path + pattern->root_length;
    emlio_shard_file *file =
        root ? emlio_shard_file_new(pattern->store, root, name, &found->stat) : NULL;
    free(root);
    if (file) {
        file->named = !pattern->wildcard;
        file->hints = pattern->options.hints;
    }
    return emlio_shard_files_add(d->files, file, err);
}

static bool is_named_as_split(const char *folder, const char *split)
{
    char name[NAME_MAX + 1];
    size_t end = emlio_text_path_length(folder), start = end;
    while (start > 0 && folder[start - 1] != '/')
        start--;
    snprintf(name, sizeof name, "%.*s", (int)(end - start), folder + start);
    return emlio_split_locate(name, split) > 0 && emlio_split_is_all_of(emlio_span_of(name));
}

/* A folder whose name says nothing is searched for the split, as is one that is the whole source.
 * `*within_split` tells whether the path's own name is that of the split. */
static bool is_in_split(discovery *d, const emlio_source_path *found,
                        const emlio_split_filter *filter, bool *within_split)
{
    const emlio_pattern *pattern = found->pattern;
    const char *name = *found->path + pattern->root_length;
    bool is_folder = found->stat.kind == EMLIO_ENTRY_FOLDER;
    if (is_folder && !pattern->wildcard && pattern->paths.count == 1) {
        *within_split = is_named_as_split(*found->path, filter->split);
        return true;
    }
    *within_split = emlio_split_filter_takes(filter, name);
    if (*within_split || (is_folder && !emlio_split_is_named(emlio_span_of(name))))
        return true;
    emlio_split_ignore(&d->manifest->findings, name, filter->split);
    return false;
}

static emlio_status add_path(discovery *d, const emlio_source_path *found, bool within_split,
                             emlio_error *err)
{
    size_t first = d->files->count;
    emlio_status rc = found->stat.kind == EMLIO_ENTRY_FOLDER
                          ? add_folder(d, found, within_split, err)
                          : add_file(d, found, err);
    for (size_t i = first; i < d->files->count; i++) {
        emlio_shard_file *file = d->files->items[i];
        file->source = (size_t)(found->pattern - d->patterns);
        file->any_format =
            file->hints.container ||
            (file->named && !emlio_filename_is_sidecar(emlio_text_basename(file->name)));
    }
    /* In a list, it may be a disk that is not mounted. */
    if (rc == EMLIO_OK && d->files->count == first && !found->pattern->wildcard)
        emlio_findings_refuse(&d->manifest->findings, EMLIO_ESOURCE,
                              "%s: no samples were found: %s", *found->path, EMLIO_EXPECTED_FILES);
    return rc;
}

/* Adds the paths of one source. The files that a pattern matches are judged as shards later. */
static emlio_status add_source(discovery *d, const emlio_source_path *paths, size_t count,
                               emlio_error *err)
{
    const emlio_pattern *pattern = paths->pattern;
    const char *split = emlio_source_one_split(&pattern->options);
    emlio_findings *findings = &d->manifest->findings;
    emlio_strvec names = {0}, taken = {0};
    size_t first = d->files->count;
    emlio_split_filter filter = {.split = split};
    for (size_t i = 0; i < count && split; i++)
        emlio_split_filter_see(&filter, *paths[i].path + pattern->root_length);
    emlio_status rc = EMLIO_OK;
    for (const emlio_source_path *found = paths; found < paths + count && rc == EMLIO_OK; found++) {
        size_t before = d->files->count;
        const char *name = *found->path + pattern->root_length;
        bool within_split = false;
        if (!split || is_in_split(d, found, &filter, &within_split))
            rc = add_path(d, found, within_split, err);
        findings->failed |= split && !emlio_strvec_add(&names, name);
        if (pattern->wildcard && d->files->count > before &&
            (found->stat.kind == EMLIO_ENTRY_FOLDER ||
             !emlio_filename_is_sidecar(emlio_text_basename(name))))
            findings->failed |= !emlio_strvec_add(&taken, name);
    }
    char *root = strndup(pattern->paths.items[0], pattern->root_length);
    const char *where = root && *root ? root : ".";
    emlio_splits_check(emlio_strvec_view(&taken), false, where, &pattern->options, findings);
    if (rc == EMLIO_OK && split && d->files->count == first)
        rc = emlio_split_fail_absent(emlio_strvec_view(&names), where, split, err);
    free(root);
    emlio_strvec_free(&names);
    emlio_strvec_free(&taken);
    return rc;
}

emlio_status emlio_discover(emlio_pattern *patterns, size_t pattern_count, emlio_indexer *indexer,
                            emlio_shard_files *files, emlio_manifest *manifest, emlio_error *err)
{
    discovery d = {indexer, files, manifest, .patterns = patterns};
    for (size_t i = 0; i < pattern_count; i++)
        collect_paths(&d, &patterns[i]);
    emlio_status rc = emlio_source_paths_stat(&d.paths, indexer->watch, err);
    const emlio_source_path *paths = d.paths.items;
    for (size_t first = 0, end = 0; first < d.paths.count && rc == EMLIO_OK; first = end) {
        while (end < d.paths.count && paths[end].pattern == paths[first].pattern)
            end++;
        rc = add_source(&d, paths + first, end - first, err);
    }
    free(d.paths.items);
    return rc;
}
