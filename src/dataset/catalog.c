#include "dataset/catalog.h"

#include <errno.h>
#include <stdlib.h>

#include "base/files.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/text.h"
#include "dataset/bundle.h"
#include "dataset/plain_copy.h"
#include "dataset/warnings.h"
#include "format/filename.h"
#include "format/lines.h"
#include "format/shard.h"

static bool same_part(const emlio_part *a, const emlio_part *b)
{
    return a->stat.stamp == b->stat.stamp && a->stat.identity == b->stat.identity &&
           emlio_hints_equal(&a->hints, &b->hints) && a->any_format == b->any_format &&
           a->source == b->source && strcmp(a->path, b->path) == 0 && strcmp(a->name, b->name) == 0;
}

/* Both lists are in the same order, so one pass finds nearly all that they share. A part that it
 * misses, because many before it have gone, is loaded from its stored index. */
static void share_parts(emlio_parts *parts, const emlio_parts *previous)
{
    const size_t look_ahead = 64;
    for (size_t i = 0, from = 0; i < parts->count; i++) {
        for (size_t j = from; j < EMLIO_MIN(previous->count, from + look_ahead); j++) {
            if (strcmp(parts->items[i]->path, previous->items[j]->path) != 0)
                continue;
            if (same_part(parts->items[i], previous->items[j]) &&
                emlio_plain_copy_is_intact(previous->items[j])) {
                emlio_part_release(parts->items[i]);
                parts->items[i] = emlio_part_retain(previous->items[j]);
            }
            from = j + 1;
            break;
        }
    }
}

static bool has_metadata(const emlio_part *part)
{
    return emlio_format_has_images(part->index.format);
}

/* Gives the files that were passed over their turn, unless they are the metadata of shards. */
static bool widen(emlio_parts *parts)
{
    bool any_shards = false, widened = false;
    for (size_t i = 0; i < parts->count; i++)
        any_shards |= has_metadata(parts->items[i]);
    for (size_t first = 0, end = 0; first < parts->count; first = end) {
        bool own_shards = false;
        for (; end < parts->count && parts->items[end]->source == parts->items[first]->source;
             end++)
            own_shards |= has_metadata(parts->items[end]);
        for (size_t i = first; i < end; i++) {
            emlio_part *part = parts->items[i];
            if (part->passed_over && !(part->named ? any_shards : own_shards))
                widened = part->any_format = true;
        }
    }
    return widened;
}

static emlio_status index_parts(emlio_parts *parts, const emlio_catalog *previous,
                                emlio_indexer *indexer, emlio_error *err)
{
    if (previous)
        share_parts(parts, &previous->parts);
    emlio_status rc = emlio_indexer_run(indexer, parts, err);
    if (rc != EMLIO_OK || !widen(parts))
        return rc;
    if (previous)
        share_parts(parts, &previous->parts);
    return emlio_indexer_run(indexer, parts, err);
}

/* Siblings sort together, with at most a few companions between them. */
static bool has_sibling_shard(const emlio_parts *parts, size_t number)
{
    const size_t near = 16;
    for (size_t i = number - EMLIO_MIN(number, near); i < EMLIO_MIN(parts->count, number + near);
         i++)
        if (i != number && emlio_part_is_shard(parts->items[i]) &&
            emlio_filename_same_series(parts->items[i]->name, parts->items[number]->name))
            return true;
    return false;
}

/* A file of one line is more likely a JSON document, such as a dataset's description. */
static void drop_documents(emlio_parts *parts)
{
    uint64_t longest = 0, longest_of_arrays = 0;
    for (size_t i = 0; i < parts->count; i++) {
        const emlio_index *index = &parts->items[i]->index;
        if (index->format == EMLIO_FORMAT_LINES)
            longest = EMLIO_MAX(longest, emlio_index_count(index));
        if (index->format == EMLIO_FORMAT_LINES && index->fields.count == 0)
            longest_of_arrays = EMLIO_MAX(longest_of_arrays, emlio_index_count(index));
    }
    for (size_t i = 0; i < parts->count; i++) {
        emlio_part *part = parts->items[i];
        bool array = emlio_lines_are_one_array(&part->index);
        if (part->index.format != EMLIO_FORMAT_LINES || emlio_index_count(&part->index) > 1 ||
            (emlio_filename_is_lines(part->name) && (!array || longest_of_arrays > 1)) ||
            atomic_load(&part->references) > 1 ||
            (part->named && part->hints.format == EMLIO_FORMAT_LINES) ||
            (((array ? longest_of_arrays : longest) > 1 ||
              part->hints.format == EMLIO_FORMAT_LINES) &&
             has_sibling_shard(parts, i)))
            continue;
        emlio_index_free(&part->index);
        part->index.format = EMLIO_FORMAT_UNKNOWN;
        part->what =
            array ? emlio_content_json_array
                  : (emlio_content){
                        EMLIO_CONTENT_DOCUMENT,
                        "one JSON document, not JSON Lines; a COCO file goes after its folder and "
                        "#annotations="};
    }
}

/* Whether a JSON Lines shard has the same extension. */
static bool is_named_like_lines(const emlio_parts *parts, const char *name)
{
    for (size_t i = 0; i < parts->count; i++) {
        const emlio_part *part = parts->items[i];
        if (part->index.format == EMLIO_FORMAT_LINES &&
            strcmp(part->name + emlio_filename_stem(part->name),
                   name + emlio_filename_stem(name)) == 0)
            return true;
    }
    return false;
}

/* Whether leaving out a file that is no shard would probably make the dataset smaller. */
static bool should_be_shard(const emlio_parts *parts, size_t number)
{
    const emlio_part *part = parts->items[number];
    const char *name = emlio_text_basename(part->name);
    if (emlio_filename_is_companion(name) ? part->named && parts->count == 1
                                          : part->named || emlio_filename_is_shard(name) ||
                                                emlio_content_is_lfs_pointer(part->what))
        return true;
    return has_sibling_shard(parts, number) ||
           ((emlio_filename_is_lines(name) || emlio_content_is_lfs_pointer(part->what)) &&
            is_named_like_lines(parts, name));
}

static emlio_status judge_stranger(emlio_catalog *catalog, size_t number, emlio_error *err)
{
    const emlio_part *part = catalog->parts.items[number];
    static const char *const tar[] = {".tar", NULL}, *const json[] = {".json", NULL};
    emlio_manifest *manifest = &catalog->manifest;
    if (part->fault)
        return emlio_fail(err, EMLIO_EDATA, "%s", part->fault);
    manifest->ignored++;
    if (part->unwanted)
        return EMLIO_OK;
    /* TensorFlow's writers leave empty files for shards that got no records. */
    bool no_records = part->empty && !emlio_text_ends_any(part->name, tar);
    if (!no_records && should_be_shard(&catalog->parts, number))
        return emlio_fail(err, EMLIO_EDATA,
                          "%s is not a TFRecord or tar shard, JSON Lines or tokens: it is %s",
                          part->path, part->what.text);
    if (!emlio_filename_is_companion(emlio_text_basename(part->name)) ||
        (part->named && part->passed_over) ||
        (emlio_text_ends_any(part->name, json) && is_named_like_lines(&catalog->parts, part->name)))
        emlio_manifest_warn(manifest, "%s is ignored: it is %s", part->name, part->what.text);
    return EMLIO_OK;
}

static emlio_status admit(emlio_manifest *manifest, const emlio_part *part, emlio_error *err)
{
    const emlio_index *index = &part->index;
    manifest->ignored += index->ignored;
    emlio_warn_of_doubts(manifest, part);
    emlio_shard shard = {part->root,
                         part->name,
                         index->format,
                         (uint32_t)emlio_index_count(index),
                         index->bytes,
                         .fingerprint = index->fingerprint,
                         .tokens = index->tokens};
    shard.tokens.windows = emlio_windows_choose((emlio_windows){0}, part->hints.windows);
    emlio_status rc = emlio_manifest_add(manifest, &shard, err);
    manifest->edition = emlio_hash_number(manifest->edition, manifest->fingerprint);
    if (!emlio_format_has_crcs(index->format)) {
        manifest->edition = emlio_hash_number(manifest->edition, part->stat.version);
        manifest->stamp = emlio_hash_bytes(emlio_hash_number(manifest->stamp, part->stat.stamp),
                                           part->path, strlen(part->path));
    }
    if (rc == EMLIO_OK &&
        !emlio_strings_add_all(&manifest->fields, emlio_strings_view(&index->fields)))
        return emlio_fail_memory(err);
    return rc;
}

/* Leaves only shards in the list of parts, and adds each to the manifest. */
static emlio_status admit_parts(emlio_catalog *catalog, bool salvage, emlio_error *err)
{
    emlio_parts *parts = &catalog->parts;
    emlio_manifest *manifest = &catalog->manifest;
    drop_documents(parts);
    emlio_warn_of_missing_shards(manifest, parts);
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < parts->count && rc == EMLIO_OK; i++) {
        emlio_error fault;
        if (emlio_part_is_shard(parts->items[i]) || judge_stranger(catalog, i, &fault) == EMLIO_OK)
            continue;
        rc = !salvage                                              ? emlio_fail_as(err, &fault)
             : emlio_strings_add(&manifest->broken, fault.message) ? EMLIO_OK
                                                                   : emlio_fail_memory(err);
    }

    size_t kept = 0;
    for (size_t i = 0; i < parts->count; i++) {
        emlio_part *part = parts->items[i];
        if (rc != EMLIO_OK || !emlio_part_is_shard(part)) {
            emlio_part_release(part);
            continue;
        }
        parts->items[kept++] = part;
        rc = admit(manifest, part, err);
    }
    parts->count = kept;
    emlio_warn_of_twins(manifest, parts);
    return rc;
}

static emlio_status refuse_empty(const emlio_manifest *manifest, const emlio_strings *sources,
                                 emlio_error *err)
{
    if (manifest->broken.count > 0)
        return emlio_fail(err, EMLIO_EDATA, "no shard is sound: %s", manifest->broken.items[0]);
    char names[512];
    emlio_names_summary(emlio_strings_view(sources), names, sizeof names);
    return emlio_fail(
        err, EMLIO_ESOURCE, "%s: no samples were found: %s", names,
        manifest->warnings.count > 0
            ? manifest->warnings.items[0]
            : "expected TFRecord, tar, JSON Lines or token files, or images, audio or "
              "video; #format=files takes files of any kind");
}

static emlio_status fill(emlio_catalog *catalog, emlio_names sources,
                         const emlio_catalog_setup *setup, const emlio_catalog *previous,
                         emlio_indexer *indexer, emlio_error *err)
{
    emlio_strings names = {0};
    emlio_status rc =
        emlio_survey(sources, indexer, &catalog->parts, &catalog->manifest, &names, err);
    if (rc == EMLIO_OK && setup->import)
        rc = emlio_bundle_import(setup->import, indexer, &catalog->parts, &catalog->manifest, err);
    indexer->salvage = setup->salvage;
    if (rc == EMLIO_OK)
        rc = index_parts(&catalog->parts, previous, indexer, err);
    emlio_indexer_report(indexer, &catalog->manifest);
    if (rc == EMLIO_OK)
        rc = admit_parts(catalog, setup->salvage, err);
    if (rc == EMLIO_OK && emlio_manifest_is_empty(&catalog->manifest))
        rc = refuse_empty(&catalog->manifest, &names, err);
    if (rc == EMLIO_OK && setup->export)
        rc = emlio_bundle_export(catalog, setup->export, err);
    emlio_strings_free(&names);
    return rc;
}

emlio_status emlio_catalog_open(emlio_names sources, const emlio_catalog_setup *setup,
                                const emlio_catalog *previous, const emlio_watch *watch,
                                emlio_catalog **out, emlio_error *err)
{
    if (emlio_limits_load(err) != EMLIO_OK)
        return EMLIO_EINVAL;
    emlio_catalog *catalog = calloc(1, sizeof *catalog);
    if (!catalog)
        return emlio_fail_memory(err);
    emlio_indexer indexer = {emlio_cache_folder(setup->index_dir), setup->timeout, .watch = watch,
                             .front = setup->front};
    emlio_status rc = !indexer.folder && errno == ENOMEM
                          ? emlio_fail_memory(err)
                          : fill(catalog, sources, setup, previous, &indexer, err);
    if (rc == EMLIO_OK && indexer.folder) {
        catalog->cache_folder = emlio_absolute_path(&emlio_file_store, indexer.folder, "");
        if (!catalog->cache_folder && errno == ENOMEM)
            rc = emlio_fail_memory(err);
    }
    free(indexer.folder);
    if (rc == EMLIO_OK)
        rc = emlio_manifest_finish(&catalog->manifest, err);
    if (rc != EMLIO_OK) {
        emlio_catalog_free(catalog);
        return rc;
    }
    emlio_warn_of_mixed_splits(&catalog->manifest);
    *out = catalog;
    return EMLIO_OK;
}

bool emlio_catalog_same(const emlio_catalog *a, const emlio_catalog *b)
{
    if (a->parts.count != b->parts.count || a->manifest.ignored != b->manifest.ignored)
        return false;
    for (size_t i = 0; i < a->parts.count; i++)
        if (!same_part(a->parts.items[i], b->parts.items[i]) ||
            a->parts.items[i]->copy_stat.version != b->parts.items[i]->copy_stat.version)
            return false;
    return true;
}

void emlio_catalog_free(emlio_catalog *catalog)
{
    if (!catalog)
        return;
    emlio_manifest_free(&catalog->manifest);
    emlio_parts_free(&catalog->parts);
    free(catalog->cache_folder);
    free(catalog);
}
