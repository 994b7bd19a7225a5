#include "dataset/layout.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "base/text.h"
#include "dataset/indexer.h"
#include "dataset/mask_names.h"
#include "dataset/splits.h"
#include "dataset/stated_counts.h"
#include "format/name_words.h"
#include "format/packed.h"

enum {
    MAX_PROBES = 64,
    MAX_STRAY_IMAGES = 3, /* beside shards */
    MAX_COLUMNS = 16,     /* arrays that may be the columns of one table */
    MANY_ROWS = 1000,
    FILES_SAMPLED = 4096 /* for the names of splits */
};

/* What the names of a folder's files suggest. */
typedef struct media_census {
    uint64_t media[EMLIO_MEDIA], bytes[EMLIO_MEDIA];
    uint64_t files, texts, sidecars, illustrations;
    uint64_t text_shard_bytes;
    const char *text_shard; /* the first that is named as JSON Lines or tokens are */
    bool shards;
} media_census;

static bool is_text_shard(const char *name)
{
    return emlio_filename_is_jsonl(name) || emlio_filename_is_tokens(name) ||
           emlio_filename_is_compressed(name, ".json");
}

static void count_other(const emlio_tree_entry *file, media_census *c)
{
    const char *name = emlio_text_basename(file->path);
    if (emlio_filename_is_notice(name))
        return;
    c->files++;
    if (!is_text_shard(name)) {
        c->texts += emlio_filename_has_extension(name, ".txt");
        c->shards |= emlio_filename_is_shard(name);
    } else if (!file->sidecar && !emlio_filename_is_metadata(name)) {
        c->text_shard_bytes += file->stat.size;
        c->text_shard = c->text_shard ? c->text_shard : file->path;
    }
}

static emlio_status count_media(const emlio_outline *outline, media_census *c, emlio_error *err)
{
    for (const emlio_branch *b = outline->branches; b < outline->branches + outline->count; b++) {
        for (emlio_medium medium = EMLIO_MEDIUM_ARRAY; medium < EMLIO_MEDIA; medium++) {
            c->media[medium] += b->media[medium];
            c->bytes[medium] += b->bytes[medium];
            c->files += b->media[medium];
        }
        c->sidecars += b->sidecars;
        c->illustrations += b->illustrations;
        EMLIO_VEC_EACH (file, &b->files) {
            if (strcmp(emlio_text_basename(file->path), EMLIO_PACKED_UNFINISHED) == 0)
                return emlio_counts_fail_unfinished(outline->path, file->path, err);
            if (file->medium == EMLIO_MEDIUM_NONE)
                count_other(file, c);
        }
    }
    return EMLIO_OK;
}

static uint64_t recordings(const uint64_t by_medium[EMLIO_MEDIA])
{
    return by_medium[EMLIO_MEDIUM_AUDIO] + by_medium[EMLIO_MEDIUM_VIDEO];
}

static uint64_t all_media(const uint64_t by_medium[EMLIO_MEDIA])
{
    return by_medium[EMLIO_MEDIUM_ARRAY] + by_medium[EMLIO_MEDIUM_IMAGE] + recordings(by_medium);
}

/* Shards may have any name, so the first files that are not media are opened. */
static emlio_status probe_for_shards(const emlio_outline *outline, bool *found, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    size_t probes = 0, sidecars = 0;
    for (const emlio_branch *b = outline->branches; b < outline->branches + outline->count; b++) {
        EMLIO_VEC_EACH (file, &b->files) {
            if (rc != EMLIO_OK || *found || probes == MAX_PROBES)
                return rc;
            if (file->medium != EMLIO_MEDIUM_NONE ||
                (emlio_filename_is_sidecar(emlio_text_basename(file->path)) && sidecars++ > 0))
                continue;
            probes += file->stat.kind == EMLIO_ENTRY_FILE;
            rc = emlio_probe_is_shard(b->files.store, b->files.root, file->path, &file->stat, found,
                                      err);
        }
    }
    return rc;
}

/* As img2dataset names them: 00000, 00001 and so on. */
static bool has_numbered_folders(const emlio_outline *outline)
{
    const size_t width = 5;
    for (size_t i = 1; i < outline->count; i++) {
        const char *name = outline->branches[i].folder.path;
        if (strlen(name) < width || name[strspn(name, "0123456789")])
            return false;
    }
    return outline->count > 1;
}

bool emlio_layout_expects_classes(const emlio_outline *outline)
{
    const emlio_container *chosen = outline->options->hints.container;
    return !outline->folder->split &&
           (chosen ? chosen->format->is_class : !has_numbered_folders(outline));
}

static emlio_status read_array(const emlio_outline *outline, const emlio_tree_entry *file,
                               emlio_npy *npy, emlio_error *err)
{
    const emlio_folder *folder = outline->folder;
    emlio_bytes head = {0};
    emlio_status rc =
        emlio_peek_file(folder->store, folder->path, file->path,
                        EMLIO_MIN(file->stat.size, EMLIO_HEAD_BYTES), folder->watch, &head, err);
    if (rc != EMLIO_OK || !emlio_npy_recognise(emlio_bytes_span(&head)) ||
        emlio_npy_parse(emlio_bytes_span(&head), file->stat.size, npy, NULL) != EMLIO_OK)
        *npy = (emlio_npy){0};
    emlio_bytes_free(&head);
    return rc;
}

/* As many rows, but rows of another kind. */
static bool are_columns(const emlio_npy *a, const emlio_npy *b)
{
    return a->ndim > 0 && b->ndim > 0 && a->shape[0] == b->shape[0] && a->shape[0] > 1 &&
           (a->ndim != b->ndim || a->dtype != b->dtype);
}

/* A few arrays of thousands of rows are parts of a dataset, and not a dataset of a few samples. */
static bool are_long(const emlio_npy *a, const emlio_npy *b)
{
    return a->ndim > 1 && b->ndim > 1 && EMLIO_MIN(a->shape[0], b->shape[0]) >= MANY_ROWS;
}

/* Whether one word is that for a column, and any other is a split's: X_train, labels_003. */
static bool is_named_as_column(const char *path, const char *const *columns)
{
    emlio_span stem = emlio_stem_of(emlio_text_basename(path));
    bool named = false;
    for (emlio_span word; emlio_words_next(&stem, &word);) {
        if (emlio_word_is_any(word, columns))
            named = true;
        else if (!emlio_split_is_named(word))
            return false;
    }
    return named;
}

/* x.npy and y.npy hold a row for each sample, and are not two samples. */
static emlio_status check_arrays(const emlio_outline *outline, const media_census *c,
                                 emlio_error *err)
{
    static const char *const targets[] = {"y", "label", "labels", "target", "targets", NULL};
    static const char *const inputs[] = {"x",      "data",       "features", "inputs",
                                         "images", "embeddings", NULL};
    uint64_t count = c->media[EMLIO_MEDIUM_ARRAY], of_inputs = 0, of_targets = 0;
    const char *example = NULL;
    bool rows = count == 1;
    emlio_npy first = {0}, npy;
    for (const emlio_branch *b = outline->branches; b < outline->branches + outline->count; b++) {
        EMLIO_VEC_EACH (file, &b->files) {
            if (file->medium != EMLIO_MEDIUM_ARRAY)
                continue;
            of_inputs += is_named_as_column(file->path, inputs);
            of_targets += is_named_as_column(file->path, targets);
            emlio_status rc = count > MAX_COLUMNS
                                  ? EMLIO_OK
                                  : read_array(outline, file, example ? &npy : &first, err);
            if (rc != EMLIO_OK)
                return rc;
            rows |= example && count <= MAX_COLUMNS &&
                    (are_columns(&first, &npy) || are_long(&first, &npy));
            example = example ? example : file->path;
        }
    }
    if (rows || (of_targets > 0 && of_targets < count && 2 * (of_inputs + of_targets) >= count))
        emlio_refuse_guess(
            outline->findings,
            "%s holds arrays, such as %s, whose rows seem to be the samples, and rows of arrays "
            "are not read. If each file is one sample, add %s; if they are tokens, add #length=",
            outline->path, example, emlio_with_option(outline->options, "format", "files"));
    return EMLIO_OK;
}

/* A Hugging Face cache has each file as a blob and in a snapshot, and TFDS keeps earlier versions.
 */
static void check_versions(const emlio_outline *outline)
{
    emlio_names folders = EMLIO_NAMES(outline->folders);
    size_t versions = 0;
    for (size_t i = 0; i < folders.count; i++)
        versions += fnmatch("[0-9].[0-9].[0-9]", folders.items[i], 0) == 0 ||
                    strstr(folders.items[i], ".incomplete");
    if (emlio_names_search(folders, "blobs") >= 0 && emlio_names_search(folders, "snapshots") >= 0)
        emlio_refuse_guess(outline->findings,
                           "%s is a Hugging Face cache, which holds each file twice: name one of "
                           "the folders in its snapshots",
                           outline->path);
    else if (versions > 1 && versions == folders.count && !outline->branches[1].class)
        emlio_refuse_guess(outline->findings,
                           "%s holds several versions of a dataset, such as %s and %s: name one",
                           outline->path, folders.items[0], folders.items[1]);
}

static void refuse_images_and_shards(const emlio_outline *outline, const media_census *c)
{
    emlio_refuse_guess(
        outline->findings,
        "%s holds both %" PRIu64 " images and %s%s. Take the images with %s; or the rest with "
        "#format=jsonl, #format=tar, #format=tfrecord or, for tokens, #length=",
        outline->path, c->media[EMLIO_MEDIUM_IMAGE],
        c->text_shard ? "JSON Lines or tokens, such as " : "shards",
        c->text_shard ? c->text_shard : "",
        emlio_with_option(outline->options, "format", outline->count > 1 ? "folder" : "files"));
}

static bool has_folder_of_images(const emlio_outline *outline)
{
    for (size_t i = 1; i < outline->count; i++)
        if (emlio_branch_is_of_images(&outline->branches[i]))
            return true;
    return false;
}

/* The folders hold images. */
static emlio_layout choose_among_folders(const emlio_outline *outline, const media_census *c)
{
    uint64_t images = c->media[EMLIO_MEDIUM_IMAGE];
    if (has_numbered_folders(outline) && 2 * c->sidecars > images) {
        emlio_findings_doubt_labels(outline->findings,
                                    "the numbered folders of %s hold images with captions or other "
                                    "sidecars, so they are read as files",
                                    outline->path);
        return EMLIO_LAYOUT_FILES;
    }
    if (c->text_shard_bytes > c->bytes[EMLIO_MEDIUM_IMAGE])
        refuse_images_and_shards(outline, c);
    return EMLIO_LAYOUT_IMAGE_CLASSES;
}

static emlio_status choose_by_content(const emlio_outline *outline, media_census *c,
                                      emlio_layout *layout, emlio_error *err)
{
    const emlio_branch *root = outline->branches;
    uint64_t images = c->media[EMLIO_MEDIUM_IMAGE];
    uint64_t samples = images - c->illustrations + recordings(c->media);
    bool are_secondary =
        !has_folder_of_images(outline) &&
        (recordings(c->media) > 0 || (c->text_shard && images == c->illustrations));
    if (images > root->media[EMLIO_MEDIUM_IMAGE] && !are_secondary) {
        *layout = choose_among_folders(outline, c);
        return EMLIO_OK;
    }
    *layout = EMLIO_LAYOUT_SHARDS;
    bool texts = c->texts >= 2 && 2 * c->texts >= c->files;
    bool no_media = samples + c->media[EMLIO_MEDIUM_ARRAY] == 0;
    if (c->shards || c->text_shard_bytes > all_media(c->bytes) ||
        (c->text_shard && no_media && !texts) || (all_media(c->media) == 0 && !texts))
        return EMLIO_OK;
    emlio_status rc = probe_for_shards(outline, &c->shards, err);
    if (rc != EMLIO_OK || c->shards)
        return rc;
    bool classes = recordings(c->media) > 0 && all_media(root->media) == root->illustrations;
    *layout = classes ? EMLIO_LAYOUT_RECORDING_CLASSES : EMLIO_LAYOUT_FILES;
    return c->media[EMLIO_MEDIUM_ARRAY] > samples && !texts ? check_arrays(outline, c, err)
                                                            : EMLIO_OK;
}

emlio_status emlio_layout_choose(const emlio_outline *outline, emlio_layout *layout,
                                 emlio_error *err)
{
    media_census c = {0};
    emlio_status rc = count_media(outline, &c, err);
    if (rc != EMLIO_OK)
        return rc;
    check_versions(outline);
    const emlio_container *chosen = outline->options->hints.container;
    if (!chosen) {
        rc = choose_by_content(outline, &c, layout, err);
        if (rc == EMLIO_OK && *layout != EMLIO_LAYOUT_SHARDS)
            emlio_mask_names_check(outline);
        else if (c.media[EMLIO_MEDIUM_IMAGE] > c.illustrations + MAX_STRAY_IMAGES)
            refuse_images_and_shards(outline, &c);
        return rc;
    }
    if (chosen->format->is_class)
        *layout = has_folder_of_images(outline) || recordings(c.media) == 0
                      ? EMLIO_LAYOUT_IMAGE_CLASSES
                      : EMLIO_LAYOUT_RECORDING_CLASSES;
    else
        *layout = chosen->format->file_per_sample ? EMLIO_LAYOUT_FILES : EMLIO_LAYOUT_SHARDS;
    return EMLIO_OK;
}

/* A few files named train.jpg or test.jpg mean nothing, so names count only if all have a split. */
static void check_splits_of_files(const emlio_outline *outline)
{
    const emlio_tree *tree = &outline->branches->files;
    emlio_findings *findings = outline->findings;
    emlio_strvec folders = {0}, paths = {0};
    bool has_media = false, all_named = true;
    for (size_t i = 0; i < outline->count; i++)
        has_media |= all_media(outline->branches[i].media) > outline->branches[i].illustrations;
    /* An odd step, so that it does not fall on sidecars alone. */
    size_t count = tree->count, step = count / FILES_SAMPLED | 1;
    for (size_t i = 0; i < count; i += step) {
        const emlio_tree_entry *file = &tree->items[i];
        if (has_media ? file->medium == EMLIO_MEDIUM_NONE
                      : emlio_filename_is_metadata(emlio_text_basename(file->path)))
            continue;
        all_named = all_named && emlio_split_is_named(emlio_span_of(file->path));
        findings->failed |= !emlio_strvec_add(&paths, file->path) ||
                            !emlio_strvec_take(&folders, strndup(file->path, file->folder_length));
    }
    emlio_splits_check(emlio_strvec_view(all_named ? &paths : &folders), false, outline->path,
                       outline->options, findings);
    emlio_strvec_free(&folders);
    emlio_strvec_free(&paths);
}

void emlio_layout_check_splits(const emlio_outline *outline, emlio_layout layout)
{
    const emlio_folder *folder = outline->folder;
    if (emlio_source_names_classes(folder->options) || folder->annotations)
        return;
    if (layout == EMLIO_LAYOUT_FILES) {
        check_splits_of_files(outline);
        return;
    }
    emlio_names folders = EMLIO_NAMES(outline->subfolders);
    bool nested = true;
    for (size_t i = 0; i < folders.count; i++)
        nested &= strchr(folders.items[i], '/') != NULL;
    emlio_splits_check(folders, nested, folder->path, folder->options, outline->findings);
}
