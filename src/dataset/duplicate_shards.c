#include "dataset/duplicate_shards.h"

#include <stdio.h>

#include "base/text.h"
#include "format/filename.h"

typedef struct marked_name {
    const emlio_shard_file *file;
    bool *taken;
    char *original; /* its name without the marks of a copy */
    emlio_copy_mark mark;
} marked_name;

static int by_original(const void *left, const void *right)
{
    const marked_name *a = left, *b = right;
    int order = strcmp(a->original, b->original);
    if (order != 0)
        return order;
    return a->mark != b->mark ? EMLIO_COMPARE(a->mark, b->mark) : EMLIO_COMPARE(a->taken, b->taken);
}

static void ignore_copy(const emlio_shard_file *file, const emlio_shard_file *original,
                        emlio_findings *findings)
{
    char reason[512];
    snprintf(reason, sizeof reason, "a copy of %s", original->name);
    emlio_findings_ignore(findings, file->name, reason);
}

/* `first` is the least marked of those with this one's original. Whether this one is taken. */
static bool is_kept(const marked_name *first, const marked_name *c, emlio_findings *findings)
{
    const emlio_shard_file *kept = first->file, *file = c->file;
    bool has_original = first->mark == EMLIO_COPY_NONE;
    bool equal = c != first && file->index.fingerprint == kept->index.fingerprint &&
                 file->index.container == kept->index.container;
    if (equal && strcmp(file->name, kept->name) != 0 &&
        (has_original || c->mark > EMLIO_COPY_NUMBERED)) {
        ignore_copy(file, kept, findings);
        return false;
    }
    if (file->named)
        return true;
    if (has_original && c->mark > EMLIO_COPY_NUMBERED)
        emlio_refuse_data(findings,
                          "%s is named as a copy of %s, but holds other samples: remove one, "
                          "or name those to take by a pattern or a list",
                          file->path, kept->name);
    else if (c->mark == EMLIO_COPY_LEFT_OVER)
        emlio_refuse_data(findings,
                          "%s is named as a backup or an unfinished download: rename it if it "
                          "is whole, or name the shards to take by a pattern or a list",
                          file->path);
    return true;
}

static int by_identity(const void *left, const void *right)
{
    const emlio_shard_file *a = ((const marked_name *)left)->file,
                           *b = ((const marked_name *)right)->file;
    if (a->stat.identity != b->stat.identity)
        return EMLIO_COMPARE(a->stat.identity, b->stat.identity);
    int order = strcmp(emlio_text_basename(a->name), emlio_text_basename(b->name));
    return order ? order : strcmp(a->name, b->name);
}

void emlio_duplicates_leave_out(const emlio_shard_files *files, bool *taken,
                                emlio_findings *findings)
{
    EMLIO_VEC(marked_name) all = {0};
    for (size_t i = 0; i < files->count; i++) {
        if (!taken[i] || emlio_shard_is_folder(files->items[i]))
            continue;
        char *name = strdup(files->items[i]->name);
        if (!name || !EMLIO_VEC_PUSH(&all, (marked_name){files->items[i], &taken[i], name,
                                                         emlio_filename_unmark(name)})) {
            findings->failed = true;
            free(name);
        }
    }
    /* One file under one name in two folders, as a link such as latest -> v1 makes it. */
    EMLIO_VEC_SORT(&all, by_identity);
    const emlio_shard_file *before = NULL;
    EMLIO_VEC_EACH (c, &all) {
        if (c->file->named || !c->file->stat.identity)
            continue;
        if (before && before->stat.identity == c->file->stat.identity &&
            strcmp(emlio_text_basename(before->name), emlio_text_basename(c->file->name)) == 0) {
            ignore_copy(c->file, before, findings);
            *c->taken = false;
        }
        before = c->file;
    }
    EMLIO_VEC_SORT(&all, by_original);
    const marked_name *first = NULL;
    EMLIO_VEC_EACH (c, &all) {
        if (*c->taken && (!first || strcmp(c->original, first->original) != 0))
            first = c;
        if (*c->taken && c->mark != EMLIO_COPY_NONE)
            *c->taken = is_kept(first, c, findings);
    }
    EMLIO_VEC_EACH (c, &all)
        free(c->original);
    free(all.items);
}
