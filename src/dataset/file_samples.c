#include "dataset/file_samples.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "base/text.h"
#include "dataset/ignored_files.h"
#include "dataset/mask_names.h"

enum {
    MAX_MEMBERS = 64,
    IMAGES_PROBED = 256, /* for the way in which their masks are named */
    USED = 1,
    GUESSED = 2 /* for a longer name in the annotations */
};

typedef struct sample_members {
    emlio_member members[MAX_MEMBERS];
    char fields[MAX_MEMBERS][EMLIO_MAX_EXTENSION + 1];
    size_t count;
} sample_members;

/* Files that deserve a warning: how many, and the first. */
typedef struct warning_count {
    uint64_t count;
    emlio_span first;
} warning_count;

typedef struct folder_index {
    const emlio_folder *folder;
    emlio_tree *files, *masks;
    emlio_shard_file *shard;
    const char *masks_within; /* the masks' folder relative to the images', if it lies there */
    const char *mask_suffix;  /* NULL if a mask has its image's own stem */
    bool png_images;          /* then not every PNG beside them is a mask */
    uint8_t *used;            /* by file: 0, USED or GUESSED */
    warning_count unmasked, missing;
    sample_members sample;
} folder_index;

static void note(warning_count *t, emlio_span name)
{
    if (t->count++ == 0)
        t->first = name;
}

static int compare(emlio_span a, emlio_span b)
{
    int order = memcmp(a.data, b.data, EMLIO_MIN(a.size, b.size));
    return order ? order : EMLIO_COMPARE(a.size, b.size);
}

static int by_stem(const void *left, const void *right)
{
    const emlio_tree_entry *a = left, *b = right;
    int order = compare(emlio_stem_of(a->path), emlio_stem_of(b->path));
    return order ? order : strcmp(a->path, b->path);
}

/* The files that have this stem: the first, and how many. */
static const emlio_tree_entry *find_same_stem(const emlio_tree *tree, emlio_span stem,
                                              size_t *count)
{
    const emlio_tree_entry *entries = tree->items;
    size_t low = 0, end = tree->count;
    for (size_t high = end; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare(emlio_stem_of(entries[middle].path), stem) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    for (*count = 0;
         low + *count < end && emlio_span_equal(emlio_stem_of(entries[low + *count].path), stem);)
        ++*count;
    return *count ? entries + low : NULL;
}

static bool shares_folder(const folder_index *b)
{
    return b->masks_within && !*b->masks_within;
}

/* Where masks and images share a folder, masks are the PNG files, or those with the suffix. */
static bool is_mask(const folder_index *b, const char *path)
{
    const char *within = b->masks_within;
    if (!shares_folder(b))
        return within && emlio_text_starts(path, within) && path[strlen(within)] == '/';

    return (emlio_filename_is_png(path) && !b->png_images) ||
           (b->mask_suffix && *b->mask_suffix &&
            emlio_mask_names_cut(emlio_stem_of(path), b->mask_suffix) > 0);
}

static const emlio_tree_entry *find_by_stem(const folder_index *b, emlio_span stem, bool only_png)
{
    size_t count;
    const emlio_tree_entry *same_stem = find_same_stem(b->masks, stem, &count), *best = NULL;
    for (size_t i = 0; i < count; i++)
        if (emlio_filename_is_png(same_stem[i].path) ||
            (!best && !only_png && same_stem[i].medium == EMLIO_MEDIUM_IMAGE))
            best = &same_stem[i];
    return best;
}

static const emlio_tree_entry *find_mask(const folder_index *b, const char *path,
                                         const char *suffix)
{
    if (!suffix)
        return find_by_stem(b, emlio_stem_of(path), shares_folder(b));
    const size_t bases[] = {emlio_filename_stem(path), emlio_mask_names_base(path)};
    const emlio_tree_entry *mask = NULL;
    for (size_t i = 0; i < EMLIO_COUNT(bases) && !mask; i++) {
        char stem[PATH_MAX];
        snprintf(stem, sizeof stem, "%.*s%s", (int)bases[i], path, suffix);
        mask = find_by_stem(b, emlio_span_of(stem), false);
    }
    return mask;
}

/* One of the first images that has a mask of that naming, or NULL. */
static const char *probe_suffix(const folder_index *b, const char *suffix)
{
    for (size_t i = 0, probed = 0; i < b->files->count && probed < IMAGES_PROBED; i++) {
        const emlio_tree_entry *file = &b->files->items[i];
        bool may_be_mask = shares_folder(b) ? !suffix && emlio_filename_is_png(file->path)
                                            : is_mask(b, file->path);
        if (file->medium != EMLIO_MEDIUM_IMAGE || may_be_mask)
            continue;
        /* Masks of the same stem need not begin with the first images. */
        probed += suffix != NULL;
        if (find_mask(b, file->path, suffix))
            return file->path;
    }
    return NULL;
}

static void choose_suffix(folder_index *b)
{
    const emlio_source_options *options = b->folder->options;
    const char *const given[] = {options->mask_suffix, NULL};
    if (!*given && probe_suffix(b, NULL))
        return;
    b->mask_suffix = *given;
    bool found = false;
    for (const char *const *suffix = *given ? given : emlio_mask_suffixes; *suffix; suffix++) {
        const char *image = probe_suffix(b, *suffix);
        if (image && found) {

            emlio_refuse_guess(&b->folder->manifest->findings,
                               "%s has masks that end in both %s and %s: choose, as in %s",
                               b->masks->root, b->mask_suffix, *suffix,
                               emlio_with_option(options, "mask_suffix", *suffix));
        } else if (image) {
            found = true;
            b->mask_suffix = *suffix;
            b->png_images = emlio_filename_is_png(image);
        }
    }
}

/* `field` is NULL for the file's extension. */
static void add_member(folder_index *b, const char *field, const emlio_tree_entry *file)
{
    sample_members *s = &b->sample;
    field = field ? field : emlio_filename_field(file->path, s->fields[s->count]);
    s->members[s->count++] = (emlio_member){.name = emlio_span_of(field),
                                            .size = file->stat.size,
                                            .path = emlio_span_of(file->path),
                                            .version = (uint32_t)file->stat.version};
    emlio_stat_cover_file(&b->shard->stat, &file->stat);
}

static void use(folder_index *b, const char *field, const emlio_tree_entry *file)
{
    b->used[file - b->files->items] |= USED;
    add_member(b, field, file);
}

/* Adds the mask of the file at `path`, and then the sample. */
static emlio_status finish_sample(folder_index *b, emlio_span key, const char *path,
                                  emlio_error *err)
{
    const emlio_tree_entry *mask = b->masks ? find_mask(b, path, b->mask_suffix) : NULL;
    if (mask)
        add_member(b, EMLIO_MASK_MEMBER, mask);
    else if (b->masks)
        note(&b->unmasked, key);
    size_t count = b->sample.count;
    b->sample.count = 0;
    if (!mask && b->folder->options->skip_unmasked)
        return EMLIO_OK;
    return emlio_members_add(&b->shard->index, key, b->sample.members, count, 0, err);
}

/* The commonest medium; of two as common, the stronger. */
static emlio_medium leading_medium(const folder_index *b)
{
    uint64_t counts[EMLIO_MEDIA] = {0};
    EMLIO_VEC_EACH (file, b->files)
        counts[file->medium]++;
    uint64_t others = counts[EMLIO_MEDIUM_NONE];
    counts[EMLIO_MEDIUM_NONE] = 0;
    emlio_medium best = EMLIO_MEDIUM_NONE;
    for (emlio_medium medium = EMLIO_MEDIUM_ARRAY; medium < EMLIO_MEDIA; medium++)
        if (counts[medium] > 0 && counts[medium] >= counts[best])
            best = medium;
    /* A logo among a corpus of texts does not lead. */
    const uint64_t most_sidecars = 8;
    return b->masks                                ? EMLIO_MEDIUM_IMAGE
           : others > most_sidecars * counts[best] ? EMLIO_MEDIUM_NONE
                                                   : best;
}

static emlio_status add_file(folder_index *b, const emlio_tree_entry *file, emlio_medium lead,
                             emlio_error *err)
{
    size_t count;
    const emlio_tree_entry *same_stem = find_same_stem(b->files, emlio_stem_of(file->path), &count);
    if (lead == EMLIO_MEDIUM_NONE
            ? file != same_stem || emlio_filename_is_notice(emlio_text_basename(file->path))
            : file->medium != lead || is_mask(b, file->path))
        return EMLIO_OK;
    /* Without a medium to go by, data.001, data.002 and so on would make one sample. */
    if (lead == EMLIO_MEDIUM_NONE && count >= MAX_MEMBERS)
        return emlio_fail(
            err, EMLIO_EDATA,
            "%s: %zu files differ from %s only in their extension; a sample has fewer than %d",
            b->shard->path, count, file->path, MAX_MEMBERS);
    use(b, NULL, file);
    for (size_t i = 0; i < count && b->sample.count < MAX_MEMBERS - 1; i++)
        if (&same_stem[i] != file && (lead == EMLIO_MEDIUM_NONE || same_stem[i].medium != lead))
            use(b, NULL, &same_stem[i]);
    return finish_sample(b, emlio_span_of(file->path), file->path, err);
}

static int by_path(const void *a, const void *b)
{
    return strcmp((*(const emlio_tree_entry *const *)a)->path,
                  (*(const emlio_tree_entry *const *)b)->path);
}

static emlio_status add_files(folder_index *b, emlio_error *err)
{
    size_t count = b->files->count;
    const emlio_tree_entry **order = calloc(count + 1, sizeof(emlio_tree_entry *));
    if (!order)
        return emlio_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        order[i] = &b->files->items[i];
    qsort(order, count, sizeof(emlio_tree_entry *), by_path);
    emlio_medium lead = leading_medium(b);
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++)
        rc = add_file(b, order[i], lead, err);
    free(order);
    return rc;
}

/* Annotation tools write backslashes, URLs and the folders of another machine, so leading folders
 * are dropped until the name is found. Only listed files are ever opened. */
static const emlio_tree_entry *find_image(const folder_index *b, char *name)
{
    for (char *at = name; (at = strchr(at, '\\'));)
        *at = '/';
    for (const char *at = name; *at; at += strcspn(at, "/"), at += *at == '/') {
        size_t count;
        const emlio_tree_entry *same_stem = find_same_stem(b->files, emlio_stem_of(at), &count);
        for (size_t i = 0; i < count; i++)
            if (strcmp(same_stem[i].path, at) == 0)
                return &same_stem[i];
    }
    return NULL;
}

/* `name` is a copy of the sample's key. */
static emlio_status add_annotated(folder_index *b, emlio_members walk, char *name, emlio_error *err)
{
    const emlio_tree_entry *image = find_image(b, name);
    uint8_t *mark = image ? &b->used[image - b->files->items] : NULL;
    bool guessed =
        image && strcmp(image->path, name + (emlio_text_starts(name, "./") ? 2 : 0)) != 0;
    if (mark && (*mark & GUESSED || (*mark && guessed)))
        return emlio_fail(
            err, EMLIO_EDATA,
            "%s lists %s, but the only match in %s is %s, which another image has too",
            b->folder->annotations->path, name, b->shard->path, image->path);

    if (mark) {
        *mark |= guessed ? GUESSED : 0;
        use(b, "image", image);
    } else {
        note(&b->missing, walk.key);
        add_member(b, "image", &(emlio_tree_entry){.path = (char *)EMLIO_MISSING_FILE});
    }
    sample_members *s = &b->sample;
    s->count += emlio_members_next(&walk, &s->members[s->count]);
    return finish_sample(b, walk.key, image ? image->path : name, err);
}

static emlio_status add_all_annotated(folder_index *b, emlio_error *err)
{
    emlio_manifest *manifest = b->folder->manifest;
    const emlio_shard_file *annotations = b->folder->annotations;
    const emlio_index *index = &annotations->index;
    emlio_status rc = EMLIO_OK;
    for (uint64_t i = 0; i < index->count && rc == EMLIO_OK; i++) {
        emlio_members walk = emlio_shard_members(annotations, i);
        char *name = emlio_span_to_text(walk.key);
        rc = name ? add_annotated(b, walk, name, err) : emlio_fail_memory(err);
        free(name);
    }
    warning_count missing = b->missing;
    if (rc == EMLIO_OK && missing.count > 0 && missing.count == index->count)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "%s holds none of the images that %s lists, such as %.*s", b->shard->path,
                          annotations->path, EMLIO_SPAN_TEXT(missing.first));
    if (missing.count > 0)
        emlio_manifest_warn(manifest,
                            "%" PRIu64 " images that %s lists are not in the folder, such as %.*s",
                            missing.count, annotations->path, EMLIO_SPAN_TEXT(missing.first));
    if (index->warnings.malformed > 0)
        emlio_manifest_warn(manifest,
                            "%s: %" PRIu64 " annotations are of no listed image, and are ignored",
                            annotations->path, index->warnings.malformed);
    if (index->ignored > 0)
        emlio_manifest_warn(manifest, "%s: %" PRIu64 " annotations have no bbox, and are ignored",
                            annotations->path, index->ignored);
    return rc;
}

static emlio_status report(const folder_index *b, const emlio_outline *outline, emlio_error *err)
{
    emlio_ignored_files ignored = {outline, .format = emlio_shard_format(b->shard)};
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < b->files->count && rc == EMLIO_OK; i++) {
        emlio_tree_entry file = b->files->items[i];
        file.sidecar = false; /* or it would have been used */
        if (!b->used[i] && !is_mask(b, file.path))
            rc = emlio_ignored_files_add(&ignored, &file, err);
    }
    emlio_ignored_files_finish(&ignored);
    if (b->unmasked.count > 0)
        emlio_manifest_warn(
            b->folder->manifest, "%" PRIu64 " images have no mask in %s, such as %.*s; %s",
            b->unmasked.count, b->shard->masks.path, EMLIO_SPAN_TEXT(b->unmasked.first),
            b->folder->options->skip_unmasked ? "they are left out"
                                              : "add &unmasked=skip to leave them out");
    return rc;
}

static bool locate_masks(folder_index *b)
{
    const emlio_tree *masks = b->masks;
    char *path = emlio_absolute_path(masks->store, masks->root, "");
    b->shard->masks = (emlio_root){emlio_store_retain(masks->store), path};
    if (!path)
        return false;
    path[emlio_text_path_length(path)] = '\0';
    size_t length = emlio_text_path_length(b->shard->path);
    if (strncmp(path, b->shard->path, length) == 0 && (!path[length] || path[length] == '/'))
        b->masks_within = path + length + (path[length] == '/');
    return true;
}

emlio_status emlio_file_samples_add(emlio_outline *outline, emlio_tree *masks,
                                    emlio_shard_files *shards, emlio_error *err)
{
    const emlio_folder *folder = outline->folder;
    emlio_tree *files = &outline->branches->files;
    emlio_shard_file *shard =
        emlio_shard_file_new(files->store, files->root, EMLIO_WHOLE_FOLDER, &folder->stat);
    emlio_status rc = emlio_shard_files_add(shards, shard, err);
    if (rc != EMLIO_OK)
        return rc;
    shard->index.container = folder->annotations ? &emlio_container_coco : &emlio_container_files;
    shard->stat.version = shard->stat.stamp = 0;
    folder_index b = {folder, files, masks, shard,
                      .used = calloc(files->count + 1, sizeof *b.used)};
    EMLIO_VEC_SORT(files, by_stem);
    if (masks)
        EMLIO_VEC_SORT(masks, by_stem);
    if (!b.used || (masks && !locate_masks(&b)))
        rc = emlio_fail_memory(err);
    if (rc == EMLIO_OK && masks)
        choose_suffix(&b);
    if (rc == EMLIO_OK)
        rc = folder->annotations ? add_all_annotated(&b, err) : add_files(&b, err);
    if (rc == EMLIO_OK)
        rc = report(&b, outline, err);
    emlio_stat_cover(&shard->stat, shard->index.fingerprint, shard->index.fingerprint);
    emlio_index_shrink(&shard->index);
    free(b.used);
    return rc;
}
