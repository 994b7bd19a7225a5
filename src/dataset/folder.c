#include "dataset/folder.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/text.h"
#include "dataset/examine.h"
#include "dataset/loose.h"
#include "format/filename.h"
#include "format/members.h"
#include "format/packed.h"

enum {
    MOST_PROBES = 64
};

/* One of the root's folders, read both ways until it is known which the root is. */
typedef struct branch {
    emlio_part *class;
    emlio_tree others; /* the files that are not the class's samples */
} branch;

typedef struct survey {
    emlio_parts *parts;
    emlio_manifest *manifest;
    const emlio_watch *watch;
    emlio_hints hints;
    emlio_tree top;
    emlio_stat top_stat;
    branch *branches; /* one for each entry of `top`; a file's stays empty */
    size_t branch_count;
} survey;

/* The root's own entries are tree 0. */
static emlio_tree *tree_at(survey *s, size_t number)
{
    return number == 0 ? &s->top : &s->branches[number - 1].others;
}

static bool is_recording(const char *name)
{
    emlio_medium medium = emlio_filename_medium(name);
    return medium == EMLIO_MEDIUM_AUDIO || medium == EMLIO_MEDIUM_VIDEO;
}

/* Moves a walked tree's images, or else its audio and video, into the class's index. */
static emlio_status take_samples(emlio_tree *tree, emlio_part *class, bool images, emlio_error *err)
{
    emlio_tree_entry *entries = emlio_tree_entries(tree);
    emlio_status rc = EMLIO_OK;
    size_t others = 0;
    class->index.format = EMLIO_FORMAT_FOLDER;
    class->stat.version = class->stat.stamp = 0;
    for (size_t i = 0; i < emlio_tree_count(tree); i++) {
        emlio_tree_entry entry = entries[i];
        if (rc != EMLIO_OK || !(images ? emlio_filename_is_image : is_recording)(entry.path)) {
            entries[others++] = entry;
            continue;
        }
        char field[EMLIO_LONGEST_EXTENSION + 1];
        emlio_member file = {
            emlio_span_of(images ? "image" : emlio_filename_field(entry.path, field)),
            .size = entry.stat.size};
        rc = emlio_members_add(&class->index, emlio_span_of(entry.path), &file, 1,
                               (uint32_t)entry.stat.version, err);
        emlio_stat_cover_file(&class->stat, &entry.stat);
        free(entry.path);
    }
    emlio_stat_cover(&class->stat, class->index.fingerprint, class->index.fingerprint);
    tree->entries.size = others * sizeof *entries;
    if (others == 0)
        emlio_bytes_free(&tree->entries);
    emlio_bytes_shrink(&tree->entries);
    emlio_index_shrink(&class->index);
    return rc;
}

static emlio_status walk_branch(emlio_parallel *run, void *context, size_t number, emlio_error *err)
{
    survey *s = context;
    const emlio_tree_entry *folder = &emlio_tree_entries(&s->top)[number];
    if (folder->stat.kind != EMLIO_ENTRY_FOLDER)
        return EMLIO_OK;
    branch *b = &s->branches[number];
    b->others = (emlio_tree){.store = s->top.store, .root = s->top.root};
    emlio_status rc = emlio_tree_walk(&b->others, &s->top_stat, folder, run, err);
    if (rc != EMLIO_OK || folder->stat.identity == s->top_stat.identity ||
        s->hints.format == EMLIO_FORMAT_FILES || s->hints.format == EMLIO_FORMAT_COCO)
        return rc;
    b->class = emlio_part_new(s->top.store, s->top.root, folder->path, &folder->stat);
    return b->class ? take_samples(&b->others, b->class, true, err) : emlio_fail_memory(err);
}

/* Shards beside class folders: either could be the dataset, so the user has to say. */
static emlio_status refuse_mixture(survey *s, const emlio_tree_entry *file, emlio_error *err)
{
    const char *name = emlio_text_basename(file->path);
    if (s->hints.format == EMLIO_FORMAT_FOLDER || emlio_filename_is_image(name))
        return EMLIO_OK;
    bool is_shard = false;
    emlio_content what;
    emlio_status rc =
        emlio_examine_is_shard(s->top.store, s->top.root, file, &is_shard, &what, err);
    if (rc == EMLIO_OK && !is_shard && emlio_filename_is_shard(name))
        emlio_manifest_warn(s->manifest, "%s is ignored: it is %s", file->path, what.text);
    if (rc != EMLIO_OK || !is_shard)
        return rc;
    return emlio_fail(err, EMLIO_EINVAL,
                      "%s holds both folders of images and shards such as %s: choose by adding "
                      "#format=folder, #format=tfrecord or #format=tar",
                      s->top.root, file->path);
}

/* A class may hold a million annotation files, so only the likely ones are opened: those named as
 * shards are, and the first of unknown purpose. */
static emlio_status check_others(survey *s, const emlio_tree *others, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    bool opened = false;
    for (size_t i = 0; i < emlio_tree_count(others) && rc == EMLIO_OK; i++) {
        const emlio_tree_entry *entry = &emlio_tree_entries(others)[i];
        const char *name = emlio_text_basename(entry->path);
        if (entry->stat.kind == EMLIO_ENTRY_OTHER) {
            emlio_manifest_warn(s->manifest,
                                "%s is a link that leads nowhere, or a special file; it is ignored",
                                entry->path);
        } else if (opened ? emlio_filename_is_shard(name) : !emlio_filename_is_companion(name)) {
            opened = true;
            rc = refuse_mixture(s, entry, err);
        }
    }
    return rc;
}

static emlio_status add_classes(survey *s, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    size_t loose_images = 0;
    for (size_t i = 0; i < emlio_tree_count(&s->top) && rc == EMLIO_OK; i++) {
        const emlio_tree_entry *entry = &emlio_tree_entries(&s->top)[i];
        s->manifest->ignored += emlio_tree_count(&s->branches[i].others);
        if (s->branches[i].class) {
            rc = check_others(s, &s->branches[i].others, err);
            if (rc == EMLIO_OK)
                rc = emlio_parts_add(s->parts, emlio_part_retain(s->branches[i].class), err);
        } else if (entry->stat.kind != EMLIO_ENTRY_FOLDER) {
            s->manifest->ignored++;
            loose_images += emlio_filename_is_image(entry->path);
            rc = refuse_mixture(s, entry, err);
            if (entry->stat.kind == EMLIO_ENTRY_OTHER)
                emlio_manifest_warn(s->manifest,
                                    "%s is a link that leads nowhere, or a special file; it is "
                                    "not counted as a class",
                                    entry->path);
        }
    }
    if (loose_images > 0)
        emlio_manifest_warn(s->manifest, "%zu images outside any class folder are ignored",
                            loose_images);
    return rc;
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(emlio_part *const *)a)->name, (*(emlio_part *const *)b)->name);
}

static emlio_status add_tree_files(survey *s, const emlio_tree *tree, size_t *images,
                                   emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < emlio_tree_count(tree) && rc == EMLIO_OK; i++) {
        const emlio_tree_entry *entry = &emlio_tree_entries(tree)[i];
        if (entry->stat.kind == EMLIO_ENTRY_FOLDER)
            continue;
        if (emlio_filename_is_image(entry->path)) {
            ++*images;
            continue;
        }
        emlio_part *part = emlio_part_new(tree->store, tree->root, entry->path, &entry->stat);
        if (part)
            part->hints = s->hints;
        rc = emlio_parts_add(s->parts, part, err);
    }
    return rc;
}

static bool only_companions(const emlio_parts *parts, size_t first)
{
    for (size_t i = first; i < parts->count; i++) {
        static const char *const perhaps_shards[] = {".json", ".npy", NULL};
        const char *name = emlio_text_basename(parts->items[i]->name);
        if (!emlio_filename_is_companion(name) || emlio_text_ends_any(name, perhaps_shards))
            return false;
    }
    return true;
}

static emlio_status add_shard_files(survey *s, emlio_error *err)
{
    size_t first = s->parts->count, images = 0;
    emlio_status rc = EMLIO_OK;
    for (size_t t = 0; t <= s->branch_count && rc == EMLIO_OK; t++)
        rc = add_tree_files(s, tree_at(s, t), &images, err);
    if (s->parts->count > first)
        qsort(s->parts->items + first, s->parts->count - first, sizeof(emlio_part *), by_name);
    s->manifest->ignored += images;
    if (images > 0)
        emlio_manifest_warn(s->manifest,
                            "%zu images lie directly in %s and are ignored: to read them and not "
                            "the other files, add #format=files",
                            images, s->top.root);
    else if (only_companions(s->parts, first))
        emlio_manifest_warn(
            s->manifest,
            "%s holds nothing that is named like shards, JSON Lines, tokens, images, "
            "audio or video; #format=files takes files of any kind",
            s->top.root);
    return rc;
}

/* What the names of a folder's files suggest, other than those of the images in classes. */
typedef struct census {
    uint64_t files, texts, media[EMLIO_MEDIA], top_media;
    uint64_t media_bytes, recording_bytes, text_shard_bytes;
    bool shards;
} census;

emlio_status emlio_folder_refuse_unfinished(const char *folder, const char *marker,
                                            emlio_error *err)
{
    return emlio_fail(err, EMLIO_ESOURCE,
                      "%s holds %s: `emlio pack` has not finished, so run it again", folder,
                      marker);
}

static emlio_status count_file(survey *s, const emlio_tree_entry *file, census *c, emlio_error *err)
{
    static const char *const text[] = {".txt", NULL}, *const packed_json[] = {".json.gz", NULL};
    const char *name = emlio_text_basename(file->path);
    emlio_medium medium = emlio_filename_medium(name);
    if (strcmp(name, EMLIO_PACKED_UNFINISHED) == 0)
        return emlio_folder_refuse_unfinished(s->top.root, file->path, err);
    if (file->stat.kind == EMLIO_ENTRY_FOLDER || emlio_filename_is_notice(name))
        return EMLIO_OK;
    c->files++;
    c->media[medium]++;
    if (medium != EMLIO_MEDIUM_NONE) {
        c->top_media += file->folder_length == 0;
        c->media_bytes += file->stat.size;
        c->recording_bytes += is_recording(name) ? file->stat.size : 0;
    } else if (emlio_filename_is_lines(name) || emlio_filename_is_tokens(name) ||
               emlio_text_ends_any(name, packed_json)) {
        c->text_shard_bytes += file->stat.size;
    } else {
        c->texts += emlio_text_ends_any(name, text);
        c->shards |= emlio_filename_is_shard(name);
    }
    return EMLIO_OK;
}

/* Shards may have any name, so the first files that are not media are opened. */
static emlio_status probe_for_shards(survey *s, bool *found, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    size_t probes = 0, companions = 0;
    for (size_t t = 0; t <= s->branch_count; t++) {
        const emlio_tree *tree = tree_at(s, t);
        for (size_t i = 0; i < emlio_tree_count(tree); i++) {
            const emlio_tree_entry *file = &emlio_tree_entries(tree)[i];
            const char *name = emlio_text_basename(file->path);
            if (rc != EMLIO_OK || *found || probes == MOST_PROBES)
                return rc;
            if (emlio_filename_medium(name) != EMLIO_MEDIUM_NONE ||
                (emlio_filename_is_companion(name) && companions++ > 0))
                continue;
            probes += file->stat.kind == EMLIO_ENTRY_FILE;
            rc = emlio_examine_is_shard(s->top.store, s->top.root, file, found, NULL, err);
        }
    }
    return rc;
}

/* Gives FOLDER, FILES, or a format that stands for shard files. */
static emlio_status choose_format(survey *s, uint64_t class_images, uint64_t image_bytes,
                                  emlio_format *format, emlio_error *err)
{
    census c = {0};
    emlio_status rc = EMLIO_OK;
    for (size_t t = 0; t <= s->branch_count; t++)
        for (size_t i = 0; i < emlio_tree_count(tree_at(s, t)) && rc == EMLIO_OK; i++)
            rc = count_file(s, &emlio_tree_entries(tree_at(s, t))[i], &c, err);
    *format = s->hints.format;
    if (rc != EMLIO_OK || *format != EMLIO_FORMAT_UNKNOWN)
        return rc;
    if (class_images > 0) {
        *format = EMLIO_FORMAT_FOLDER;
        if (c.text_shard_bytes + c.recording_bytes > image_bytes)
            emlio_manifest_warn(
                s->manifest,
                "%s is read as class folders of %" PRIu64
                " images, but most of it is audio, video, JSON "
                "Lines or tokens: to read that, add #format=files, #format=jsonl or #length=",
                s->top.root, class_images);
        return EMLIO_OK;
    }
    bool texts = c.texts >= 2 && 2 * c.texts >= c.files;
    if (c.shards || c.text_shard_bytes > c.media_bytes ||
        (c.media[EMLIO_MEDIUM_NONE] == c.files && !texts))
        return EMLIO_OK;
    rc = probe_for_shards(s, &c.shards, err);
    bool recordings = c.media[EMLIO_MEDIUM_AUDIO] + c.media[EMLIO_MEDIUM_VIDEO] > 0;
    if (!c.shards)
        *format = recordings && c.top_media == 0 ? EMLIO_FORMAT_FOLDER : EMLIO_FORMAT_FILES;
    return rc;
}

static emlio_status walk(survey *s, emlio_error *err)
{
    emlio_status rc = emlio_tree_list(&s->top, s->watch, err);
    s->branches = calloc(emlio_tree_count(&s->top) + 1, sizeof *s->branches);
    if (!s->branches)
        return emlio_fail_memory(err);
    bool any = false;
    for (size_t i = 0; i < emlio_tree_count(&s->top); i++)
        any |= emlio_tree_entries(&s->top)[i].stat.kind == EMLIO_ENTRY_FOLDER;
    s->branch_count = emlio_tree_count(&s->top);
    if (rc == EMLIO_OK && any)
        rc = emlio_parallel_run(walk_branch, s, s->branch_count, "listing", s->watch, err);
    for (size_t t = 0; t <= s->branch_count; t++) {
        const emlio_tree *tree = tree_at(s, t);
        s->manifest->ignored += tree->litter;
        for (size_t i = 0; i < tree->loops.count; i++)
            emlio_manifest_warn(s->manifest,
                                "%s is a loop of symbolic links: it leads to a folder that "
                                "contains it, and is not followed",
                                tree->loops.items[i]);
    }
    return rc;
}

/* Leaves all the files, at any depth, in the top tree. */
static emlio_status flatten(survey *s, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    emlio_tree_drop_folders(&s->top);
    for (size_t i = 0; i < s->branch_count && rc == EMLIO_OK; i++)
        rc = emlio_tree_absorb(&s->top, &s->branches[i].others, err);
    return rc;
}

static void forget(survey *s)
{
    for (size_t i = 0; i < s->branch_count; i++) {
        emlio_part_release(s->branches[i].class);
        emlio_tree_free(&s->branches[i].others);
    }
    free(s->branches);
    emlio_tree_free(&s->top);
}

static emlio_status add_loose(survey *s, const emlio_folder *folder, emlio_error *err)
{
    survey masks = {.manifest = s->manifest,
                    .watch = s->watch,
                    .hints.format = EMLIO_FORMAT_FILES,
                    .top = {folder->masks.store, .root = folder->masks.path},
                    .top_stat = folder->masks_stat};
    emlio_status rc = flatten(s, err);
    if (rc == EMLIO_OK && masks.top.store && (rc = walk(&masks, err)) == EMLIO_OK)
        rc = flatten(&masks, err);
    emlio_loose loose = {&s->top, masks.top.store ? &masks.top : NULL, folder->annotations,
                         folder->skip_unmasked};
    if (rc == EMLIO_OK)
        rc = emlio_loose_add(&loose, &s->top_stat, s->parts, s->manifest, err);
    forget(&masks);
    return rc;
}

static emlio_status add_contents(survey *s, const emlio_folder *folder, emlio_error *err)
{
    uint64_t images = 0, bytes = 0;
    for (const branch *b = s->branches; b < s->branches + s->branch_count; b++) {
        images += b->class ? emlio_index_count(&b->class->index) : 0;
        bytes += b->class ? b->class->index.bytes : 0;
    }
    emlio_format format;
    emlio_status rc = choose_format(s, images, bytes, &format, err);
    if (rc != EMLIO_OK)
        return rc;
    if (format == EMLIO_FORMAT_FILES || format == EMLIO_FORMAT_COCO)
        return add_loose(s, folder, err);
    if (format != EMLIO_FORMAT_FOLDER) {
        s->manifest->ignored += images;
        return add_shard_files(s, err);
    }
    for (size_t i = 0; images == 0 && i < s->branch_count && rc == EMLIO_OK; i++)
        if (s->branches[i].class)
            rc = take_samples(&s->branches[i].others, s->branches[i].class, false, err);
    return rc == EMLIO_OK ? add_classes(s, err) : rc;
}

emlio_status emlio_folder_survey(const emlio_folder *folder, emlio_parts *parts,
                                 emlio_manifest *manifest, const emlio_watch *watch,
                                 emlio_error *err)
{
    survey s = {parts,
                manifest,
                watch,
                folder->hints,
                {folder->store, .root = folder->path},
                .top_stat = folder->stat};
    emlio_status rc = walk(&s, err);
    if (rc == EMLIO_OK)
        rc = add_contents(&s, folder, err);
    forget(&s);
    return rc;
}
