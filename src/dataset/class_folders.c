#include "dataset/class_folders.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>

#include "base/text.h"
#include "dataset/shard_reader.h"
#include "dataset/splits.h"
#include "format/name_words.h"

#define doubt_labels(outline, ...) emlio_findings_doubt_labels((outline)->findings, __VA_ARGS__)

static void examine_files(const emlio_outline *outline, const emlio_branch *branch)
{
    const char *labels = NULL, *content = NULL;
    EMLIO_VEC_EACH (file, &branch->files) {
        if (!labels &&
            emlio_filename_has_extension(file->path, ".cls metadata.parquet labels.parquet"))
            labels = file->path;
        if (!content && !emlio_filename_is_notice(emlio_text_basename(file->path)))
            content = file->path;
    }
    if (labels)
        doubt_labels(outline, "%s has labels of its own, in %s", outline->path, labels);
    if (content && branch->class && branch->class->index.count == 0)
        doubt_labels(outline, "the folder %s of %s holds no samples, but files such as %s",
                     branch->folder.path, outline->path, content);
    static const char *const outputs[] = {"checkpoints", "logs", "output", "outputs",
                                          "results",     "runs", "tmp",    NULL};
    if (emlio_branch_samples(branch) == 0 &&
        emlio_word_is_any(emlio_span_of(branch->folder.path), outputs))
        doubt_labels(outline, "the empty folder %s of %s would count as a class",
                     branch->folder.path, outline->path);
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
static void examine_depth(const emlio_outline *outline)
{
    emlio_strvec inner = {0};
    const emlio_branch *largest = NULL;
    uint64_t samples = 0;
    size_t filled = 0, nested = 0, letters = 0, max_inner = 0;
    for (size_t i = 1; i < outline->count; i++) {
        const emlio_branch *b = &outline->branches[i];
        samples += emlio_branch_samples(b);
        filled += b->subfolders.count > 0;
        if (!is_nested(b))
            continue;
        nested++;
        const char *inner_path = b->subfolders.items[0];
        letters += isalpha((unsigned char)inner_path[0]) && inner_path[1] == '/' &&
                   inner_path[2] == inner_path[0] && isalpha((unsigned char)inner_path[3]);
        size_t names = add_inner_names(b, &inner, outline->findings);
        max_inner = EMLIO_MAX(max_inner, names);
        if (names > 1 && (!largest || emlio_branch_samples(b) > emlio_branch_samples(largest)))
            largest = b;
    }
    size_t with_repeats = inner.count;
    emlio_strvec_sort_unique(&inner);
    bool wraps = largest && nested == 1 && 5 * emlio_branch_samples(largest) >= 4 * samples;
    bool repeat = nested == filled && with_repeats - inner.count >= EMLIO_MAX(2, max_inner / 2);
    const char *root = outline->path;
    if (largest && (wraps || repeat))
        doubt_labels(outline, "the classes seem to lie deeper, so name the folder %.*s/%.*s",
                     (int)emlio_text_path_length(root), root, (int)shared_length(largest) - 1,
                     largest->subfolders.items[0]);
    else if (letters == filled && filled > 1)
        doubt_labels(outline, "the folders of %s seem to be the first letters of the classes",
                     root);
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
static void examine_numbers(const emlio_outline *outline)
{
    const char *file = NULL;
    for (size_t i = 1; i < outline->count; i++) {
        const emlio_branch *b = &outline->branches[i];
        if (b->firsts.count == 0)
            continue;
        file = b->firsts.items[0];
        if (!is_numbered_as(emlio_text_basename(file), b->folder.path))
            return;
    }
    if (file)
        doubt_labels(outline, "the folders of %s are numbered as their files are, such as %s",
                     outline->path, file);
}

/* Whether most of the folders in a branch are named as the branches beside it are. */
static bool repeats_classes(const emlio_outline *outline, const emlio_branch *branch,
                            emlio_names classes)
{
    emlio_strvec inner = {0};
    size_t count = is_nested(branch) ? add_inner_names(branch, &inner, outline->findings) : 0;
    size_t known = 0;
    for (size_t i = 0; i < inner.count; i++) {
        ptrdiff_t place = emlio_names_search(classes, inner.items[i]);
        known += place >= 0 && !is_nested(&outline->branches[place + 1]);
    }
    emlio_strvec_free(&inner);
    return 2 * known > count &&
           (known > 1 || emlio_split_is_named(emlio_span_of(branch->folder.path)));
}

/* Its samples would come twice, the second time with another label. */
static void refuse_copies(const emlio_outline *outline)
{
    const emlio_folder *folder = outline->folder;
    emlio_names names = EMLIO_NAMES(outline->folders);
    for (size_t i = 0; i < names.count; i++) {
        /* It was unpacked within itself, or has its held-out part within it. */
        if (repeats_classes(outline, &outline->branches[i + 1], names)) {
            bool held_out =
                emlio_split_is_named(emlio_span_of(names.items[i])) && !folder->options->split;
            emlio_refuse_guess(
                outline->findings,
                "%s holds class folders, and the same classes again in %s: name that folder or "
                "move it%s%s",
                folder->path, names.items[i], held_out ? ", or take the rest with " : "",
                held_out ? emlio_with_option(folder->options, "split", "train") : "");
        }
        char original[NAME_MAX + 1];
        snprintf(original, sizeof original, "%s", names.items[i]);
        if (emlio_filename_unmark(original) > EMLIO_COPY_NUMBERED &&
            emlio_names_search(names, original) >= 0 && strcmp(original, names.items[i]) != 0)
            emlio_refuse_guess(outline->findings,
                               "%s holds the folder %s, which seems to be a copy of %s: remove "
                               "it, or if it is a class add %s",
                               folder->path, names.items[i], original,
                               emlio_with_option(folder->options, "format", "folder"));
    }
}

/* A table beside class folders may give their files other labels. Its rows are only searched for
 * names, so any separator, header or quoting will do. */
enum {
    MAX_TABLES = 8,
    HEAD_BYTES = 32768,
    SAMPLES_COMPARED = 4096, /* of each class */
    MIN_ID_LENGTH = 4        /* a shorter number is more likely a count than a file's stem */
};

static const char separators[] = ",;|\t\r\n\"' {}[]:";

typedef struct table_row {
    const char *text;
    bool names_sample;
    bool agrees[2]; /* it has the class's name, or its number counted from 0 and from 1 */
} table_row;

/* Something in a row that may be a file's name. */
typedef struct table_cell {
    uint64_t stem; /* its hash */
    size_t row;
} table_cell;

typedef struct label_table {
    emlio_bytes text;
    EMLIO_VEC(table_row) rows;
    EMLIO_VEC(table_cell) cells; /* by stem */
} label_table;

static bool may_hold_labels(const emlio_tree_entry *file)
{
    static const char *const words[] = {"label",   "labels",      "annotation", "annotations",
                                        "truth",   "groundtruth", "metadata",   "train",
                                        "dataset", NULL};
    const char *name = emlio_text_basename(file->path);
    if (file->stat.kind != EMLIO_ENTRY_FILE || !emlio_filename_is_annotation(name))
        return false;
    if (file->folder_length > 0)
        return strncasecmp(name, "metadata.", strlen("metadata.")) == 0;
    return emlio_filename_has_extension(name, ".csv .tsv .jsonl .ndjson") ||
           emlio_words_have_any(emlio_span_of(name), words);
}

/* Of the last name in a path, less the extension of an image or recording. */
static uint64_t hash_stem(emlio_span path, bool *is_short_number)
{
    char name[NAME_MAX + 1];
    size_t start = path.size;
    while (start > 0 && path.data[start - 1] != '/' && path.data[start - 1] != '\\')
        start--;
    snprintf(name, sizeof name, "%.*s", (int)(path.size - start), (const char *)path.data + start);
    size_t length = strlen(name);
    *is_short_number = length < MIN_ID_LENGTH && strspn(name, "0123456789") == length;
    if (emlio_filename_medium(name) != EMLIO_MEDIUM_NONE)
        length = emlio_filename_stem(name);
    return emlio_hash_bytes(0, name, length);
}

/* A row of one cell only lists a file. */
static void add_row(label_table *t, const char *text)
{
    size_t before = t->cells.count, count = 0;
    for (const char *at = text; *(at += strspn(at, separators)); count++) {
        emlio_span word = {(const uint8_t *)at, strcspn(at, separators)};
        bool is_short_number;
        table_cell c = {hash_stem(word, &is_short_number), t->rows.count};
        if (!is_short_number)
            EMLIO_VEC_PUSH(&t->cells, c);
        at += word.size;
    }
    if (count < 2)
        t->cells.count = before;
    EMLIO_VEC_PUSH(&t->rows, (table_row){.text = text});
}

static int by_stem(const void *left, const void *right)
{
    const table_cell *a = left, *b = right;
    return EMLIO_COMPARE(a->stem, b->stem);
}

/* Drops NULs, which leaves the ASCII of UTF-16, and a last row that may have been cut. */
static void split_rows(label_table *t, bool whole, const char *ends)
{
    char *text = (char *)t->text.data, *end = text;
    for (size_t i = 0; i < t->text.size; i++)
        if (text[i])
            *end++ = text[i];
    *end = '\0';
    for (char *rest = text, *line; (line = strsep(&rest, ends));)
        if (rest || whole || line == text)
            add_row(t, line);
    EMLIO_VEC_SORT(&t->cells, by_stem);
}

static bool has_cell(const char *text, const char *value)
{
    for (const char *at = text; (at = strcasestr(at, value)); at++)
        if ((at == text || strchr(separators, at[-1])) && strchr(separators, at[strlen(value)]))
            return true;
    return false;
}

/* Marks the rows that name a sample of the class. Its number may stand for its name. */
static void compare_class(label_table *t, const emlio_shard_file *class, size_t label)
{
    const table_cell *cells = t->cells.items, *end = cells + t->cells.count;
    char numbers[2][24];
    for (size_t from = 0; from < 2; from++)
        snprintf(numbers[from], sizeof numbers[from], "%zu", label + from);
    for (uint64_t i = 0; i < EMLIO_MIN(class->index.count, SAMPLES_COMPARED); i++) {
        bool unused;

        table_cell wanted = {.stem = hash_stem(emlio_shard_members(class, i).key, &unused)};
        const table_cell *c =
            bsearch(&wanted, cells, (size_t)(end - cells), sizeof wanted, by_stem);
        while (c && c > cells && c[-1].stem == wanted.stem)
            c--;
        for (; c && c < end && c->stem == wanted.stem; c++) {
            table_row *r = &t->rows.items[c->row];
            r->names_sample = true;
            for (size_t from = 0; from < 2; from++)
                r->agrees[from] = r->agrees[from] || has_cell(r->text, class->name) ||
                                  has_cell(r->text, numbers[from]);
        }
    }
}

static bool disagrees(label_table *t, const emlio_outline *outline)
{
    for (size_t i = 1; i < outline->count && t->cells.count > 0; i++)
        compare_class(t, outline->branches[i].class, i - 1);
    size_t named = 0, from_zero = 0, from_one = 0;
    EMLIO_VEC_EACH (r, &t->rows) {
        named += r->names_sample;
        from_zero += r->agrees[0];
        from_one += r->agrees[1];
    }
    size_t otherwise = named - EMLIO_MAX(from_zero, from_one);
    return otherwise > 0 && 10 * otherwise >= named;
}

static emlio_status examine_table(const emlio_outline *outline, const emlio_tree_entry *file,
                                  emlio_error *err)
{
    const emlio_folder *folder = outline->folder;
    label_table t = {0};
    emlio_status rc =
        emlio_peek_file(folder->store, folder->path, file->path,
                        EMLIO_MIN(file->stat.size, HEAD_BYTES), folder->watch, &t.text, err);
    if (rc == EMLIO_OK)
        split_rows(&t, file->stat.size <= HEAD_BYTES,
                   emlio_filename_has_extension(file->path, ".json") ? "]}" : "\r\n");
    if (t.rows.failed || t.cells.failed)
        rc = emlio_fail_memory(err);
    if (rc == EMLIO_OK && disagrees(&t, outline))
        doubt_labels(outline,
                     "%s in %s has a row for each file that does not give its folder as its class, "
                     "and such tables are not read",
                     file->path, folder->path);
    emlio_bytes_free(&t.text);
    free(t.rows.items);
    free(t.cells.items);
    return rc;
}

emlio_status emlio_class_folders_examine(const emlio_outline *outline, emlio_error *err)
{
    outline->findings->guessed_classes = true;
    refuse_copies(outline);
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0, tables = 0; i < outline->count; i++)
        EMLIO_VEC_EACH (file, &outline->branches[i].files)
            if (rc == EMLIO_OK && !file->sidecar && may_hold_labels(file) && tables++ < MAX_TABLES)
                rc = examine_table(outline, file, err);
    examine_depth(outline);
    for (size_t i = 0; i < outline->count; i++)
        examine_files(outline, &outline->branches[i]);
    examine_numbers(outline);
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
           strpbrk((const char *)name.data, "0123456789");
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

static emlio_status check_names(emlio_names classes, emlio_error *doubt)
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
    if (findings->label_doubt || check_names(classes, &doubt) != EMLIO_OK)
        return emlio_fail(err, EMLIO_EINVAL,
                          "there are no labels that can be trusted: %s. The samples load without "
                          "Label(). If the folders are the classes, list them in "
                          "Label(classes=[...]), or add #format=folder to their path",
                          findings->label_doubt ? findings->label_doubt : doubt.message);
    ptrdiff_t place = find_misnumbered(classes);
    if (place < 0)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EINVAL,
                      "the class folders are numbers, and ImageFolder gives the folder %s the "
                      "label %td. To number them your way, list every class in "
                      "Label(classes=[...]), such as sorted(dataset.classes, key=int); to number "
                      "them as ImageFolder does, add #format=folder to their path",
                      classes.items[place], place);
}
