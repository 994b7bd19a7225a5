#include "dataset/survey.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/parallel.h"
#include "base/text.h"
#include "dataset/folder.h"
#include "dataset/location.h"
#include "format/filename.h"
#include "format/packed.h"

/* A path that a source stands for. */
typedef struct lead {
    const emlio_location *location;
    char **path;
    emlio_stat stat;
} lead;

typedef struct survey {
    emlio_indexer *indexer;
    emlio_parts *parts;
    emlio_manifest *manifest;
    emlio_location *locations;
    emlio_bytes leads;
} survey;

static lead *lead_at(const survey *s, size_t number)
{
    return (lead *)(void *)s->leads.data + number;
}

static void add_leads(survey *s, emlio_location *location)
{
    for (size_t i = 0; i < location->paths.count; i++) {
        /* A wildcard finds a hidden name only if it asks for one. */
        const char *path = location->paths.items[i], *name = emlio_text_basename(path);
        if (location->wildcard && ((name[0] != '.' && emlio_filename_is_litter(name)) ||
                                   emlio_filename_lies_in_litter(path + location->root_length)))
            s->manifest->ignored++;
        else
            emlio_bytes_add(&s->leads, &(lead){location, .path = &location->paths.items[i]},
                            sizeof(lead));
    }
}

static emlio_status stat_lead(emlio_parallel *run, void *context, size_t number, emlio_error *err)
{
    lead *l = lead_at(context, number);
    return emlio_location_stat(l->location->store, l->path, emlio_parallel_watch(run), &l->stat,
                               err);
}

/* Finds the annotation file or the folder of masks. */
static emlio_status find_beside(const survey *s, const char *location, emlio_entry_kind kind,
                                emlio_root *address, emlio_stat *stat, emlio_error *err)
{
    emlio_status rc =
        emlio_store_open(location, s->indexer->timeout, &address->store, &address->path, err);
    if (rc == EMLIO_OK && s->indexer->front)
        rc = s->indexer->front->wrap(s->indexer->front, &address->store, &address->path, err);
    if (rc == EMLIO_OK)
        rc = address->store->stat(address->store, address->path, s->indexer->watch, stat, err);
    if (rc == EMLIO_OK && stat->kind != kind)
        return emlio_fail(err, EMLIO_EINVAL, "%s is not a %s", address->path,
                          kind == EMLIO_ENTRY_FILE ? "file, as annotations must be"
                                                   : "folder of masks");
    return rc;
}

static emlio_status index_annotations(const survey *s, const char *location, emlio_part **out,
                                      emlio_error *err)
{
    emlio_root address = {0};
    emlio_stat stat;
    emlio_status rc = find_beside(s, location, EMLIO_ENTRY_FILE, &address, &stat, err);
    emlio_part *part = *out =
        rc == EMLIO_OK ? emlio_part_new(address.store, "", address.path, &stat) : NULL;
    emlio_store_release(address.store);
    free(address.path);
    if (!part)
        return rc == EMLIO_OK ? emlio_fail_memory(err) : rc;
    part->hints.format = EMLIO_FORMAT_COCO;
    part->named = true;
    rc = emlio_indexer_run(s->indexer, &(emlio_parts){out, 1, 1}, err);
    if (rc == EMLIO_OK && !emlio_part_is_shard(part))
        return emlio_fail(err, EMLIO_ESOURCE, "%s is %s", part->path, part->what.text);
    return rc;
}

static emlio_status add_folder(survey *s, const lead *l, emlio_error *err)
{
    const emlio_settings *settings = &l->location->settings;
    emlio_folder folder = {l->location->store, *l->path, l->stat, settings->hints,
                           .skip_unmasked = settings->skip_unmasked};
    emlio_part *annotations = NULL;
    emlio_status rc = EMLIO_OK;
    if (settings->masks)
        rc = find_beside(s, settings->masks, EMLIO_ENTRY_FOLDER, &folder.masks, &folder.masks_stat,
                         err);
    if (rc == EMLIO_OK && settings->masks && folder.masks.store->far != folder.store->far)
        rc = emlio_fail(err, EMLIO_EINVAL, "%s and %s must both be paths, or both be URLs",
                        folder.path, folder.masks.path);
    if (rc == EMLIO_OK && settings->annotations)
        rc = index_annotations(s, settings->annotations, &annotations, err);
    folder.annotations = annotations;
    if (rc == EMLIO_OK)
        rc = emlio_folder_survey(&folder, s->parts, s->manifest, s->indexer->watch, err);
    emlio_part_release(annotations);
    emlio_store_release(folder.masks.store);
    free(folder.masks.path);
    return rc;
}

static emlio_status add_file(survey *s, const lead *l, emlio_error *err)
{
    const emlio_location *location = l->location;
    if (emlio_format_is_loose(location->settings.hints.format))
        return emlio_fail(err, EMLIO_EINVAL, "%s is not a folder", *l->path);
    char *root = strndup(*l->path, location->root_length);
    emlio_part *part =
        root ? emlio_part_new(location->store, root, *l->path + location->root_length, &l->stat)
             : NULL;
    free(root);
    if (part) {
        part->named = !location->wildcard;
        part->hints = location->settings.hints;
    }
    return emlio_parts_add(s->parts, part, err);
}

static emlio_status follow(survey *s, const lead *l, emlio_error *err)
{
    size_t first = s->parts->count;
    emlio_status rc = (l->stat.kind == EMLIO_ENTRY_FOLDER ? add_folder : add_file)(s, l, err);
    for (size_t i = first; i < s->parts->count; i++) {
        emlio_part *part = s->parts->items[i];
        part->source = (size_t)(l->location - s->locations);
        part->any_format =
            part->hints.format != EMLIO_FORMAT_UNKNOWN ||
            (part->named && !emlio_filename_is_companion(emlio_text_basename(part->name)));
    }
    return rc;
}

/* A pattern would find the shards of an unfinished folder, and not the file that says so. */
static emlio_status check_finished(const emlio_location *location, emlio_error *err)
{
    if ((!location->wildcard && location->paths.count == 1) || location->store->far)
        return EMLIO_OK;
    char *marker = emlio_text_format("%.*s%s", (int)location->root_length, location->paths.items[0],
                                     EMLIO_PACKED_UNFINISHED);
    emlio_status rc = marker ? EMLIO_OK : emlio_fail_memory(err);
    if (marker && access(marker, F_OK) == 0)
        rc = emlio_folder_refuse_unfinished("the shards' folder", marker, err);
    free(marker);
    return rc;
}

emlio_status emlio_survey(emlio_names sources, emlio_indexer *indexer, emlio_parts *parts,
                          emlio_manifest *manifest, emlio_strings *paths, emlio_error *err)
{
    survey s = {indexer, parts, manifest,
                .locations = calloc(sources.count + 1, sizeof *s.locations)};
    if (!s.locations)
        return emlio_fail_memory(err);
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < sources.count && rc == EMLIO_OK; i++) {
        rc = emlio_location_parse(sources.items[i], indexer->front, indexer->timeout,
                                  indexer->watch, &s.locations[i], err);
        if (rc == EMLIO_OK)
            rc = check_finished(&s.locations[i], err);
        add_leads(&s, &s.locations[i]);
    }
    size_t count = s.leads.size / sizeof(lead);
    if (rc == EMLIO_OK)
        rc = s.leads.failed
                 ? emlio_fail_memory(err)
                 : emlio_parallel_run(stat_lead, &s, count, "listing", indexer->watch, err);
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++)
        rc = follow(&s, lead_at(&s, i), err);
    for (size_t i = 0; i < sources.count; i++) {
        emlio_strings_add_all(paths, emlio_strings_view(&s.locations[i].paths));
        emlio_location_free(&s.locations[i]);
    }
    emlio_bytes_free(&s.leads);
    free(s.locations);
    return rc;
}
