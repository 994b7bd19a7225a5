#include "dataset/probe.h"

#include <stdlib.h>

#include "base/text.h"
#include "dataset/decompressed_copy.h"
#include "format/recognise.h"

/* Enough to see the end of a tar with no members. */
#define DECODED_HEAD_BYTES (16 * EMLIO_KIB)

typedef struct probe {
    emlio_file_view view;
    emlio_shard_file *file;
    emlio_parallel *run;
    emlio_shard_reader own, sidecar;
    uint8_t head[EMLIO_HEAD_BYTES]; /* a copy, which later reads leave alone */
} probe;

static emlio_status open_sidecar(emlio_file_view *view, size_t cut, const char *suffix,
                                 emlio_reader **reader)
{
    probe *p = EMLIO_CONTAINER(view, probe, view);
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
    probe *p = EMLIO_CONTAINER(view, probe, view);
    return emlio_decompressed_head(&p->own, DECODED_HEAD_BYTES, head, err);
}

/* EMLIO_END, with the file's `what` set, if it cannot be read. Close the probe in any case. */
static emlio_status probe_open(probe *p, emlio_error *err)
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
static emlio_status probe_close(probe *p, emlio_status rc, emlio_error *err)
{
    emlio_shard_reader_close(&p->sidecar);
    emlio_shard_reader_close(&p->own);
    if (rc == EMLIO_OK || rc == EMLIO_END)
        return EMLIO_OK;
    if (p->view.reader)
        emlio_error_prefix(err, "%s", p->file->path);
    return rc;
}

emlio_status emlio_probe_is_shard(const emlio_store *store, const char *root,
                                  const emlio_tree_entry *entry, bool *is_shard,
                                  emlio_content *what, emlio_error *err)
{
    probe p = {.file = emlio_shard_file_new(store, root, entry->path, &entry->stat)};
    if (!p.file)
        return emlio_fail_memory(err);
    const emlio_container *container = NULL;
    emlio_status rc = probe_open(&p, err);
    if (rc == EMLIO_OK) {
        container = emlio_recognise_content(&p.view, &p.file->what);
        rc = p.view.status;
    }
    *is_shard = container && !container->as_metadata;
    if (what)
        *what = p.file->what;
    rc = probe_close(&p, rc, err);
    emlio_shard_file_release(p.file);
    return rc;
}

bool emlio_probe_admits(emlio_shard_file *file, const emlio_container *container)
{
    const emlio_container *chosen = file->hints.container;
    file->unwanted = chosen ? chosen != container : !container->recognise;
    file->passed_over = !file->unwanted && !file->any_format && container->as_metadata;
    return !file->unwanted && !file->passed_over;
}

static emlio_status turn_to_copy(probe *p, const emlio_recognition *found, const char *index_dir,
                                 emlio_error *err)
{
    emlio_shard_file *file = p->file;
    emlio_shard_reader_close(&p->own);
    const emlio_token_type *tokens = &found->tokens;
    size_t width = tokens->from_one ? emlio_dtype_width((emlio_dtype)tokens->dtype) : 0;
    emlio_status rc =
        found->needs_copy
            ? emlio_decompressed_copy_ensure_tokens(file, width, index_dir, p->run, err)
            : emlio_decompressed_copy_unpack(file, index_dir, p->run, err);
    if (rc != EMLIO_OK)
        return rc;
    return emlio_shard_reader_open(&p->own, &emlio_file_store, file->copy, &file->copy_stat, p->run,
                                   err);
}

/* A tar has no CRCs, and indexing skips its samples. This lets its store check them, once. */
static emlio_status read_through(emlio_reader *reader, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    emlio_span part = {0};
    for (uint64_t offset = 0; rc == EMLIO_OK && offset < reader->file_size; offset += part.size)
        rc = emlio_reader_view(reader, offset, 8 * EMLIO_MIB, &part, err);
    return rc;
}

static emlio_status recognise_and_index(probe *p, const char *index_dir, emlio_error *err)
{
    emlio_shard_file *file = p->file;
    emlio_recognition found;
    emlio_status rc = emlio_recognise(&p->view, &file->hints, file->named, &found);
    emlio_shard_reader_close(&p->sidecar);
    file->what = found.what;
    file->empty = found.empty;
    if (rc != EMLIO_OK || !found.container || !emlio_probe_admits(file, found.container))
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

emlio_status emlio_probe_and_index(emlio_shard_file *file, const char *index_dir,
                                   emlio_parallel *run, emlio_error *err)
{
    probe p = {.file = file, .run = run};
    emlio_status rc = probe_open(&p, err);
    if (rc == EMLIO_OK)
        rc = recognise_and_index(&p, index_dir, err);
    return probe_close(&p, rc, err);
}
