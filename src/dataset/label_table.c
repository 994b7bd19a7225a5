#include "dataset/label_table.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/text.h"
#include "format/members.h"
#include "format/name_words.h"

enum {
    MOST_TABLES = 8,
    HEAD_BYTES = 32768,
    SAMPLES_COMPARED = 4096, /* of each class */
    SHORTEST_ID = 4          /* a shorter number is more likely a count than a file's stem */
};

static const char separators[] = ",;|\t\r\n\"' {}[]:";

typedef struct row {
    const char *text;
    bool names_sample;
    bool agrees[2]; /* it has the class's name, or its number counted from 0 and from 1 */
} row;

/* Something in a row that may be a file's name. */
typedef struct cell {
    uint64_t stem; /* its hash */
    size_t row;
} cell;

typedef struct table {
    emlio_bytes text, rows, cells;
} table;

static bool may_hold_labels(const emlio_tree_entry *file)
{
    static const char *const tables[] = {".csv", ".tsv", ".jsonl", ".ndjson", NULL};
    static const char *const words[] = {"label",   "labels",      "annotation", "annotations",
                                        "truth",   "groundtruth", "metadata",   "train",
                                        "dataset", NULL};
    const char *name = emlio_text_basename(file->path);
    if (file->stat.kind != EMLIO_ENTRY_FILE || !emlio_filename_is_annotation(name))
        return false;
    if (file->folder_length > 0)
        return strncasecmp(name, "metadata.", strlen("metadata.")) == 0;
    return emlio_text_ends_any(name, tables) || emlio_words_have_any(emlio_span_of(name), words);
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
    *is_short_number = length < SHORTEST_ID && strspn(name, "0123456789") == length;
    if (emlio_filename_medium(name) != EMLIO_MEDIUM_NONE)
        length = emlio_filename_stem(name);
    return emlio_hash_bytes(0, name, length);
}

/* A row of one cell only lists a file. */
static void add_row(table *t, const char *text)
{
    size_t before = t->cells.size, count = 0;
    for (const char *at = text; *(at += strspn(at, separators)); count++) {
        emlio_span word = {(const uint8_t *)at, strcspn(at, separators)};
        bool is_short_number;
        cell c = {hash_stem(word, &is_short_number), t->rows.size / sizeof(row)};
        if (!is_short_number)
            emlio_bytes_add(&t->cells, &c, sizeof c);
        at += word.size;
    }
    if (count < 2)
        t->cells.size = before;
    emlio_bytes_add(&t->rows, &(row){.text = text}, sizeof(row));
}

static int by_stem(const void *left, const void *right)
{
    const cell *a = left, *b = right;
    return (a->stem > b->stem) - (a->stem < b->stem);
}

/* Drops NULs, which leaves the ASCII of UTF-16, and a last row that may have been cut. */
static void split_rows(table *t, bool whole, const char *ends)
{
    char *text = (char *)t->text.data, *end = text;
    for (size_t i = 0; i < t->text.size; i++)
        if (text[i])
            *end++ = text[i];
    *end = '\0';
    for (char *rest = text, *line; (line = strsep(&rest, ends));)
        if (rest || whole || line == text)
            add_row(t, line);
    if (t->cells.size > 0)
        qsort(t->cells.data, t->cells.size / sizeof(cell), sizeof(cell), by_stem);
}

static bool has_cell(const char *text, const char *value)
{
    for (const char *at = text; (at = strcasestr(at, value)); at++)
        if ((at == text || strchr(separators, at[-1])) && strchr(separators, at[strlen(value)]))
            return true;
    return false;
}

/* Marks the rows that name a sample of the class. Its number may stand for its name. */
static void compare_class(table *t, const emlio_shard_file *class, size_t label)
{
    const cell *cells = (const cell *)(void *)t->cells.data,
               *end = cells + t->cells.size / sizeof(cell);
    char numbers[2][24];
    for (size_t from = 0; from < 2; from++)
        snprintf(numbers[from], sizeof numbers[from], "%zu", label + from);
    for (uint64_t i = 0; i < EMLIO_MIN(class->index.count, SAMPLES_COMPARED); i++) {
        bool unused;
        emlio_members sample =
            emlio_members_of_record(&class->index, emlio_index_record(&class->index, i));
        cell wanted = {.stem = hash_stem(sample.key, &unused)};
        const cell *c = bsearch(&wanted, cells, (size_t)(end - cells), sizeof wanted, by_stem);
        while (c && c > cells && c[-1].stem == wanted.stem)
            c--;
        for (; c && c < end && c->stem == wanted.stem; c++) {
            row *r = (row *)(void *)t->rows.data + c->row;
            r->names_sample = true;
            for (size_t from = 0; from < 2; from++)
                r->agrees[from] = r->agrees[from] || has_cell(r->text, class->name) ||
                                  has_cell(r->text, numbers[from]);
        }
    }
}

static bool disagrees(table *t, const emlio_outline *listing)
{
    for (size_t i = 1; i < listing->count && t->cells.size > 0; i++)
        compare_class(t, listing->branches[i].class, i - 1);
    size_t named = 0, from_zero = 0, from_one = 0;
    for (size_t i = 0; i < t->rows.size / sizeof(row); i++) {
        const row *r = (const row *)(void *)t->rows.data + i;
        named += r->names_sample;
        from_zero += r->agrees[0];
        from_one += r->agrees[1];
    }
    size_t otherwise = named - EMLIO_MAX(from_zero, from_one);
    return otherwise > 0 && 10 * otherwise >= named;
}

static emlio_status examine_table(const emlio_outline *listing, const emlio_tree_entry *file,
                                  emlio_error *err)
{
    const emlio_folder *folder = listing->folder;
    static const char *const json[] = {".json", NULL};
    table t = {0};
    emlio_status rc =
        emlio_tree_peek(folder->store, folder->path, file->path,
                        EMLIO_MIN(file->stat.size, HEAD_BYTES), folder->watch, &t.text, err);
    if (rc == EMLIO_OK)
        split_rows(&t, file->stat.size <= HEAD_BYTES,
                   emlio_text_ends_any(file->path, json) ? "]}" : "\r\n");
    if (t.rows.failed || t.cells.failed)
        rc = emlio_fail_memory(err);
    if (rc == EMLIO_OK && disagrees(&t, listing))
        emlio_findings_doubt_labels(
            emlio_outline_findings(listing),
            "%s in %s has a row for each file that does not give its folder "
            "as its class, and such tables are not read",
            file->path, folder->path);
    emlio_bytes_free(&t.text);
    emlio_bytes_free(&t.rows);
    emlio_bytes_free(&t.cells);
    return rc;
}

emlio_status emlio_label_table_examine(const emlio_outline *listing, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    size_t tables = 0;
    for (const emlio_branch *b = listing->branches; b < listing->branches + listing->count; b++) {
        for (size_t i = 0; i < emlio_tree_count(&b->files) && rc == EMLIO_OK; i++) {
            const emlio_tree_entry *file = &emlio_tree_entries(&b->files)[i];
            if (!file->sidecar && may_hold_labels(file) && tables++ < MOST_TABLES)
                rc = examine_table(listing, file, err);
        }
    }
    return rc;
}
