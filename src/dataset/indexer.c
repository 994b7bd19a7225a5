#include "dataset/indexer.h"

#include "base/text.h"
#include "dataset/checksums.h"
#include "dataset/decompressed_copy.h"
#include "dataset/identity.h"
#include "dataset/index_file.h"
#include "format/recognise.h"

/* Enough to see the end of a tar with no members. */
#define DECODED_HEAD_BYTES (16 * EMLIO_KIB)

typedef struct file_probe {
    emlio_file_view view;
    emlio_shard_file *file;
    emlio_parallel *run;
    emlio_shard_reader own, sidecar;
    uint8_t head[EMLIO_HEAD_BYTES]; /* a copy, which later reads leave alone */
} file_probe;

static emlio_status open_sidecar(emlio_file_view *view, size_t cut, const char *suffix,
                                 emlio_reader **reader)
{
    file_probe *p = EMLIO_CONTAINER(view, file_probe, view);
    const emlio_shard_file *file = p->file;
    *reader = NULL;
    emlio_shard_reader_close(&p->sidecar);
    char *path = emlio_text_format("%.*s%s", (int)(strlen(file->path) - cut), file->path, suffix);
    if (!path)
        return emlio_fail_memory(view->err);
    /* Whatever keeps it from being seen leaves unknown what it would tell, which is reported. */
    emlio_stat stat;
    emlio_status rc =
        emlio_store_stat(file->store, path, emlio_parallel_watch(p->run), &stat, NULL);
    if (rc == EMLIO_OK && stat.kind == EMLIO_ENTRY_FILE) {
        rc = emlio_shard_reader_open(&p->sidecar, file->store, path, &stat, p->run, view->err);
        *reader = &p->sidecar.buffered;
    }
    free(path);
    return *reader ? rc : EMLIO_OK;
}

static emlio_status decode_head(emlio_file_view *view, emlio_bytes *head, emlio_error *err)
{
    file_probe *p = EMLIO_CONTAINER(view, file_probe, view);
    return emlio_decompressed_head(&p->own, DECODED_HEAD_BYTES, head, err);
}

/* EMLIO_END, with the file's `what` set, if it cannot be read. Close the probe in any case. */
static emlio_status probe_open(file_probe *p, emlio_error *err)
{
    emlio_shard_file *file = p->file;
    file->what = (emlio_content){.text = "not a regular file, or a link that leads nowhere"};
    if (file->stat.kind != EMLIO_ENTRY_FILE)
        return EMLIO_END;
    file->what.text = "not readable: permission is denied, or it has gone";
    emlio_status rc =
        emlio_shard_reader_open(&p->own, file->store, file->path, &file->stat, p->run, err);
    if (rc != EMLIO_OK)
        return rc == EMLIO_EDATA ? EMLIO_END : rc;
    if (p->run)
        emlio_object_settle(p->own.object);
    p->view = (emlio_file_view){.name = file->name,
                                .size = file->stat.size,
                                .head = {p->head, EMLIO_MIN(file->stat.size, sizeof p->head)},
                                .reader = &p->own.buffered,
                                .open_sidecar = open_sidecar,
                                .err = err};
    emlio_file_view_read(&p->view, 0, sizeof p->head, p->head);
    if (emlio_needs_decompressed_copy(p->view.head))
        p->view.decode_head = decode_head;
    return p->view.status;
}

/* Gives the probe's result. The store's own errors, from opening, name the file already. */
static emlio_status probe_close(file_probe *p, emlio_status rc, emlio_error *err)
{
    emlio_shard_reader_close(&p->sidecar);
    emlio_shard_reader_close(&p->own);
    if (rc == EMLIO_OK || rc == EMLIO_END)
        return EMLIO_OK;
    if (p->view.reader)
        emlio_error_prefix(err, "%s", p->file->path);
    return rc;
}

emlio_status emlio_probe_is_shard(const emlio_store *store, const char *root, const char *name,
                                  const emlio_stat *stat, bool *is_shard, emlio_error *err)
{
    file_probe p = {.file = emlio_shard_file_new(store, root, name, stat)};
    if (!p.file)
        return emlio_fail_memory(err);
    const emlio_container *container = NULL;
    emlio_status rc = probe_open(&p, err);
    if (rc == EMLIO_OK) {
        container = emlio_recognise_content(&p.view, &p.file->what);
        rc = p.view.status;
    }
    *is_shard = container && !container->as_metadata;
    rc = probe_close(&p, rc, err);
    emlio_shard_file_release(p.file);
    return rc;
}

/* Whether the file may be taken as a shard in this container. If not, notes why in the file. */
static bool admits(emlio_shard_file *file, const emlio_container *container)
{
    const emlio_container *chosen = file->hints.container;
    file->unwanted = chosen ? chosen != container : !container->recognise;
    file->skipped = !file->unwanted && !file->any_format && container->as_metadata;
    return !file->unwanted && !file->skipped;
}

static emlio_status turn_to_copy(file_probe *p, const emlio_recognition *found,
                                 const char *index_dir, emlio_error *err)
{
    emlio_shard_file *file = p->file;
    emlio_shard_reader_close(&p->own);
    const emlio_token_type *tokens = &found->tokens;
    size_t width = tokens->from_one ? emlio_dtype_width((emlio_dtype)tokens->dtype) : 0;
    emlio_status rc = emlio_decompressed_copy_ensure(
        file, found->needs_copy ? width : EMLIO_AS_READ, index_dir, p->run, err);
    if (rc != EMLIO_OK)
        return rc;
    return emlio_shard_reader_open(&p->own, &emlio_file_store, file->copy, &file->copy_stat, p->run,
                                   err);
}

/* A tar has no CRCs, and indexing skips its samples. This lets its store check them, once. */
static emlio_status read_through(emlio_reader *reader, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    emlio_span read = {0};
    for (uint64_t offset = 0; rc == EMLIO_OK && offset < reader->file_size; offset += read.size)
        rc = emlio_reader_view(reader, offset, 8 * EMLIO_MIB, &read, err);
    return rc;
}

static emlio_status recognise_and_index(file_probe *p, const char *index_dir, emlio_error *err)
{
    emlio_shard_file *file = p->file;
    emlio_recognition found;
    emlio_status rc = emlio_recognise(&p->view, &file->hints, file->named, &found);
    emlio_shard_reader_close(&p->sidecar);
    file->what = found.what;
    file->empty = found.empty;
    if (rc != EMLIO_OK || !found.container || !admits(file, found.container))
        return rc;
    if (found.needs_copy || (file->stat.sequential && !found.container->format->file_per_sample))
        rc = turn_to_copy(p, &found, index_dir, err);
    else if (file->stat.has_crc && found.container->is_archive)
        rc = read_through(&p->own.buffered, err);
    if (rc != EMLIO_OK)
        return rc;
    rc = emlio_recognition_index(&found, file->name, file->hints, &p->own.buffered, &file->index,
                                 err);
    emlio_index_shrink(&file->index);
    if (rc == EMLIO_EDATA && found.needs_copy)
        emlio_error_prefix(err, "once decoded");
    return rc == EMLIO_OK ? emlio_shard_reader_check(&p->own, err) : rc;
}

/* It may have been built under a higher limit. Building it again names the sample. */
static bool is_within_limit(const emlio_index *index)
{
    return emlio_index_is_within(index, emlio_limit(EMLIO_LIMIT_RECORD));
}

static bool load(const char *index_dir, emlio_shard_file *file)
{
    emlio_index index;
    if (!index_dir || !emlio_index_load(index_dir, file, false, &index))
        return false;
    if (!is_within_limit(&index) || !admits(file, index.container)) {
        emlio_index_free(&index);
        file->unwanted = file->skipped = false;
        return false;
    }
    file->index = index;
    atomic_store(&file->sampled, index.sampled);
    return true;
}

/* A tar's sample is stored with its index. A local token file needs one from the start too, to tell
 * a chmod from a rewrite, and so does one without a version. Of other files, only a few may have to
 * be sampled. */
static emlio_status sample_early(emlio_shard_file *file, emlio_parallel *run, emlio_error *err)
{
    const emlio_container *container = file->index.container;
    if (!container || container->format->file_per_sample ||
        (!container->is_valid && !emlio_shard_is_local(file) && !emlio_shard_is_unversioned(file)))
        return EMLIO_OK;
    emlio_status rc = emlio_identity_learn_file(file, emlio_parallel_watch(run), err);
    file->index.sampled = atomic_load(&file->sampled);
    return rc;
}

/* How many of the earlier records the later index lacks. Both are in the file's order. */
static uint64_t count_changed(const emlio_index *earlier, const emlio_index *later)
{
    uint64_t changed = 0, count = later->count;
    for (uint64_t i = 0, j = 0; i < earlier->count; i++) {
        const emlio_record *record = emlio_index_record(earlier, i);
        while (j < count && emlio_index_record(later, j)->offset < record->offset)
            j++;
        changed += j == count || memcmp(record, emlio_index_record(later, j), sizeof *record) != 0;
    }
    return changed;
}

/* Only the index has the CRCs of lines. One that is built again because of a chmod must not take
 * bit rot for the truth. */
static void keep_earlier_crcs(const char *index_dir, emlio_shard_file *file)
{
    emlio_index earlier;
    if (!index_dir || !emlio_shard_format(file)->has_crcs || file->index.container->file_has_crcs ||
        file->index.of_copy || !file->store->caps.ctime ||
        !emlio_index_load(index_dir, file, true, &earlier))
        return;
    if (earlier.container != file->index.container || earlier.of_copy ||
        !is_within_limit(&earlier) ||
        emlio_is_rewrite(count_changed(&earlier, &file->index), earlier.count)) {
        emlio_index_free(&earlier);
        return;
    }
    emlio_index_free(&file->index);
    file->index = earlier;
}

static emlio_status find_index(emlio_indexer *indexer, emlio_shard_file *file, emlio_parallel *run,
                               emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    if (load(indexer->folder, file)) {
        bool decoded = file->index.of_copy;
        if (decoded || (file->stat.sequential && !emlio_shard_is_folder(file)))
            rc = emlio_decompressed_copy_ensure(file, decoded ? 0 : EMLIO_AS_READ, indexer->folder,
                                                run, err);
        if (rc != EMLIO_OK)
            emlio_error_prefix(err, "%s", file->path);
        return rc;
    }
    file_probe p = {.file = file, .run = run};
    rc = probe_open(&p, err);
    if (rc == EMLIO_OK)
        rc = recognise_and_index(&p, indexer->folder, err);
    rc = probe_close(&p, rc, err);
    if (rc == EMLIO_EDATA && indexer->salvage) {
        emlio_index_free(&file->index);
        return (file->fault = strdup(err->message)) ? EMLIO_OK : emlio_fail_memory(err);
    }
    if (rc == EMLIO_OK)
        rc = sample_early(file, run, err);
    if (rc != EMLIO_OK || !emlio_is_shard(file) || !file->index.container->is_valid)
        return rc;
    keep_earlier_crcs(indexer->folder, file);
    atomic_fetch_add(&indexer->built, 1);
    emlio_error failure = {EMLIO_ESOURCE, "there is no folder to keep indexes in"};
    if ((!indexer->folder ||
         emlio_index_save(indexer->folder, file, &file->index, &failure) != EMLIO_OK) &&
        !atomic_exchange(&indexer->unsaved, true))
        indexer->why_unsaved = failure;
    return EMLIO_OK;
}

static emlio_status index_file(emlio_parallel *run, void *context, size_t number, emlio_error *err)
{
    emlio_indexer *indexer = context;
    emlio_shard_file *file = indexer->files->items[number];
    bool fresh = !emlio_is_shard(file) && (!file->what.text || (file->skipped && file->any_format));
    emlio_status rc = fresh ? find_index(indexer, file, run, err) : EMLIO_OK;
    /* An annotation file is indexed as a COCO shard is, but holds no samples itself. */
    if (rc != EMLIO_OK || !indexer->folder || !emlio_is_shard(file) ||
        emlio_shard_format(file)->has_crcs ||
        (emlio_shard_is_folder(file) && file->stat.kind == EMLIO_ENTRY_FILE))
        return rc;
    if (!file->index_dir && !(file->index_dir = strdup(indexer->folder)))
        return emlio_fail_memory(err);
    return emlio_checksums_load(file, fresh, emlio_parallel_watch(run), err);
}

emlio_status emlio_indexer_run(emlio_indexer *indexer, const emlio_shard_files *files,
                               emlio_error *err)
{
    indexer->files = files;
    return emlio_parallel_for(index_file, indexer, files->count, "indexing", indexer->watch, err);
}
