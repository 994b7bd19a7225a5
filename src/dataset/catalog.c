#include "dataset/catalog.h"

#include <errno.h>
#include <stdlib.h>

#include "base/files.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/text.h"
#include "dataset/decompressed_copy.h"
#include "dataset/index_file.h"
#include "dataset/shard_candidates.h"
#include "dataset/stated_counts.h"

static bool same_file(const emlio_shard_file *a, const emlio_shard_file *b)
{
    return a->stat.stamp == b->stat.stamp && a->stat.identity == b->stat.identity &&
           emlio_hints_equal(&a->hints, &b->hints) && a->any_format == b->any_format &&
           a->source == b->source && strcmp(a->path, b->path) == 0 && strcmp(a->name, b->name) == 0;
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

static emlio_status index_files(emlio_shard_files *files, const emlio_catalog *previous,
                                emlio_indexer *indexer, emlio_error *err)
{
    if (previous)
        share_files(files, &previous->files);
    emlio_status rc = emlio_indexer_run(indexer, files, err);
    if (rc != EMLIO_OK || !emlio_candidates_widen(files))
        return rc;
    if (previous)
        share_files(files, &previous->files);
    return emlio_indexer_run(indexer, files, err);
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
        return emlio_fail(err, EMLIO_EDATA, "no shard is sound: %s", manifest->broken.items[0]);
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
    for (size_t i = 0; i < files->count; i++)
        if (!files->items[i]->named && emlio_counts_may_cover(files->items[i]->name))
            return true;
    return false;
}

static emlio_status check_findings(const emlio_catalog *catalog, const emlio_catalog_setup *setup,
                                   emlio_error *err)
{
    return setup->explain ? EMLIO_OK : emlio_findings_check(&catalog->manifest.findings, err);
}

static emlio_status fill(emlio_catalog *catalog, emlio_pattern *patterns, size_t count,
                         const emlio_catalog_setup *setup, const emlio_catalog *previous,
                         emlio_indexer *indexer, emlio_error *err)
{
    emlio_manifest *manifest = &catalog->manifest;
    emlio_shard_files *files = &catalog->files;
    emlio_status rc = setup->export ? emlio_index_archive_check_path(setup->export, err) : EMLIO_OK;
    if (rc == EMLIO_OK)
        rc = emlio_discover(patterns, count, indexer, files, manifest, err);
    if (rc == EMLIO_OK && !setup->explain)
        emlio_candidates_check_splits(files, patterns, &manifest->findings);
    if (rc == EMLIO_OK)
        rc = check_findings(catalog, setup, err);
    if (rc == EMLIO_OK && setup->import)
        rc = emlio_index_archive_import(setup->import, indexer->folder, files, manifest, err);
    indexer->salvage = setup->salvage || any_counted(files);
    if (rc == EMLIO_OK)
        rc = index_files(files, previous, indexer, err);
    emlio_indexer_report(indexer, manifest);
    if (rc == EMLIO_OK)
        rc =
            emlio_candidates_choose(files, patterns, setup->salvage, indexer->watch, manifest, err);
    if (rc == EMLIO_OK)
        rc = check_findings(catalog, setup, err);
    for (size_t i = 0; i < files->count && rc == EMLIO_OK; i++)
        rc = admit(manifest, files->items[i], err);
    if (rc == EMLIO_OK && setup->salvage)
        list_unmet_as_broken(manifest);
    if (rc == EMLIO_OK && emlio_manifest_is_empty(manifest))
        rc = refuse_empty(manifest, patterns, err);
    return rc == EMLIO_OK && setup->export ? emlio_index_archive_export(files, setup->export, err)
                                           : rc;
}

static emlio_status locate_and_fill(emlio_catalog *catalog, emlio_names sources,
                                    const emlio_catalog_setup *setup, const emlio_catalog *previous,
                                    emlio_indexer *indexer, emlio_error *err)
{
    emlio_pattern *patterns = calloc(sources.count + 1, sizeof *patterns);
    if (!patterns)
        return emlio_fail_memory(err);
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < sources.count && rc == EMLIO_OK; i++)
        rc = emlio_pattern_expand(sources.items[i], indexer->front, indexer->timeout,
                                  indexer->watch, &patterns[i], err);
    if (rc == EMLIO_OK)
        rc = fill(catalog, patterns, sources.count, setup, previous, indexer, err);
    for (size_t i = 0; i < sources.count; i++)
        emlio_pattern_free(&patterns[i]);
    free(patterns);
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
    emlio_indexer indexer = {emlio_index_dir(setup->index_dir), setup->timeout, .watch = watch,
                             .front = setup->front};
    emlio_status rc = !indexer.folder && errno == ENOMEM
                          ? emlio_fail_memory(err)
                          : locate_and_fill(catalog, sources, setup, previous, &indexer, err);
    if (rc == EMLIO_OK && indexer.folder) {
        catalog->index_dir = emlio_absolute_path(&emlio_file_store, indexer.folder, "");
        if (!catalog->index_dir && errno == ENOMEM)
            rc = emlio_fail_memory(err);
    }
    free(indexer.folder);
    if (rc == EMLIO_OK)
        rc = emlio_manifest_finish(&catalog->manifest, err);
    if (rc != EMLIO_OK) {
        emlio_catalog_free(catalog);
        return rc;
    }
    *out = catalog;
    return EMLIO_OK;
}

/* Metadata may have changed while the shards have not. */
static bool same_findings(const emlio_findings *a, const emlio_findings *b)
{
    return a->ignored == b->ignored && a->unmet.count == b->unmet.count &&
           a->stated_classes.count == b->stated_classes.count && !a->label_doubt == !b->label_doubt;
}

bool emlio_catalog_same(const emlio_catalog *a, const emlio_catalog *b)
{
    if (a->files.count != b->files.count ||
        !same_findings(&a->manifest.findings, &b->manifest.findings))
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
    emlio_shard_files_free(&catalog->files);
    free(catalog->index_dir);
    free(catalog);
}
