#include "dataset/catalog.h"

#include <stdlib.h>

#include "base/files.h"
#include "base/hash.h"
#include "base/text.h"
#include "dataset/index_file.h"
#include "dataset/warnings.h"
#include "format/filename.h"

typedef struct indexing {
    emlio_parts *parts;
    const char *folder;
    atomic_uint_fast64_t built;
    atomic_bool unsaved;
    emlio_error why_unsaved; /* written by whoever sets `unsaved` */
} indexing;

static bool is_shard(const emlio_part *part)
{
    return part->index.format != EMLIO_FORMAT_UNKNOWN;
}

static bool same_part(const emlio_part *a, const emlio_part *b)
{
    return a->stat.stamp == b->stat.stamp && a->stat.identity == b->stat.identity &&
           a->forced == b->forced && strcmp(a->path, b->path) == 0 && strcmp(a->name, b->name) == 0;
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
            if (same_part(parts->items[i], previous->items[j])) {
                emlio_part_release(parts->items[i]);
                parts->items[i] = emlio_part_retain(previous->items[j]);
            }
            from = j + 1;
            break;
        }
    }
}

static emlio_status index_part(emlio_parallel *run, void *context, size_t number, emlio_error *err)
{
    indexing *work = context;
    emlio_part *part = work->parts->items[number];
    if (is_shard(part) || (work->folder && emlio_index_load(work->folder, part)))
        return EMLIO_OK;
    emlio_status rc = emlio_part_scan(part, run, err);
    if (rc != EMLIO_OK || !is_shard(part))
        return rc;
    atomic_fetch_add(&work->built, 1);
    emlio_error failure = {EMLIO_ESOURCE, "there is no folder to keep indexes in"};
    if ((!work->folder || emlio_index_save(work->folder, part, &failure) != EMLIO_OK) &&
        !atomic_exchange(&work->unsaved, true))
        work->why_unsaved = failure;
    return EMLIO_OK;
}

static emlio_status index_parts(emlio_catalog *catalog, const char *index_dir,
                                const emlio_watch *watch, emlio_error *err)
{
    char *folder = emlio_cache_folder(index_dir);
    indexing work = {.parts = &catalog->parts, .folder = folder};
    emlio_status rc =
        emlio_parallel_run(index_part, &work, catalog->parts.count, "indexing", watch, err);
    catalog->manifest.indexed = atomic_load(&work.built);
    if (atomic_load(&work.unsaved))
        emlio_manifest_warn(&catalog->manifest,
                            "%s; they will be built at every start unless $EMLIO_INDEX_DIR names "
                            "a writable folder",
                            work.why_unsaved.message);
    free(folder);
    return rc;
}

/* Whether leaving out a file that is no shard would probably make the dataset smaller. */
static bool should_be_shard(const emlio_parts *parts, size_t number)
{
    const emlio_part *part = parts->items[number];
    const char *name = emlio_text_basename(part->name);
    if (emlio_filename_is_companion(name)
            ? part->named && parts->count == 1
            : part->named || emlio_filename_is_shard(name) || strstr(part->what, "Git LFS"))
        return true;
    /* Siblings sort together, with at most a few companions between them. */
    const size_t near = 16;
    for (size_t i = number - EMLIO_MIN(number, near); i < EMLIO_MIN(parts->count, number + near);
         i++)
        if (is_shard(parts->items[i]) &&
            emlio_filename_same_series(parts->items[i]->name, part->name))
            return true;
    return false;
}

static emlio_status judge_stranger(emlio_catalog *catalog, size_t number, emlio_error *err)
{
    const emlio_part *part = catalog->parts.items[number];
    static const char *const tar[] = {".tar", NULL};
    emlio_manifest *manifest = &catalog->manifest;
    manifest->ignored++;
    if (part->unwanted)
        return EMLIO_OK;
    /* TensorFlow's writers leave empty files for shards that got no records. */
    bool no_records = part->stat.kind == EMLIO_ENTRY_FILE && part->stat.size == 0 &&
                      !emlio_text_ends_any(part->name, tar);
    if (!no_records && should_be_shard(&catalog->parts, number))
        return emlio_fail(err, EMLIO_EDATA, "%s is not a TFRecord or tar shard: it is %s",
                          part->path, part->what);
    if (!emlio_filename_is_companion(emlio_text_basename(part->name)))
        emlio_manifest_warn(manifest, "%s is ignored: it is %s", part->name, part->what);
    return EMLIO_OK;
}

/* Leaves only shards in the list of parts, and adds each to the manifest. */
static emlio_status admit_parts(emlio_catalog *catalog, emlio_error *err)
{
    emlio_parts *parts = &catalog->parts;
    emlio_manifest *manifest = &catalog->manifest;
    emlio_warn_of_missing_shards(manifest, parts);
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < parts->count && rc == EMLIO_OK; i++)
        if (!is_shard(parts->items[i]))
            rc = judge_stranger(catalog, i, err);

    size_t kept = 0;
    for (size_t i = 0; i < parts->count; i++) {
        emlio_part *part = parts->items[i];
        const emlio_index *index = &part->index;
        if (rc != EMLIO_OK || !is_shard(part)) {
            emlio_part_release(part);
            continue;
        }
        parts->items[kept++] = part;
        manifest->ignored += index->ignored;
        emlio_warn_of_doubts(manifest, part);
        emlio_shard shard = {part->root,    part->name,
                             index->format, (uint32_t)emlio_index_count(index),
                             index->bytes,  .fingerprint = index->fingerprint};
        rc = emlio_manifest_add(manifest, &shard, err);
        manifest->edition = emlio_hash_number(manifest->edition, manifest->fingerprint);
        if (index->format != EMLIO_FORMAT_TFRECORD)
            manifest->edition = emlio_hash_number(manifest->edition, part->stat.version);
        if (!emlio_strings_add_all(&manifest->fields, emlio_strings_view(&index->fields)))
            rc = emlio_fail_memory(err);
    }
    parts->count = kept;
    return rc;
}

static emlio_status refuse_empty(const emlio_manifest *manifest, emlio_names sources,
                                 emlio_error *err)
{
    char names[512];
    emlio_names_summary(sources, names, sizeof names);
    return emlio_fail(err, EMLIO_ESOURCE, "%s: no samples were found: %s", names,
                      manifest->warnings.count > 0
                          ? manifest->warnings.items[0]
                          : "expected TFRecord shards, tar shards or class folders of images");
}

emlio_status emlio_catalog_open(emlio_names sources, const char *index_dir,
                                const emlio_catalog *previous, const emlio_watch *watch,
                                emlio_catalog **out, emlio_error *err)
{
    emlio_catalog *catalog = calloc(1, sizeof *catalog);
    if (!catalog)
        return emlio_fail_memory(err);
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < sources.count && rc == EMLIO_OK; i++)
        rc = emlio_survey(sources.items[i], &catalog->parts, &catalog->manifest, watch, err);
    if (rc == EMLIO_OK && previous)
        share_parts(&catalog->parts, &previous->parts);
    if (rc == EMLIO_OK)
        rc = index_parts(catalog, index_dir, watch, err);
    if (rc == EMLIO_OK)
        rc = admit_parts(catalog, err);
    if (rc == EMLIO_OK && catalog->manifest.samples == 0)
        rc = refuse_empty(&catalog->manifest, sources, err);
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
        if (!same_part(a->parts.items[i], b->parts.items[i]))
            return false;
    return true;
}

void emlio_catalog_free(emlio_catalog *catalog)
{
    if (!catalog)
        return;
    emlio_manifest_free(&catalog->manifest);
    emlio_parts_free(&catalog->parts);
    free(catalog);
}
