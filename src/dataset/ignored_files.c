#include "dataset/ignored_files.h"

#include <ctype.h>

#include "base/text.h"
#include "dataset/indexer.h"

enum {
    MAX_OPENED = 64,
    MAX_NOTE_BYTES = 16384
};

emlio_status emlio_ignored_file_is_note(const emlio_store *store, const char *root,
                                        const char *name, const emlio_stat *stat,
                                        const emlio_watch *watch, bool *is_note, emlio_error *err)
{
    *is_note = false;
    if (stat->kind != EMLIO_ENTRY_FILE || stat->size > MAX_NOTE_BYTES ||
        strchr(emlio_text_basename(name), '.'))
        return EMLIO_OK;
    emlio_bytes text = {0};
    emlio_status rc = emlio_peek_file(store, root, name, stat->size, watch, &text, err);
    *is_note = rc == EMLIO_OK && text.size == stat->size;
    for (size_t i = 0; i < text.size; i++)
        *is_note &= text.data[i] >= ' ' || isspace(text.data[i]);
    emlio_bytes_free(&text);
    return rc;
}

/* As pets.zip is beside or within pets/. Kaggle calls every download archive.zip. */
static bool is_unpacked(const emlio_outline *outline, const char *path)
{
    if (!emlio_filename_has_extension(path, ".zip .7z .rar"))
        return false;
    if (strcmp(path, "archive.zip") == 0)
        return true;
    emlio_span stem = emlio_stem_of(path);
    for (size_t i = 1; i < outline->count; i++)
        if (emlio_span_equal(stem, emlio_span_of(outline->branches[i].folder.path)))
            return true;
    const char *root = outline->path;
    size_t length = emlio_text_path_length(root);
    return length >= stem.size && memcmp(root + length - stem.size, path, stem.size) == 0;
}

/* Why its name shows that the file is no sample, or NULL. */
static const char *explain(const emlio_outline *outline, const emlio_tree_entry *file)
{
    const char *name = emlio_text_basename(file->path);
    if (file->sidecar)
        return "named after a sample; #format=files reads it as a field";
    if (file->medium == EMLIO_MEDIUM_IMAGE && emlio_filename_is_illustration(name))
        return "an illustration";
    if (emlio_filename_is_annotation(name) || emlio_filename_is_metadata(name) ||
        (file->folder_length == 0 && emlio_filename_is_sidecar(name)))
        return EMLIO_IGNORED_METADATA;
    return is_unpacked(outline, file->path) ? "an archive that has been unpacked" : NULL;
}

static const char *describe(const emlio_tree_entry *file)
{
    if (file->stat.kind == EMLIO_ENTRY_OTHER)
        return "a link that leads nowhere, or a special file";
    if (file->medium == EMLIO_MEDIUM_NONE)
        return "of a kind that is not read";
    return file->folder_length == 0
               ? "outside the class folders, or of another kind than the samples"
               : "of another kind than the samples";
}

/* Shards may have any name, and either they or the media could be the dataset. */
static emlio_status look_inside(emlio_ignored_files *ignored, const emlio_tree_entry *file,
                                const char **reason, emlio_error *err)
{
    const emlio_folder *folder = ignored->outline->folder;
    bool is_shard = false, is_note = false;
    ignored->opened++;
    emlio_status rc = emlio_ignored_file_is_note(folder->store, folder->path, file->path,
                                                 &file->stat, folder->watch, &is_note, err);
    if (rc == EMLIO_OK && !is_note)
        rc = emlio_probe_is_shard(folder->store, folder->path, file->path, &file->stat, &is_shard,
                                  err);
    if (is_shard)
        emlio_refuse_guess(ignored->outline->findings,
                           "%s holds both folders of images and shards such as %s: choose by "
                           "adding #format=folder, #format=tfrecord or #format=tar",
                           folder->path, file->path);
    if (is_shard || is_note)
        *reason = is_shard ? "a shard, beside images" : EMLIO_IGNORED_METADATA;
    ignored->opened = is_shard ? MAX_OPENED : ignored->opened;
    return rc;
}

static bool is_chosen(const emlio_ignored_files *ignored)
{
    return ignored->outline->options->hints.container || ignored->outline->options->skip_others;
}

emlio_status emlio_ignored_files_add(emlio_ignored_files *ignored, const emlio_tree_entry *file,
                                     emlio_error *err)
{
    const char *reason = explain(ignored->outline, file);
    emlio_status rc = EMLIO_OK;
    if (!reason && !is_chosen(ignored) && file->medium == EMLIO_MEDIUM_NONE &&
        ignored->opened < MAX_OPENED)
        rc = look_inside(ignored, file, &reason, err);
    if (rc == EMLIO_OK && !reason && !emlio_strvec_add(&ignored->unexplained, file->path))
        return emlio_fail_memory(err);
    if (!reason)
        reason = ignored->format->has_boxes ? "not in the annotations" : describe(file);
    emlio_findings_ignore(ignored->outline->findings, file->path, reason);
    return rc;
}

void emlio_ignored_files_finish(emlio_ignored_files *ignored)
{
    const emlio_folder *folder = ignored->outline->folder;
    size_t count = ignored->unexplained.count;
    char names[400];
    emlio_names_summary(emlio_strvec_view(&ignored->unexplained), names, sizeof names);
    if (count > 0 && is_chosen(ignored)) {
        emlio_manifest_warn(folder->manifest,
                            "%zu files belong to no sample and are ignored, such as %s", count,
                            ignored->unexplained.items[0]);
    } else if (count > 0) {
        emlio_refuse_guess(ignored->outline->findings,
                           "%s is read as with #format=%s, but has files that are neither samples "
                           "of that nor metadata: %s. Move them, or leave them out with %s",
                           folder->path, ignored->format->name, names,
                           emlio_with_option(folder->options, "others", "skip"));
    }
    emlio_strvec_free(&ignored->unexplained);
}
