#include "dataset/catalog.h"

#include <errno.h>

#include "base/files.h"
#include "base/text.h"
#include "dataset/decompressed_copy.h"
#include "dataset/index_file.h"
#include "dataset/shard_candidates.h"
#include "dataset/stated_counts.h"

typedef struct catalog_builder {
    emlio_catalog *catalog;
    const emlio_catalog_setup *setup;
    const emlio_catalog *previous;
    emlio_pattern *patterns; /* one for each source */
    size_t count;
    emlio_indexer indexer;
} catalog_builder;

static bool same_file(const emlio_shard_file *a, const emlio_shard_file *b)
{
    return a->stat.stamp == b->stat.stamp && a->stat.identity == b->stat.identity &&
           a->hints.container == b->hints.container && a->hints.dtype == b->hints.dtype &&
           memcmp(&a->hints.windows, &b->hints.windows, sizeof a->hints.windows) == 0 &&
           a->any_format == b->any_format && a->source == b->source &&
           strcmp(a->path, b->path) == 0 && strcmp(a->name, b->name) == 0;
}

/* Both lists are in the same order, so one pass finds nearly all that they share. A file that it
 * misses, because many before it have gone, is loaded from its stored index. */
static void share_files(emlio_shard_files *files, const emlio_shard_files *previous)
{
    const size_t look_ahead = 64;
    for (size_t i = 0, from = 0; i < files->count; i++) {
        for (size_t j = from; j < EMLIO_MIN(previous->count, from + look_ahead); j++) {
            if (strcmp(files->items[i]->path, previous->items[j]->path) != 0)
                continue;
            if (same_file(files->items[i], previous->items[j]) &&
                emlio_decompressed_copy_is_intact(previous->items[j])) {
                emlio_shard_file_release(files->items[i]);
                files->items[i] = emlio_shard_file_retain(previous->items[j]);
            }
            from = j + 1;
            break;
        }
    }
}

static emlio_status admit(emlio_manifest *manifest, const emlio_shard_file *file, emlio_error *err)
{
    const emlio_index *index = &file->index;
    emlio_shard shard = {.root = file->root,
                         .name = file->name,
                         .format = emlio_shard_format(file),
                         .count = (uint32_t)index->count,
                         .bytes = index->bytes,
                         .fingerprint = index->fingerprint,
                         .tokens = index->tokens};
    if (strcmp(index->container->name, shard.format->name) != 0)
        emlio_text_printable(shard.container, sizeof shard.container, index->container->name);
    emlio_status rc = emlio_manifest_add(manifest, &shard, err);
    if (rc != EMLIO_OK)
        return rc;
    manifest->snapshot = emlio_hash_number(manifest->snapshot, manifest->fingerprint);
    if (!shard.format->has_crcs) {
        manifest->snapshot = emlio_hash_number(manifest->snapshot, file->stat.version);
        manifest->stamp = emlio_hash_bytes(emlio_hash_number(manifest->stamp, file->stat.stamp),
                                           file->path, strlen(file->path));
    }
    for (size_t i = 0; i < index->fields.count; i++)
        if (!emlio_manifest_add_field(manifest, index->fields.items[i],
                                      emlio_index_field_bytes(index)[i]))
            return emlio_fail_memory(err);
    return EMLIO_OK;
}

static emlio_status refuse_empty(const emlio_manifest *manifest, const emlio_pattern *pattern,
                                 emlio_error *err)
{
    const emlio_findings *findings = &manifest->findings;
    if (findings->refusals.count > 0)
        return emlio_findings_check(findings, err);
    if (manifest->broken.count > 0)
        return emlio_fail(err, EMLIO_EDATA, "no shard is valid: %s", manifest->broken.items[0]);
    char names[512];
    emlio_names_summary(emlio_strvec_view(&pattern->paths), names, sizeof names);
    return emlio_fail(err, EMLIO_ESOURCE, "%s: no samples were found: %s", names,
                      manifest->warnings.count > 0 ? manifest->warnings.items[0]
                                                   : EMLIO_EXPECTED_FILES);
}

/* Whoever looks for all the damage wants to go on past a missing shard too. */
static void list_unmet_as_broken(emlio_manifest *manifest)
{
    emlio_findings verdict = {0};
    emlio_findings_take_unmet(&verdict, &manifest->findings);
    emlio_counts_check(manifest, &verdict);
    manifest->findings.failed |=
        verdict.failed ||
        !emlio_strvec_add_all(&manifest->broken, emlio_strvec_view(&verdict.refusals));
    emlio_findings_free(&verdict);
}

/* A damaged shard of a series may be left out, so it must not end the indexing. */
static bool any_counted(const emlio_shard_files *files)
{
    EMLIO_VEC_EACH (file, files)
        if (emlio_counts_may_cover(*file))
            return true;
    return false;
}

/* Finds the files that may be shards, and indexes them. */
static emlio_status find_files(catalog_builder *b, emlio_error *err)
{
    const emlio_catalog_setup *setup = b->setup;
    emlio_manifest *manifest = &b->catalog->manifest;
    emlio_shard_files *files = &b->catalog->files;
    emlio_status rc = emlio_discover(b->patterns, b->count, &b->indexer, files, manifest, err);
    if (rc == EMLIO_OK && !setup->explain) {
        emlio_candidates_check_splits(files, b->patterns, &manifest->findings);
        rc = emlio_findings_check(&manifest->findings, err);
    }
    if (rc == EMLIO_OK && setup->import)
        rc = emlio_index_archive_import(setup->import, b->indexer.folder, files, manifest, err);
    if (rc != EMLIO_OK)
        return rc;
    b->indexer.salvage = setup->salvage || any_counted(files);
    do {
        if (b->previous)
            share_files(files, &b->previous->files);
        rc = emlio_indexer_run(&b->indexer, files, err);
    } while (rc == EMLIO_OK && emlio_candidates_widen(files));
    manifest->indexed = atomic_load(&b->indexer.built);
    if (atomic_load(&b->indexer.unsaved))
        emlio_manifest_warn(
            manifest,
            "%s; they will be built at every start unless $EMLIO_INDEX_DIR names a writable folder",
            b->indexer.why_unsaved.message);
    return rc;
}

/* Makes the manifest of those that are. */
static emlio_status take_shards(catalog_builder *b, emlio_error *err)
{
    const emlio_catalog_setup *setup = b->setup;
    emlio_manifest *manifest = &b->catalog->manifest;
    emlio_shard_files *files = &b->catalog->files;
    emlio_status rc = emlio_candidates_choose(files, b->patterns, setup->salvage, b->indexer.watch,
                                              manifest, err);
    if (rc == EMLIO_OK && !setup->explain)
        rc = emlio_findings_check(&manifest->findings, err);
    for (size_t i = 0; i < files->count && rc == EMLIO_OK; i++)
        rc = admit(manifest, files->items[i], err);
    if (rc != EMLIO_OK)
        return rc;
    if (setup->salvage)
        list_unmet_as_broken(manifest);
    if (emlio_manifest_is_empty(manifest))
        return refuse_empty(manifest, b->patterns, err);
    if (setup->export)
        rc = emlio_index_archive_export(files, setup->export, err);
    return rc == EMLIO_OK ? emlio_manifest_finish(manifest, err) : rc;
}

static emlio_status build(catalog_builder *b, emlio_names sources, emlio_error *err)
{
    const emlio_catalog_setup *setup = b->setup;
    /* The path is made absolute, so that a later chdir does no harm. */
    char *folder = emlio_index_dir(setup->index_dir);
    b->catalog->index_dir = folder ? emlio_absolute_path(&emlio_file_store, folder, "") : NULL;
    bool starved = !b->catalog->index_dir && errno == ENOMEM;
    free(folder);
    if (starved)
        return emlio_fail_memory(err);
    b->indexer.folder = b->catalog->index_dir;
    emlio_status rc = EMLIO_OK;
    for (; b->count < sources.count && rc == EMLIO_OK; b->count++)
        rc = emlio_pattern_expand(sources.items[b->count], setup->front, setup->timeout,
                                  b->indexer.watch, &b->patterns[b->count], err);
    if (rc == EMLIO_OK && setup->export)
        rc = emlio_index_archive_check_path(setup->export, err);
    if (rc == EMLIO_OK)
        rc = find_files(b, err);
    return rc == EMLIO_OK ? take_shards(b, err) : rc;
}

emlio_status emlio_catalog_open(emlio_names sources, const emlio_catalog_setup *setup,
                                const emlio_catalog *previous, const emlio_watch *watch,
                                emlio_catalog **out, emlio_error *err)
{
    if (emlio_limits_load(err) != EMLIO_OK)
        return EMLIO_EINVAL;
    catalog_builder b = {
        .catalog = calloc(1, sizeof *b.catalog),
        .setup = setup,
        .previous = previous,
        .patterns = calloc(sources.count + 1, sizeof *b.patterns),
        .indexer = {.timeout = setup->timeout, .watch = watch, .front = setup->front}};
    emlio_status rc = b.catalog && b.patterns ? build(&b, sources, err) : emlio_fail_memory(err);
    for (size_t i = 0; i < b.count; i++)
        emlio_pattern_free(&b.patterns[i]);
    free(b.patterns);
    if (rc == EMLIO_OK)
        *out = b.catalog;
    else
        emlio_catalog_free(b.catalog);
    return rc;
}

bool emlio_catalog_same(const emlio_catalog *a, const emlio_catalog *b)
{
    /* Metadata may have changed while the shards have not. */
    const emlio_findings *x = &a->manifest.findings, *y = &b->manifest.findings;
    if (a->files.count != b->files.count || x->ignored != y->ignored ||
        x->unmet.count != y->unmet.count || x->stated_classes.count != y->stated_classes.count ||
        !x->label_doubt != !y->label_doubt)
        return false;
    for (size_t i = 0; i < a->files.count; i++)
        if (!same_file(a->files.items[i], b->files.items[i]) ||
            a->files.items[i]->copy_stat.version != b->files.items[i]->copy_stat.version)
            return false;
    return true;
}

void emlio_catalog_free(emlio_catalog *catalog)
{
    if (!catalog)
        return;
    emlio_manifest_free(&catalog->manifest);
    EMLIO_VEC_EACH (file, &catalog->files)
        emlio_shard_file_release(*file);
    free(catalog->files.items);
    free(catalog->index_dir);
    free(catalog);
}
