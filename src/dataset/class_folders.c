#include "dataset/class_folders.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "dataset/label_table.h"
#include "dataset/splits.h"
#include "format/name_words.h"

static const char digits[] = "0123456789";

static const emlio_tree_entry *find_file(const emlio_branch *branch, bool (*test)(const char *))
{
    for (size_t i = 0; i < emlio_tree_count(&branch->files); i++)
        if (test(emlio_text_basename(emlio_tree_entries(&branch->files)[i].path)))
            return &emlio_tree_entries(&branch->files)[i];
    return NULL;
}

static bool is_content(const char *name)
{
    return !emlio_filename_is_notice(name);
}

static bool is_label(const char *name)
{
    static const char *const endings[] = {".cls", "metadata.parquet", "labels.parquet", NULL};
    return emlio_text_ends_any(name, endings);
}

static void examine_files(const emlio_outline *listing, const emlio_branch *branch)
{
    emlio_findings *findings = emlio_outline_findings(listing);
    const emlio_tree_entry *file = find_file(branch, is_label);
    if (file)
        emlio_findings_doubt_labels(findings, "%s has labels of its own, in %s",
                                    listing->folder->path, file->path);
    if (branch->class && branch->class->index.count == 0 && (file = find_file(branch, is_content)))
        emlio_findings_doubt_labels(findings,
                                    "the folder %s of %s holds no samples, but files such as %s",
                                    branch->folder.path, listing->folder->path, file->path);
    static const char *const outputs[] = {"checkpoints", "logs", "output", "outputs",
                                          "results",     "runs", "tmp",    NULL};
    if (emlio_branch_samples(branch) == 0 &&
        emlio_word_is_any(emlio_span_of(branch->folder.path), outputs))
        emlio_findings_doubt_labels(findings, "the empty folder %s of %s would count as a class",
                                    branch->folder.path, listing->folder->path);
}

/* Whether all its samples lie in folders further down. */
static bool is_nested(const emlio_branch *branch)
{
    return branch->subfolders.count > 0 && strchr(branch->subfolders.items[0], '/');
}

/* Of the folders that all the samples of a nested branch lie below, with a slash: amazon/images/.
 */
static size_t shared_length(const emlio_branch *branch)
{
    const char *first = branch->subfolders.items[0];
    size_t shared = (size_t)(emlio_text_basename(first) - first);
    for (size_t i = 1; i < branch->subfolders.count; i++)
        while (strncmp(first, branch->subfolders.items[i], shared) != 0)
            shared = (size_t)((const char *)memrchr(first, '/', shared - 1) + 1 - first);
    return shared;
}

/* Adds the names of the folders where a nested branch forks, once each. Splits do not count. */
static size_t add_inner_names(const emlio_branch *branch, emlio_strvec *all,
                              emlio_findings *findings)
{
    emlio_strvec names = {0};
    size_t shared = shared_length(branch);
    for (size_t i = 0; i < branch->subfolders.count; i++) {
        const char *name = branch->subfolders.items[i] + shared;
        emlio_span span = {(const uint8_t *)name, strcspn(name, "/")};
        if (!emlio_split_is_named(span))
            findings->failed |= !emlio_strvec_take(&names, emlio_span_to_text(span));
    }
    emlio_strvec_sort_unique(&names);
    findings->failed |= !emlio_strvec_add_all(all, emlio_strvec_view(&names));
    size_t count = names.count;
    emlio_strvec_free(&names);
    return count;
}

/* The classes may lie one level down: in an archive's wrapping folder, in several folders that have
 * the same ones, or under their first letters. */
static void examine_depth(const emlio_outline *listing)
{
    emlio_findings *findings = emlio_outline_findings(listing);
    emlio_strvec inner = {0};
    const emlio_branch *largest = NULL;
    uint64_t samples = 0;
    size_t filled = 0, nested = 0, letters = 0, most_inner = 0;
    for (const emlio_branch *b = listing->branches + 1; b < listing->branches + listing->count;
         b++) {
        samples += emlio_branch_samples(b);
        filled += b->subfolders.count > 0;
        if (!is_nested(b))
            continue;
        nested++;
        const char *inner_path = b->subfolders.items[0];
        letters += isalpha((unsigned char)inner_path[0]) && inner_path[1] == '/' &&
                   inner_path[2] == inner_path[0] && isalpha((unsigned char)inner_path[3]);
        size_t names = add_inner_names(b, &inner, findings);
        most_inner = EMLIO_MAX(most_inner, names);
        if (names > 1 && (!largest || emlio_branch_samples(b) > emlio_branch_samples(largest)))
            largest = b;
    }
    size_t with_repeats = inner.count;
    emlio_strvec_sort_unique(&inner);
    bool wraps = largest && nested == 1 && 5 * emlio_branch_samples(largest) >= 4 * samples;
    bool repeat = nested == filled && with_repeats - inner.count >= EMLIO_MAX(2, most_inner / 2);
    const char *root = listing->folder->path;
    if (largest && (wraps || repeat))
        emlio_findings_doubt_labels(findings,
                                    "the classes seem to lie deeper, so name the folder %.*s/%.*s",
                                    (int)emlio_text_path_length(root), root,
                                    (int)shared_length(largest) - 1, largest->subfolders.items[0]);
    else if (letters == filled && filled > 1)
        emlio_findings_doubt_labels(
            findings, "the folders of %s seem to be the first letters of the classes", root);
    emlio_strvec_free(&inner);
}

/* As in 01000/01000.png, 00001/img00001000.png and 0a/0a1f3c.jpg. */
static bool is_numbered_as(const char *name, const char *folder)
{
    static const char hex[] = "0123456789abcdef";
    const size_t long_number = 4;
    size_t width = strlen(folder);
    name += emlio_text_starts(name, "img") ? strlen("img") : 0;
    size_t length = strspn(name, hex);
    return width > 1 && emlio_text_starts(name, folder) && length == emlio_filename_stem(name) &&
           (width >= long_number || length >= width + long_number - 1);
}

/* Such folders only keep listings short. */
static void examine_numbers(const emlio_outline *listing)
{
    const char *file = NULL;
    for (const emlio_branch *b = listing->branches + 1; b < listing->branches + listing->count;
         b++) {
        if (b->firsts.count == 0)
            continue;
        file = b->firsts.items[0];
        if (!is_numbered_as(emlio_text_basename(file), b->folder.path))
            return;
    }
    if (file)
        emlio_findings_doubt_labels(emlio_outline_findings(listing),
                                    "the folders of %s are numbered as their files are, such as %s",
                                    listing->folder->path, file);
}

/* Whether most of the folders in a branch are named as the branches beside it are. */
static bool repeats_classes(const emlio_outline *listing, const emlio_branch *branch,
                            emlio_names classes)
{
    emlio_strvec inner = {0};
    size_t count = is_nested(branch)
                       ? add_inner_names(branch, &inner, emlio_outline_findings(listing))
                       : 0,
           known = 0;
    for (size_t i = 0; i < inner.count; i++) {
        ptrdiff_t place = emlio_names_search(classes, inner.items[i]);
        known += place >= 0 && !is_nested(&listing->branches[place + 1]);
    }
    emlio_strvec_free(&inner);
    return 2 * known > count &&
           (known > 1 || emlio_split_is_named(emlio_span_of(branch->folder.path)));
}

/* It was unpacked within itself, or has its held-out part within it. */
static void refuse_inner_tree(const emlio_outline *listing, const emlio_branch *branch)
{
    const emlio_folder *folder = listing->folder;
    bool held_out =
        emlio_split_is_named(emlio_span_of(branch->folder.path)) && !folder->settings->split;
    emlio_findings_refuse(
        emlio_outline_findings(listing), EMLIO_EINVAL,
        "%s holds class folders, and the same classes again in %s: name that folder "
        "or move it%s%s",
        folder->path, branch->folder.path, held_out ? ", or take the rest with " : "",
        held_out ? emlio_source_options_with(folder->settings, "split=train").text : "");
}

/* Its samples would come twice, the second time with another label. */
static void refuse_copies(const emlio_outline *listing)
{
    emlio_bytes room = {0};
    emlio_names names = emlio_outline_folders(listing, false, &room);
    for (size_t i = 0; i < names.count; i++) {
        if (repeats_classes(listing, &listing->branches[i + 1], names))
            refuse_inner_tree(listing, &listing->branches[i + 1]);
        char original[NAME_MAX + 1];
        snprintf(original, sizeof original, "%s", names.items[i]);
        if (emlio_filename_unmark(original) > EMLIO_COPY_NUMBERED &&
            emlio_names_search(names, original) >= 0 && strcmp(original, names.items[i]) != 0)
            emlio_findings_refuse(
                emlio_outline_findings(listing), EMLIO_EINVAL,
                "%s holds the folder %s, which seems to be a copy of %s: remove "
                "it, or if it is a class add %s",
                listing->folder->path, names.items[i], original,
                emlio_source_options_with(listing->folder->settings, "format=folder").text);
    }
    emlio_bytes_free(&room);
}

emlio_status emlio_class_folders_examine(const emlio_outline *listing, emlio_error *err)
{
    emlio_outline_findings(listing)->guessed_classes = true;
    refuse_copies(listing);
    emlio_status rc = emlio_label_table_examine(listing, err);
    examine_depth(listing);
    for (size_t i = 0; i < listing->count; i++)
        examine_files(listing, &listing->branches[i]);
    examine_numbers(listing);
    return rc;
}

/* Such as images, JPEGImages and train_imgs, but not cat_images. */
static bool names_a_kind_of_file(const char *class)
{
    static const char *const kinds[] = {
        "images",     "image",       "imgs",      "img",        "jpegimages", "jpg",
        "jpeg",       "png",         "rgb",       "input",      "inputs",     "wavs",
        "thumbnails", "annotations", "unlabeled", "unlabelled", "assets",     NULL};
    static const char *const neutral[] = {"all",  "data",  "raw",     "extra", "more", "original",
                                          "left", "right", "resized", "bit",   NULL};
    bool found = false;
    emlio_span name = emlio_span_of(class), word;
    while (emlio_words_next(&name, &word)) {
        if (emlio_word_is_any(word, kinds))
            found = true;
        else if (!emlio_word_is_any(word, neutral) && !emlio_split_is_named(word))
            return false;
    }
    return found;
}

/* Such as fold3 and HAM10000_images_part_1, but not class3. */
static bool names_a_part(const char *class)
{
    static const char *const parts[] = {"part",   "batch", "shard",    "chunk",  "fold", "split",
                                        "subset", "set",   "archive",  "volume", "vol",  "folder",
                                        "dir",    "data",  "download", "train",  NULL};
    emlio_span name = emlio_span_of(class), word = {0};
    while (emlio_words_next(&name, &word))
        continue;
    return word.size > 0 && emlio_word_is_any(word, parts) &&
           strpbrk((const char *)name.data, digits);
}

static bool read_number(const char *name, int64_t *number)
{
    emlio_span text = emlio_span_of(name + (*name == '-'));
    uint64_t magnitude;
    if (!emlio_span_take_decimal(&text, &magnitude) || text.size > 0)
        return false;
    *number = *name == '-' ? -(int64_t)magnitude : (int64_t)magnitude;
    return true;
}

/* The place of a class whose name is a number that its label would belie, or -1. Numbers from 1,
 * and ids that lie far apart, are not taken for labels as long as their order is kept. */
static ptrdiff_t find_misnumbered(emlio_names classes)
{
    ptrdiff_t unordered = -1, after_gap = -1;
    int64_t first = 0, last = 0;
    for (size_t i = 0; i < classes.count; i++) {
        int64_t number;
        if (!read_number(classes.items[i], &number))
            return -1;
        first = i == 0 ? number : first;
        if (i > 0 && number < last && unordered < 0)
            unordered = (ptrdiff_t)i;
        if (i > 0 && number > last + 1 && after_gap < 0)
            after_gap = (ptrdiff_t)i;
        last = number;
    }
    if (unordered >= 0)
        return unordered;
    return first <= 1 && last <= 2 * (int64_t)classes.count ? after_gap : -1;
}

static emlio_status judge_names(emlio_names classes, emlio_error *doubt)
{
    bool parts = true;
    for (size_t i = 0; i < classes.count; i++) {
        if (names_a_kind_of_file(classes.items[i]))
            return emlio_fail(doubt, EMLIO_EINVAL, "the folder %s is not named as a class is",
                              classes.items[i]);
        parts = parts && names_a_part(classes.items[i]);
    }
    if (classes.count == 1)
        return emlio_fail(doubt, EMLIO_EINVAL, "%s is the only folder, so every label would be 0",
                          classes.items[0]);
    if (parts)
        return emlio_fail(doubt, EMLIO_EINVAL,
                          "folders such as %s are named as parts, not as classes",
                          classes.items[0]);
    return EMLIO_OK;
}

emlio_status emlio_class_folders_check(const emlio_manifest *manifest, emlio_error *err)
{
    const emlio_findings *findings = &manifest->findings;
    emlio_names classes = emlio_strvec_view(&manifest->classes);
    if (!findings->guessed_classes || classes.count == 0)
        return EMLIO_OK;
    emlio_error doubt;
    if (findings->label_doubt || judge_names(classes, &doubt) != EMLIO_OK)
        return emlio_fail(err, EMLIO_EINVAL,
                          "there are no labels that can be trusted: %s. The samples load without "
                          "Label(). If the folders are the classes, list them in "
                          "Label(classes=[...]), or add #format=folder to their path",
                          findings->label_doubt ? findings->label_doubt : doubt.message);
    ptrdiff_t place = find_misnumbered(classes);
    if (place < 0)
        return EMLIO_OK;
    return emlio_fail(
        err, EMLIO_EINVAL,
        "the class folders are numbers, and ImageFolder gives the folder %s the label "
        "%td. To number them your way, list every class in Label(classes=[...]), such "
        "as sorted(dataset.classes, key=int); to number them as ImageFolder does, add "
        "#format=folder to their path",
        classes.items[place], place);
}
