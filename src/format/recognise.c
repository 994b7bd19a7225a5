#include "format/recognise.h"

#include <limits.h>
#include <stdio.h>

#include "base/codec.h"
#include "base/text.h"
#include "base/unicode.h"
#include "format/filename.h"

static const emlio_container *try_containers(emlio_file_view *file, bool text)
{
    for (const emlio_container **row = emlio_containers; *row; row++)
        if ((*row)->is_text == text && (*row)->recognise && (*row)->recognise(file))
            return *row;
    return NULL;
}

static emlio_content content_of(const emlio_container *container)
{
    return (emlio_content){EMLIO_CONTENT_SHARD,
                           container->as_metadata ? container->as_metadata : "a shard"};
}

const emlio_container *emlio_recognise_content(emlio_file_view *file, emlio_content *what)
{
    const emlio_container *container = try_containers(file, false);
    *what = emlio_content_by_signature(file->head, file->name);
    if (!container && !what->text)
        container = try_containers(file, true);
    /* Bare tokens can begin with any two bytes. */
    bool may_be_tokens =
        emlio_filename_is_tokens(file->name) && !emlio_content_is_lfs_pointer(*what);
    if (container)
        *what = content_of(container);
    else if (!what->text || may_be_tokens)
        *what = emlio_content_guess(file->head, file->name);
    return container;
}

/* Whether the file's content leaves no doubt that it is a shard. */
static bool is_certain(const emlio_container *container)
{
    return container && !container->as_metadata;
}

static emlio_status consult_token_index(emlio_file_view *file, emlio_recognition *found)
{
    emlio_status rc = emlio_tokens_read_sidecars(file, &found->tokens);
    if (found->tokens.stated) {
        found->container = &emlio_container_tokens;
        found->what = content_of(found->container);
        found->needs_copy = found->tokens.from_one;
    }
    return rc;
}

/* Bare tokens show nothing, so only the user's word makes them so. */
static bool is_taken_for_tokens(const emlio_file_view *file, bool named, emlio_content what)
{
    char name[NAME_MAX + 1];
    snprintf(name, sizeof name, "%s", emlio_text_basename(file->name));
    if (emlio_content_is_lfs_pointer(what) ||
        emlio_content_by_signature(file->head, name).kind == EMLIO_CONTENT_INDEX)
        return false;
    if (named && !emlio_filename_is_sidecar(name))
        return true;
    name[strlen(name) - emlio_codec_extension_length(name)] = '\0';
    return emlio_filename_has_extension(name, ".npy") || emlio_filename_is_tokens(name);
}

/* For a file that begins as compressed data or UTF-16 does. Damage is no failure here: it shows
 * again, with its offset, when a shard is decoded in full. */
static emlio_status look_inside(emlio_file_view *file, bool as_tokens, emlio_recognition *found)
{
    const size_t convincing = 256;
    emlio_bytes head = {0};
    emlio_error failure;
    emlio_status rc = file->decode_head(file, &head, &failure);
    emlio_file_view inner = {.name = file->name,
                             .size = rc == EMLIO_OK ? head.size : UINT64_MAX,
                             .head = emlio_bytes_span(&head)};
    emlio_content what;
    found->container = emlio_recognise_content(&inner, &what);
    found->needs_copy = true;
    if (as_tokens) {
        /* Tokens can begin like that too, but then they do not go on to decode. */
        if (emlio_is_utf16(file->head))
            found->needs_copy = found->container && found->container->is_text;
        else if (rc == EMLIO_EDATA && head.size < convincing)
            found->needs_copy = emlio_codec_extension_length(file->name) > 0;
        if (!found->needs_copy)
            found->container = NULL;
    } else if (inner.size == 0 || what.kind != EMLIO_CONTENT_UNKNOWN) {
        found->empty = inner.size == 0;
        found->what = what;
    } else if (!emlio_filename_is_tokens(file->name)) {
        found->what.text = rc == EMLIO_EDATA
                               ? "compressed data that is damaged or cut short near its start"
                               : "compressed data or UTF-16 text, with no shard inside";
    }
    emlio_bytes_free(&head);
    if (rc == EMLIO_OK || rc == EMLIO_END || rc == EMLIO_EDATA)
        return EMLIO_OK;
    return emlio_fail_as(file->err, &failure);
}

emlio_status emlio_recognise(emlio_file_view *file, const emlio_hints *hints, bool named,
                             emlio_recognition *found)
{
    const emlio_container *tokens = &emlio_container_tokens, *chosen = hints->container;
    *found = (emlio_recognition){.empty = file->size == 0, .tokens.dtype = hints->dtype};
    found->container = emlio_recognise_content(file, &found->what);
    bool as_tokens = chosen == tokens && is_taken_for_tokens(file, named, found->what);
    emlio_status rc = file->status;
    if (rc == EMLIO_OK && !is_certain(found->container) && found->container != tokens &&
        emlio_filename_is_tokens(file->name) && !emlio_content_is_lfs_pointer(found->what))
        rc = consult_token_index(file, found);
    if (rc == EMLIO_OK && !found->container && file->decode_head)
        rc = look_inside(file, as_tokens, found);
    if (chosen == tokens ? as_tokens && !is_certain(found->container) : chosen && named)
        found->container = chosen;
    return rc;
}

emlio_status emlio_recognition_index(const emlio_recognition *found, const char *name,
                                     emlio_hints hints, emlio_reader *reader, emlio_index *index,
                                     emlio_error *err)
{
    hints.dtype = found->tokens.dtype;
    if (found->container->is_bare && !found->tokens.stated) {
        emlio_status rc = emlio_tokens_check_bare(reader, name, hints.dtype, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    index->container = found->container;
    index->of_copy = found->needs_copy;
    return found->container->index(reader, &hints, index, err);
}
