#include "dataset/indexer.h"

#include "base/limits.h"
#include "dataset/checksums.h"
#include "dataset/decompressed_copy.h"
#include "dataset/identity.h"
#include "dataset/index_file.h"
#include "dataset/probe.h"

/* It may have been built under a higher limit. Building it again names the sample. */
static bool is_within_limit(const emlio_index *index)
{
    uint64_t limit = emlio_limit(EMLIO_LIMIT_RECORD);
    for (uint64_t i = 0; i < index->records.size / sizeof(emlio_record); i++)
        if (emlio_index_record(index, i)->size > limit)
            return false;
    return true;
}

static bool load(const char *folder, emlio_shard_file *part)
{
    emlio_index index;
    if (!folder || !emlio_index_load(folder, part, false, &index))
        return false;
    if (!is_within_limit(&index) || !emlio_probe_admits(part, index.container)) {
        emlio_index_free(&index);
        part->unwanted = part->passed_over = false;
        return false;
    }
    part->index = index;
    atomic_store(&part->sampled, index.sampled);
    return true;
}

/* A tar's sample is stored with its index. A local token file needs one from the start too, to tell
 * a chmod from a rewrite, and so does one without a version. Of other parts, only a few may have to
 * be sampled. */
static emlio_status sample_early(emlio_shard_file *part, emlio_parallel *run, emlio_error *err)
{
    const emlio_container *container = part->index.container;
    if (!container || container->format->file_per_sample ||
        (!container->is_valid && !emlio_shard_is_local(part) && !emlio_shard_is_unversioned(part)))
        return EMLIO_OK;
    emlio_status rc = emlio_identity_learn_file(part, emlio_parallel_watch(run), err);
    part->index.sampled = atomic_load(&part->sampled);
    return rc;
}

/* How many of the earlier records the later index lacks. Both are in the file's order. */
static uint64_t count_changed(const emlio_index *earlier, const emlio_index *later)
{
    uint64_t changed = 0, count = emlio_index_count(later);
    for (uint64_t i = 0, j = 0; i < emlio_index_count(earlier); i++) {
        const emlio_record *record = emlio_index_record(earlier, i);
        while (j < count && emlio_index_record(later, j)->offset < record->offset)
            j++;
        changed += j == count || memcmp(record, emlio_index_record(later, j), sizeof *record) != 0;
    }
    return changed;
}

/* Only the index has the CRCs of lines. One that is built again because of a chmod must not take
 * rot for the truth. */
static void keep_earlier_crcs(const char *folder, emlio_shard_file *part)
{
    emlio_index earlier;
    if (!folder || !emlio_shard_format(part)->has_crcs || part->index.container->file_has_crcs ||
        part->index.of_copy || !part->store->caps.ctime ||
        !emlio_index_load(folder, part, true, &earlier))
        return;
    if (earlier.container != part->index.container || earlier.of_copy ||
        !is_within_limit(&earlier) ||
        emlio_is_rewrite(count_changed(&earlier, &part->index), emlio_index_count(&earlier))) {
        emlio_index_free(&earlier);
        return;
    }
    emlio_index_free(&part->index);
    part->index = earlier;
}

static emlio_status find_index(emlio_indexer *work, emlio_shard_file *part, emlio_parallel *run,
                               emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    if (load(work->folder, part)) {
        if (part->index.of_copy)
            rc = emlio_decompressed_copy_ensure(part, work->folder, run, err);
        else if (part->stat.sequential && !emlio_shard_format(part)->file_per_sample)
            rc = emlio_decompressed_copy_unpack(part, work->folder, run, err);
        if (rc != EMLIO_OK)
            emlio_error_prefix(err, "%s", part->path);
        return rc;
    }
    rc = emlio_probe_and_index(part, work->folder, run, err);
    if (rc == EMLIO_EDATA && work->salvage) {
        emlio_index_free(&part->index);
        return (part->fault = strdup(err->message)) ? EMLIO_OK : emlio_fail_memory(err);
    }
    if (rc == EMLIO_OK)
        rc = sample_early(part, run, err);
    if (rc != EMLIO_OK || !emlio_is_shard(part) || !part->index.container->is_valid)
        return rc;
    keep_earlier_crcs(work->folder, part);
    atomic_fetch_add(&work->built, 1);
    emlio_error failure = {EMLIO_ESOURCE, "there is no folder to keep indexes in"};
    if ((!work->folder ||
         emlio_index_save(work->folder, part, &part->index, &failure) != EMLIO_OK) &&
        !atomic_exchange(&work->unsaved, true))
        work->why_unsaved = failure;
    return EMLIO_OK;
}

static emlio_status index_part(emlio_parallel *run, void *context, size_t number, emlio_error *err)
{
    emlio_indexer *work = context;
    emlio_shard_file *part = work->parts->items[number];
    bool fresh =
        !emlio_is_shard(part) && (!part->what.text || (part->passed_over && part->any_format));
    emlio_status rc = fresh ? find_index(work, part, run, err) : EMLIO_OK;
    /* An annotation file is indexed as a COCO shard is, but holds no samples itself. */
    if (rc != EMLIO_OK || !work->folder || !emlio_is_shard(part) ||
        emlio_shard_format(part)->has_crcs ||
        (emlio_shard_format(part)->file_per_sample && part->stat.kind == EMLIO_ENTRY_FILE))
        return rc;
    if (!part->index_dir &&
        !(part->index_dir = emlio_absolute_path(&emlio_file_store, work->folder, "")))
        return emlio_fail_memory(err);
    return emlio_checksums_load(part, fresh, emlio_parallel_watch(run), err);
}

emlio_status emlio_indexer_run(emlio_indexer *indexer, const emlio_shard_files *parts,
                               emlio_error *err)
{
    indexer->parts = parts;
    return emlio_parallel_for(index_part, indexer, parts->count, "indexing", indexer->watch, err);
}

void emlio_indexer_report(emlio_indexer *indexer, emlio_manifest *manifest)
{
    manifest->indexed = atomic_load(&indexer->built);
    if (atomic_load(&indexer->unsaved))
        emlio_manifest_warn(manifest,
                            "%s; they will be built at every start unless $EMLIO_INDEX_DIR names "
                            "a writable folder",
                            indexer->why_unsaved.message);
}
