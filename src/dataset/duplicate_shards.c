#include "dataset/duplicate_shards.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "format/filename.h"

typedef struct marked_name {
    char *original; /* its name without the marks of a copy */
    emlio_copy_mark mark;
    size_t number;
} marked_name;

static int by_original(const void *left, const void *right)
{
    const marked_name *a = left, *b = right;
    int order = strcmp(a->original, b->original);
    if (order != 0)
        return order;
    if (a->mark != b->mark)
        return a->mark < b->mark ? -1 : 1;
    return a->number < b->number ? -1 : 1;
}

static void ignore_copy(const emlio_shard_file *file, const emlio_shard_file *original,
                        emlio_findings *findings)
{
    char reason[512];
    snprintf(reason, sizeof reason, "a copy of %s", original->name);
    emlio_findings_ignore(findings, file->name, reason);
}

/* `first` is the least marked of those with this one's original. Whether this one is taken. */
static bool is_kept(const emlio_shard_files *files, const marked_name *first, const marked_name *c,
                    emlio_findings *findings)
{
    const emlio_shard_file *kept = files->items[first->number], *file = files->items[c->number];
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
        emlio_findings_refuse(
            findings, EMLIO_EDATA,
            "%s is named as a copy of %s, but holds other samples: remove one, or "
            "name those to take by a pattern or a list",
            file->path, kept->name);
    else if (c->mark == EMLIO_COPY_LEFT_OVER)
        emlio_findings_refuse(
            findings, EMLIO_EDATA,
            "%s is named as a backup or an unfinished download: rename it if it is "
            "whole, or name the shards to take by a pattern or a list",
            file->path);
    return true;
}

static int by_identity(const void *left, const void *right)
{
    const emlio_shard_file *a = **(emlio_shard_file * *const *)left,
                           *b = **(emlio_shard_file * *const *)right;
    if (a->stat.identity != b->stat.identity)
        return a->stat.identity < b->stat.identity ? -1 : 1;
    int order = strcmp(emlio_text_basename(a->name), emlio_text_basename(b->name));
    return order ? order : strcmp(a->name, b->name);
}

/* One file under one name in two folders, as a link such as latest -> v1 makes it. */
static void leave_out_links(const emlio_shard_files *files, bool *taken, emlio_findings *findings)
{
    emlio_shard_file ***all = calloc(files->count + 1, sizeof *all);
    size_t count = 0;
    findings->failed |= !all;
    for (size_t i = 0; all && i < files->count; i++)
        if (taken[i] && !files->items[i]->named && files->items[i]->stat.identity &&
            files->items[i]->stat.kind == EMLIO_ENTRY_FILE)
            all[count++] = &files->items[i];
    if (count > 0)
        qsort(all, count, sizeof *all, by_identity);
    for (size_t i = 1; i < count; i++) {
        const emlio_shard_file *before = *all[i - 1], *file = *all[i];
        if (before->stat.identity == file->stat.identity &&
            strcmp(emlio_text_basename(before->name), emlio_text_basename(file->name)) == 0) {
            ignore_copy(file, before, findings);
            taken[all[i] - files->items] = false;
        }
    }
    free(all);
}

void emlio_duplicates_leave_out(const emlio_shard_files *files, bool *taken,
                                emlio_findings *findings)
{
    leave_out_links(files, taken, findings);
    marked_name *all = calloc(files->count + 1, sizeof *all);
    size_t count = 0;
    findings->failed |= !all;
    for (size_t i = 0; all && i < files->count; i++) {
        if (!taken[i] || emlio_shard_format(files->items[i])->file_per_sample)
            continue;
        char *name = strdup(files->items[i]->name);
        findings->failed |= !name;
        if (name)
            all[count++] = (marked_name){name, emlio_filename_unmark(name), i};
    }
    if (count > 0)
        qsort(all, count, sizeof *all, by_original);
    for (size_t i = 0, first = 0; i < count; i++) {
        if (strcmp(all[i].original, all[first].original) != 0)
            first = i;
        if (all[i].mark != EMLIO_COPY_NONE)
            taken[all[i].number] = is_kept(files, &all[first], &all[i], findings);
    }
    for (size_t i = 0; i < count; i++)
        free(all[i].original);
    free(all);
}
