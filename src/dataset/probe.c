#include "dataset/probe.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/unicode.h"
#include "dataset/decompressed_copy.h"
#include "format/container.h"
#include "format/filename.h"
#include "format/not_tokens.h"
#include "format/npy.h"
#include "format/token_index.h"
#include "format/tokens.h"

/* Enough to see the end of a tar with no members. */
#define DECODED_HEAD_BYTES (16 * EMLIO_KIB)

typedef struct finding {
    emlio_format format;
    emlio_token_type type;
    bool coded;
} finding;

/* Leaves `from` closed, with `what` set, if the file cannot be read. */
static emlio_status open_part(emlio_shard_file *part, emlio_parallel *run, emlio_shard_reader *from,
                              emlio_span *head, emlio_error *err)
{
    *from = (emlio_shard_reader){0};
    *head = (emlio_span){0};
    part->what = (emlio_content){.text = "not a regular file, or a link that leads nowhere"};
    if (part->stat.kind != EMLIO_ENTRY_FILE)
        return EMLIO_OK;
    part->what.text = "not readable: permission is denied, or it has gone";
    emlio_status rc = emlio_shard_reader_open(from, part->store, part->path, &part->stat, run, err);
    if (rc != EMLIO_OK)
        return rc == EMLIO_EDATA ? EMLIO_OK : rc;
    if (run)
        emlio_shard_reader_settle(from);
    part->empty = part->stat.size == 0;
    rc = emlio_reader_view(&from->buffered, 0, EMLIO_HEAD_BYTES, head, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "%s", part->path);
    return rc;
}

emlio_status emlio_probe_is_shard(const emlio_store *store, const char *root,
                                  const emlio_tree_entry *file, bool *is_shard, emlio_content *what,
                                  emlio_error *err)
{
    emlio_shard_file *part = emlio_shard_file_new(store, root, file->path, &file->stat);
    if (!part)
        return emlio_fail_memory(err);
    emlio_shard_reader from;
    emlio_span head;
    emlio_status rc = open_part(part, NULL, &from, &head, err);
    *is_shard =
        rc == EMLIO_OK && from.object &&
        emlio_shard_recognise(head, part->stat.size, part->name, &part->what) <= EMLIO_FORMAT_TAR;
    if (what)
        *what = part->what;
    emlio_shard_reader_close(&from);
    emlio_shard_file_release(part);
    return rc;
}

bool emlio_probe_admits(emlio_shard_file *part, emlio_format format)
{
    emlio_format forced = part->hints.format;
    part->unwanted =
        forced != format && (forced != EMLIO_FORMAT_UNKNOWN || format == EMLIO_FORMAT_COCO);
    part->passed_over = !part->unwanted && !part->any_format &&
                        (format == EMLIO_FORMAT_LINES || format == EMLIO_FORMAT_TOKENS);
    return !part->unwanted && !part->passed_over;
}

/* Reads the file whose path is `stem` bytes of the part's and `suffix`, if there is one. */
static emlio_status read_token_index(const emlio_shard_file *part, size_t stem, const char *suffix,
                                     emlio_token_index_reader *read, emlio_parallel *run,
                                     emlio_token_type *type, emlio_error *err)
{
    char *path = emlio_text_format("%.*s%s", (int)stem, part->path, suffix);
    if (!path)
        return emlio_fail_memory(err);
    emlio_stat stat;
    emlio_shard_reader from = {0};
    emlio_status rc = EMLIO_OK;
    /* Whatever keeps it from being seen leaves the dtype unknown, which is reported. */
    if (emlio_store_stat(part->store, path, emlio_parallel_watch(run), &stat, NULL) == EMLIO_OK &&
        stat.kind == EMLIO_ENTRY_FILE &&
        (rc = emlio_shard_reader_open(&from, part->store, path, &stat, run, err)) == EMLIO_OK)
        rc = read(&from.buffered, part->stat.size, type, err);
    emlio_shard_reader_close(&from);
    free(path);
    return rc;
}

static emlio_status consult_token_index(emlio_shard_file *part, emlio_parallel *run, finding *found,
                                        emlio_error *err)
{
    static const char *const datatrove[] = {".ds", NULL};
    emlio_token_type *type = &found->type;
    size_t whole = strlen(part->path);
    emlio_status rc;
    if (emlio_text_ends_any(part->name, datatrove)) {
        rc = read_token_index(part, whole, ".metadata", emlio_datatrove_read_metadata, run, type,
                              err);
        if (rc == EMLIO_OK && !type->stated)
            rc =
                read_token_index(part, whole, ".index", emlio_datatrove_read_index, run, type, err);
    } else {
        rc = read_token_index(part, emlio_filename_stem(part->path), ".idx", emlio_idx_read, run,
                              type, err);
    }
    if (type->stated) {
        found->format = EMLIO_FORMAT_TOKENS;
        found->coded = type->from_one;
        part->what =
            (emlio_content){EMLIO_CONTENT_SHARD, "a token file, among shards of another kind"};
    }
    return rc;
}

static emlio_status look_inside(emlio_shard_file *part, emlio_shard_reader *from, finding *found,
                                emlio_error *err)
{
    emlio_bytes head = {0};
    emlio_error failure;
    emlio_status rc = emlio_decompressed_head(from, DECODED_HEAD_BYTES, &head, &failure);
    emlio_content what;
    found->format = emlio_shard_recognise(
        emlio_bytes_span(&head), rc == EMLIO_OK ? head.size : UINT64_MAX, part->name, &what);
    found->coded = true;
    part->empty = rc == EMLIO_OK && head.size == 0;
    if (part->empty || what.kind != EMLIO_CONTENT_UNKNOWN)
        part->what = what;
    else if (!emlio_filename_is_tokens(part->name))
        part->what.text = rc == EMLIO_EDATA
                              ? "compressed data that is damaged or cut short near its start"
                              : "compressed data or UTF-16 text, with no shard inside";
    emlio_bytes_free(&head);
    /* Damage shows again, with its offset, when a shard is decoded in full. */
    return rc == EMLIO_OK || rc == EMLIO_END || rc == EMLIO_EDATA ? EMLIO_OK
                                                                  : emlio_fail_as(err, &failure);
}

/* Bare tokens show nothing, so only the user's word makes them so. */
static bool is_taken_for_tokens(const emlio_shard_file *part, emlio_span head)
{
    static const char *const arrays[] = {".npy", NULL};
    static const char *const compressed[] = {".gz", ".zz", NULL};
    char name[NAME_MAX + 1];
    snprintf(name, sizeof name, "%s", emlio_text_basename(part->name));
    if (emlio_content_is_lfs_pointer(part->what) ||
        emlio_content_by_signature(head, name).kind == EMLIO_CONTENT_INDEX)
        return false;
    if (part->named && !emlio_filename_is_sidecar(name))
        return true;
    if (emlio_text_ends_any(name, compressed))
        name[emlio_filename_stem(name)] = '\0';
    return emlio_text_ends_any(name, arrays) || emlio_filename_is_tokens(name);
}

/* Tokens can begin as gzip, zlib or UTF-16 does, but then they do not go on to decode. */
static emlio_status find_coded_tokens(const emlio_shard_file *part, emlio_shard_reader *from,
                                      bool utf16, finding *found, emlio_error *err)
{
    static const char *const gzip[] = {".gz", NULL};
    const size_t convincing = 256;
    emlio_bytes head = {0};
    emlio_error failure;
    emlio_content what;
    emlio_status rc = emlio_decompressed_head(from, DECODED_HEAD_BYTES, &head, &failure);
    emlio_format inner = emlio_shard_recognise(
        emlio_bytes_span(&head), rc == EMLIO_OK ? head.size : UINT64_MAX, part->name, &what);
    found->coded = utf16 ? inner == EMLIO_FORMAT_LINES
                         : rc != EMLIO_EDATA || head.size >= convincing ||
                               emlio_text_ends_any(part->name, gzip);
    found->format = found->coded && inner <= EMLIO_FORMAT_TAR ? inner : EMLIO_FORMAT_TOKENS;
    emlio_bytes_free(&head);
    return rc == EMLIO_OK || rc == EMLIO_END || rc == EMLIO_EDATA ? EMLIO_OK
                                                                  : emlio_fail_as(err, &failure);
}

static emlio_status recognise(emlio_shard_file *part, emlio_shard_reader *from, emlio_span head,
                              finding *found, emlio_error *err)
{
    emlio_format forced = part->hints.format;
    found->format = emlio_shard_recognise(head, part->stat.size, part->name, &part->what);
    bool tokens = forced == EMLIO_FORMAT_TOKENS && is_taken_for_tokens(part, head);
    emlio_status rc = EMLIO_OK;
    if (found->format > EMLIO_FORMAT_TAR && found->format != EMLIO_FORMAT_TOKENS &&
        emlio_filename_is_tokens(part->name) && !emlio_content_is_lfs_pointer(part->what))
        rc = consult_token_index(part, from->run, found, err);
    if (rc == EMLIO_OK && found->format == EMLIO_FORMAT_UNKNOWN &&
        emlio_needs_decompressed_copy(head))
        rc = tokens ? find_coded_tokens(part, from, emlio_is_utf16(head), found, err)
                    : look_inside(part, from, found, err);
    if (forced == EMLIO_FORMAT_TOKENS ? tokens && found->format > EMLIO_FORMAT_TAR
                                      : part->named && forced != EMLIO_FORMAT_UNKNOWN)
        found->format = forced;
    return rc;
}

/* Only the user's word stands behind tokens that have no header and no index. */
static emlio_status check_tokens(const emlio_shard_file *part, emlio_shard_reader *from,
                                 const finding *found, emlio_error *err)
{
    emlio_span head;
    if (found->format != EMLIO_FORMAT_TOKENS || found->type.stated)
        return EMLIO_OK;
    emlio_status rc = emlio_reader_view(&from->buffered, 0, EMLIO_HEAD_BYTES, &head, err);
    if (rc != EMLIO_OK || emlio_tokens_recognise(head) || emlio_npy_recognise(head))
        return rc;
    return emlio_check_bare_tokens(&from->buffered, part->name, found->type.dtype, err);
}

static emlio_status scan(emlio_shard_file *part, emlio_shard_reader *from, const finding *found,
                         emlio_error *err)
{
    emlio_status rc = check_tokens(part, from, found, err);
    if (rc == EMLIO_OK)
        rc = emlio_shard_scan(&from->buffered, found->format, found->type.dtype, &part->index, err);
    part->index.of_copy = found->coded;
    emlio_index_shrink(&part->index);
    if (rc == EMLIO_EDATA && found->coded)
        emlio_error_prefix(err, "once decoded");
    return rc == EMLIO_OK ? emlio_shard_reader_check(from, err) : rc;
}

static emlio_status turn_to_copy(emlio_shard_file *part, const finding *found, const char *folder,
                                 emlio_shard_reader *from, emlio_error *err)
{
    emlio_parallel *run = from->run;
    emlio_shard_reader_close(from);
    size_t width = found->type.from_one ? emlio_dtype_width((emlio_dtype)found->type.dtype) : 0;
    emlio_status rc = emlio_decompressed_copy_ensure_tokens(part, width, folder, run, err);
    return rc == EMLIO_OK ? emlio_shard_reader_open(from, &emlio_file_store, part->copy,
                                                    &part->copy_stat, run, err)
                          : rc;
}

emlio_status emlio_probe_and_index(emlio_shard_file *part, const char *folder, emlio_parallel *run,
                                   emlio_error *err)
{
    emlio_shard_reader from;
    emlio_span head;
    emlio_status rc = open_part(part, run, &from, &head, err);
    if (rc == EMLIO_OK && from.object) {
        finding found = {.type.dtype = part->hints.dtype};
        rc = recognise(part, &from, head, &found, err);
        bool wanted =
            found.format != EMLIO_FORMAT_UNKNOWN && emlio_probe_admits(part, found.format);
        if (rc == EMLIO_OK && wanted && found.coded)
            rc = turn_to_copy(part, &found, folder, &from, err);
        if (rc == EMLIO_OK && wanted)
            rc = scan(part, &from, &found, err);
        if (rc != EMLIO_OK)
            emlio_error_prefix(err, "%s", part->path);
    }
    emlio_shard_reader_close(&from);
    return rc;
}
