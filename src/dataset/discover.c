#include "dataset/discover.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/home.h"
#include "base/parallel_for.h"
#include "base/text.h"
#include "dataset/folder.h"
#include "dataset/splits.h"
#include "format/filename.h"

/* A path that a source stands for. */
typedef struct lead {
    const emlio_pattern *location;
    char **path;
    emlio_stat stat;
    bool within_split; /* its own name is that of the chosen split */
} lead;

typedef struct survey {
    emlio_indexer *indexer;
    emlio_shard_files *parts;
    emlio_manifest *manifest;
    emlio_pattern *locations;
    emlio_bytes leads;
} survey;

static lead *lead_at(const survey *s, size_t number)
{
    return (lead *)(void *)s->leads.data + number;
}

static void add_leads(survey *s, emlio_pattern *location)
{
    for (size_t i = 0; i < location->paths.count; i++) {
        /* A wildcard finds a hidden name only if it asks for one. */
        const char *path = location->paths.items[i], *name = emlio_text_basename(path);
        if (location->wildcard &&
            ((name[0] != '.' && emlio_filename_is_junk(name)) || emlio_filename_is_cached(name) ||
             emlio_filename_lies_in_junk(path + location->root_length)))
            emlio_findings_ignore(&s->manifest->findings, path + location->root_length,
                                  EMLIO_IGNORED_JUNK);
        else
            emlio_bytes_add(&s->leads, &(lead){location, .path = &location->paths.items[i]},
                            sizeof(lead));
    }
}

static emlio_status stat_lead(emlio_parallel *run, void *context, size_t number, emlio_error *err)
{
    lead *l = lead_at(context, number);
    return emlio_pattern_stat_path(l->location->store, l->path, emlio_parallel_watch(run), &l->stat,
                                   err);
}

/* Finds the annotation file or the folder of masks. */
static emlio_status find_beside(const survey *s, const char *location, emlio_entry_kind kind,
                                emlio_root *address, emlio_stat *stat, emlio_error *err)
{
    char *expanded = emlio_expand_home(location);
    emlio_status rc = expanded ? emlio_store_open(s->indexer->front, expanded, s->indexer->timeout,
                                                  &address->store, &address->path, err)
                               : emlio_fail_memory(err);
    free(expanded);
    if (rc == EMLIO_OK)
        rc = emlio_store_stat(address->store, address->path, s->indexer->watch, stat, err);
    if (rc == EMLIO_OK && stat->kind != kind)
        return emlio_fail(err, EMLIO_EINVAL, "%s is not a %s", address->path,
                          kind == EMLIO_ENTRY_FILE ? "file, as annotations must be"
                                                   : "folder of masks");
    return rc;
}

static emlio_status index_annotations(const survey *s, const char *location, emlio_shard_file **out,
                                      emlio_error *err)
{
    emlio_root address = {0};
    emlio_stat stat;
    emlio_status rc = find_beside(s, location, EMLIO_ENTRY_FILE, &address, &stat, err);
    emlio_shard_file *part = *out =
        rc == EMLIO_OK ? emlio_shard_file_new(address.store, "", address.path, &stat) : NULL;
    emlio_store_release(address.store);
    free(address.path);
    if (!part)
        return rc == EMLIO_OK ? emlio_fail_memory(err) : rc;
    part->hints.container = &emlio_container_coco;
    part->named = true;
    rc = emlio_indexer_run(s->indexer, &(emlio_shard_files){out, 1, 1}, err);
    if (rc == EMLIO_OK && !emlio_is_shard(part))
        return emlio_fail(err, EMLIO_ESOURCE, "%s is %s", part->path, part->what.text);
    return rc;
}

static emlio_status add_folder(survey *s, const lead *l, emlio_error *err)
{
    const emlio_source_options *settings = &l->location->settings;
    emlio_folder folder = {.store = l->location->store,
                           .path = *l->path,
                           .stat = l->stat,
                           .settings = settings,
                           .split = settings->split,
                           .within_split = l->within_split,
                           .matched = l->location->wildcard,
                           .index_dir = s->indexer->folder,
                           .watch = s->indexer->watch,
                           .manifest = s->manifest};
    emlio_shard_file *annotations = NULL;
    emlio_status rc = EMLIO_OK;
    if (settings->masks)
        rc = find_beside(s, settings->masks, EMLIO_ENTRY_FOLDER, &folder.masks, &folder.masks_stat,
                         err);
    if (rc == EMLIO_OK && settings->masks &&
        folder.masks.store->caps.local_paths != folder.store->caps.local_paths)
        rc = emlio_fail(err, EMLIO_EINVAL, "%s and %s must both be paths, or both be URLs",
                        folder.path, folder.masks.path);
    if (rc == EMLIO_OK && settings->annotations)
        rc = index_annotations(s, settings->annotations, &annotations, err);
    folder.annotations = annotations;
    if (rc == EMLIO_OK)
        rc = emlio_folder_discover(&folder, s->parts, err);
    emlio_shard_file_release(annotations);
    emlio_store_release(folder.masks.store);
    free(folder.masks.path);
    return rc;
}

static emlio_status add_file(survey *s, const lead *l, emlio_error *err)
{
    const emlio_pattern *location = l->location;
    if (emlio_source_names_files(&location->settings))
        return emlio_fail(err, EMLIO_EINVAL, "%s is not a folder", *l->path);
    char *root = strndup(*l->path, location->root_length);
    emlio_shard_file *part = root ? emlio_shard_file_new(location->store, root,
                                                         *l->path + location->root_length, &l->stat)
                                  : NULL;
    free(root);
    if (part) {
        part->named = !location->wildcard;
        part->hints = location->settings.hints;
    }
    return emlio_shard_files_add(s->parts, part, err);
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
 */
static bool is_in_split(survey *s, lead *l, const emlio_split_filter *filter)
{
    const emlio_pattern *location = l->location;
    const char *name = *l->path + location->root_length;
    bool is_folder = l->stat.kind == EMLIO_ENTRY_FOLDER;
    if (is_folder && !location->wildcard && location->paths.count == 1) {
        l->within_split = is_named_as_split(*l->path, filter->split);
        return true;
    }
    l->within_split = emlio_split_filter_takes(filter, name);
    if (l->within_split || (is_folder && !emlio_split_is_named(emlio_span_of(name))))
        return true;
    emlio_split_ignore(&s->manifest->findings, name, filter->split);
    return false;
}

static emlio_status follow(survey *s, const lead *l, emlio_error *err)
{
    size_t first = s->parts->count;
    emlio_status rc = (l->stat.kind == EMLIO_ENTRY_FOLDER ? add_folder : add_file)(s, l, err);
    for (size_t i = first; i < s->parts->count; i++) {
        emlio_shard_file *part = s->parts->items[i];
        part->source = (size_t)(l->location - s->locations);
        part->any_format =
            part->hints.container ||
            (part->named && !emlio_filename_is_sidecar(emlio_text_basename(part->name)));
    }
    /* In a list, it may be a disk that is not mounted. */
    if (rc == EMLIO_OK && s->parts->count == first && !l->location->wildcard)
        emlio_findings_refuse(&s->manifest->findings, EMLIO_ESOURCE,
                              "%s: no samples were found: %s", *l->path, EMLIO_EXPECTED_FILES);
    return rc;
}

/* Follows the leads of one source. The files that a pattern matches are judged as shards later. */
static emlio_status follow_all(survey *s, lead *leads, size_t count, emlio_error *err)
{
    const emlio_pattern *location = leads->location;
    const char *split = emlio_source_one_split(&location->settings);
    emlio_findings *findings = &s->manifest->findings;
    emlio_strvec names = {0}, taken = {0};
    size_t first = s->parts->count;
    emlio_split_filter filter = {.split = split};
    for (size_t i = 0; i < count && split; i++)
        emlio_split_filter_see(&filter, *leads[i].path + location->root_length);
    emlio_status rc = EMLIO_OK;
    for (lead *l = leads; l < leads + count && rc == EMLIO_OK; l++) {
        size_t before = s->parts->count;
        const char *name = *l->path + location->root_length;
        if (!split || is_in_split(s, l, &filter))
            rc = follow(s, l, err);
        findings->failed |= split && !emlio_strvec_add(&names, name);
        if (location->wildcard && s->parts->count > before &&
            (l->stat.kind == EMLIO_ENTRY_FOLDER ||
             !emlio_filename_is_sidecar(emlio_text_basename(name))))
            findings->failed |= !emlio_strvec_add(&taken, name);
    }
    char *root = strndup(location->paths.items[0], location->root_length);
    const char *where = root && *root ? root : ".";
    emlio_splits_check(emlio_strvec_view(&taken), false, where, &location->settings, findings);
    if (rc == EMLIO_OK && split && s->parts->count == first)
        rc = emlio_split_fail_absent(emlio_strvec_view(&names), where, split, err);
    free(root);
    emlio_strvec_free(&names);
    emlio_strvec_free(&taken);
    return rc;
}

emlio_status emlio_discover(emlio_pattern *locations, size_t location_count, emlio_indexer *indexer,
                            emlio_shard_files *parts, emlio_manifest *manifest, emlio_error *err)
{
    survey s = {indexer, parts, manifest, .locations = locations};
    for (size_t i = 0; i < location_count; i++)
        add_leads(&s, &locations[i]);
    size_t count = s.leads.size / sizeof(lead);
    emlio_status rc =
        s.leads.failed ? emlio_fail_memory(err)
                       : emlio_parallel_for(stat_lead, &s, count, "listing", indexer->watch, err);
    for (size_t first = 0, end = 0; first < count && rc == EMLIO_OK; first = end) {
        while (end < count && lead_at(&s, end)->location == lead_at(&s, first)->location)
            end++;
        rc = follow_all(&s, lead_at(&s, first), end - first, err);
    }
    emlio_bytes_free(&s.leads);
    return rc;
}
