#include "dataset/stated_counts.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/jansson_io.h"
#include "base/text.h"
#include "dataset/shard_reader.h"
#include "format/filename.h"
#include "format/packed.h"

#define MAX_DESCRIPTION (64 * EMLIO_MIB)
#define TFDS_DESCRIPTION "dataset_info.json"

static const char digits[] = "0123456789";

/* A shard's name around its own number: "train-", 3 and 8; or "shard-", 3 and 0 if it is packed. */
typedef struct series_name {
    size_t prefix;
    uint64_t number, shards;
} series_name;

static bool read_series_name(const char *name, series_name *out)
{
    for (const char *of = emlio_text_basename(name); (of = strstr(of, "of")); of++) {
        if (of < name + 2 || !strchr("-_", of[-1]) || of[2] != of[-1])
            continue;
        const char *start = of - 1;
        while (start > name && isdigit((unsigned char)start[-1]))
            start--;
        emlio_span own = {(const uint8_t *)start, (size_t)(of - 1 - start)},
                   total = emlio_span_of(of + 3);
        out->prefix = (size_t)(start - name);
        if (emlio_span_take_decimal(&own, &out->number) &&
            emlio_span_take_decimal(&total, &out->shards) && out->number <= out->shards)
            return out->shards > 0;
    }
    return false;
}

static bool read_packed_name(const char *name, series_name *out)
{
    const size_t width = 6;
    const char *dash = strrchr(name, '-');
    if (!dash || strspn(dash + 1, digits) != width || strcmp(dash + 1 + width, ".tfrecord") != 0)
        return false;
    *out = (series_name){(size_t)(dash + 1 - name), strtoull(dash + 1, NULL, 10), 0};
    return true;
}

static bool read_name(const char *name, series_name *out)
{
    return read_series_name(name, out) || read_packed_name(name, out);
}

bool emlio_counts_may_cover(const emlio_shard_file *file)
{
    return !file->named && read_name(file->name, &(series_name){0});
}

/* The shards that a count is about. */
typedef struct series_tally {
    EMLIO_VEC(uint64_t) numbers;
    uint64_t samples;
} series_tally;

static void add_if_covered(series_tally *t, const emlio_stated_count *count, const char *prefix,
                           const char *name, uint64_t samples)
{
    series_name n;
    if (!emlio_text_starts(name, prefix) || !read_name(name, &n) || n.prefix != strlen(prefix) ||
        n.shards != count->shards)
        return;
    EMLIO_VEC_PUSH(&t->numbers, n.number);
    t->samples += samples;
}

static int by_number(const void *a, const void *b)
{
    return EMLIO_COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

/* A list may hold a whole series more than once, so each number must come equally often. Frees the
 * tally. `lack`, unless NULL, is told what is missing. */
static bool is_met(series_tally *t, const emlio_stated_count *count, emlio_findings *findings,
                   emlio_error *lack)
{
    uint64_t *numbers = t->numbers.items, distinct = 0, copies = 0;
    size_t found = t->numbers.count;
    EMLIO_VEC_SORT(&t->numbers, by_number);
    bool even = true;
    for (size_t first = 0, end = 0; first < found; first = end, distinct++) {
        while (end < found && numbers[end] == numbers[first])
            end++;
        even &= copies == 0 || copies == end - first;
        copies = end - first;
    }
    findings->failed |= t->numbers.failed;
    free(numbers);
    if (distinct < count->shards)
        emlio_error_set(lack, EMLIO_EDATA,
                        "the shards %s* are a series of %" PRIu64 ", but only %" PRIu64
                        " of them are there and hold samples",
                        count->prefix, count->shards, distinct);
    else if (!even)
        emlio_error_set(
            lack, EMLIO_EDATA,
            "the shards %s* come more than once, and some are missing from one of the sources",
            count->prefix);
    else if (count->samples > 0 && t->samples != count->samples * EMLIO_MAX(copies, 1))
        emlio_error_set(lack, EMLIO_EDATA,
                        "%s states %" PRIu64 " samples for the shards %s*, but the %zu that are "
                        "there hold %" PRIu64 ": one is missing, empty or cut short",
                        count->shards ? TFDS_DESCRIPTION : EMLIO_PACKED_FINISHED, count->samples,
                        count->prefix, found, t->samples);
    else
        return true;
    return false;
}

void emlio_counts_check(const emlio_manifest *manifest, emlio_findings *findings)
{
    EMLIO_VEC_EACH (count, &findings->unmet) {
        /* A series may also be spread over folders. */
        series_tally in_place = {0}, anywhere = {0};
        for (size_t i = 0; i < manifest->shard_count; i++) {
            const emlio_shard *s = &manifest->shards[i];
            add_if_covered(&in_place, count, count->prefix, s->name, s->count);
            add_if_covered(&anywhere, count, emlio_text_basename(count->prefix),
                           emlio_text_basename(s->name), s->count);
        }
        emlio_error lack;
        bool met = is_met(&in_place, count, findings, &lack);
        if (!is_met(&anywhere, count, findings, NULL) && !met)
            emlio_refuse_data(findings,
                              "%s. Fetch the rest, or list every daemon that has some; or take "
                              "the shards that are there with #partial=true",
                              lack.message);
    }
}

typedef struct count_search {
    const emlio_shard_files *files;
    const bool *taken;
    bool partial;
    const emlio_watch *watch;
    emlio_findings *findings;
    const emlio_shard_file *packed; /* of the folder whose emlio-pack.json was last looked for */
} count_search;

/* `near` is a file that sorts among those that the count is about, or beside them. */
static void note_unless_met(count_search *g, const emlio_stated_count *count, size_t near)
{
    emlio_shard_file *const *files = g->files->items;
    size_t first = near;
    while (first > 0 && strcmp(files[first - 1]->name, count->prefix) >= 0)
        first--;
    while (first < g->files->count && strcmp(files[first]->name, count->prefix) < 0)
        first++;
    series_tally t = {0};
    for (size_t i = first; i < g->files->count && emlio_text_starts(files[i]->name, count->prefix);
         i++)
        if (g->taken[i])
            add_if_covered(&t, count, count->prefix, files[i]->name, files[i]->index.count);
    if (!is_met(&t, count, g->findings, NULL))
        emlio_findings_add_unmet(g->findings, count);
}

/* Reads a JSON file from the folder of a file. EMLIO_END if there is none; `*value` stays NULL if
 * it is no JSON. */
static emlio_status read_beside(const count_search *g, const emlio_shard_file *shard,
                                const char *file, json_t **value, emlio_error *err)
{
    *value = NULL;
    char *path = emlio_text_format("%.*s%s", (int)(emlio_text_basename(shard->path) - shard->path),
                                   shard->path, file);
    if (!path)
        return emlio_fail_memory(err);
    emlio_stat stat;
    emlio_bytes text = {0};
    emlio_status rc = emlio_store_stat(shard->store, path, g->watch, &stat, err);
    if (rc != EMLIO_ECANCELED && rc != EMLIO_ENOMEM &&
        (rc != EMLIO_OK || stat.kind != EMLIO_ENTRY_FILE))
        rc = EMLIO_END;
    if (rc == EMLIO_OK && stat.size <= MAX_DESCRIPTION)
        rc = emlio_peek_file(shard->store, "", path, stat.size, g->watch, &text, err);
    if (rc == EMLIO_OK && text.size > 0 &&
        emlio_json_load(emlio_bytes_span(&text), value, NULL) == EMLIO_ENOMEM)
        rc = emlio_fail_memory(err);
    emlio_bytes_free(&text);
    free(path);
    return rc;
}

/* TFDS names its shards NAME-SPLIT.tfrecord-00000-of-00008, and gives their lengths as strings. */
static emlio_status read_tfds_samples(const count_search *g, const emlio_shard_file *shard,
                                      emlio_stated_count *count, emlio_error *err)
{
    if (!emlio_filename_has_extension(count->prefix, ".tfrecord-"))
        return EMLIO_OK;
    json_t *description;
    emlio_status rc = read_beside(g, shard, TFDS_DESCRIPTION, &description, err);
    const json_t *splits = json_object_get(description, "splits");
    for (size_t i = 0; i < json_array_size(splits); i++) {
        const json_t *split = json_array_get(splits, i),
                     *lengths = json_object_get(split, "shardLengths");
        char prefix[512];
        snprintf(prefix, sizeof prefix, "%s-%s.tfrecord-", emlio_text_at(description, "name"),
                 emlio_text_at(split, "name"));
        if (strcmp(prefix, emlio_text_basename(count->prefix)) != 0 ||
            json_array_size(lengths) != count->shards)
            continue;
        for (size_t j = 0; j < count->shards; j++) {
            const char *length = json_string_value(json_array_get(lengths, j));
            count->samples += length ? strtoull(length, NULL, 10) : 0;
        }
    }
    json_decref(description);
    return rc == EMLIO_END ? EMLIO_OK : rc;
}

/* Undoes what made a class's name fit for JSON: \xNN for a byte that is no text. */
static char *unescape(const char *text)
{
    char *name = strdup(text), *end = name;
    for (; name && *text; text++) {
        if (emlio_text_starts(text, "\\x") && strspn(text + 2, "0123456789abcdef") >= 2) {
            *end++ = (char)strtoul((char[]){text[2], text[3], '\0'}, NULL, 16);
            text += 3;
        } else {
            *end++ = *text;
        }
    }
    if (name)
        *end = '\0';
    return name;
}

static void note_pack(count_search *g, size_t number, const json_t *job)
{
    const emlio_shard_file *shard = g->files->items[number];
    const json_t *classes = json_object_get(job, "classes");
    for (size_t i = 0; i < json_array_size(classes); i++) {
        const char *class = json_string_value(json_array_get(classes, i));
        g->findings->failed |=
            class && !emlio_strvec_take(&g->findings->stated_classes, unescape(class));
    }
    g->findings->guessed_classes |= json_is_true(json_object_get(job, EMLIO_PACKED_GUESSED));
    if (json_is_true(json_object_get(job, EMLIO_PACKED_DOUBTED)))
        emlio_findings_doubt_labels(g->findings,
                                    "the folders that %s was packed from did not look like classes",
                                    shard->path);
    if (g->partial || shard->named)
        return;
    emlio_stated_count count = {
        emlio_text_format("%.*s%s-", (int)(emlio_text_basename(shard->name) - shard->name),
                          shard->name, emlio_text_at(job, "name")),
        .samples = (uint64_t)json_integer_value(json_object_get(job, "samples"))};
    g->findings->failed |= !count.prefix;
    if (count.prefix)
        note_unless_met(g, &count, number);
    free(count.prefix);
}

/* A pattern finds the shards, and not the files that say whether they are all. */
static emlio_status gather_pack(count_search *g, size_t number, emlio_error *err)
{
    const emlio_shard_file *shard = g->files->items[number];
    size_t length = (size_t)(emlio_text_basename(shard->path) - shard->path);
    if (g->packed && strncmp(g->packed->path, shard->path, length) == 0 &&
        !strchr(g->packed->path + length, '/'))
        return EMLIO_OK;
    g->packed = shard;
    char *folder = strndup(shard->path, length);
    if (!folder)
        return emlio_fail_memory(err);
    json_t *job;
    emlio_status rc = read_beside(g, shard, EMLIO_PACKED_FINISHED, &job, err);
    if (rc == EMLIO_OK && json_is_integer(json_object_get(job, "samples")))
        note_pack(g, number, job);
    else if (rc == EMLIO_OK)
        emlio_refuse_data(g->findings,
                          "%s%s is damaged: restore it, or remove it to read the shards unchecked",
                          folder, EMLIO_PACKED_FINISHED);
    else if (rc == EMLIO_END && (!shard->named || g->files->count > 1) &&
             (rc = read_beside(g, shard, EMLIO_PACKED_UNFINISHED, &job, err)) == EMLIO_OK)
        rc = emlio_counts_fail_unfinished(folder, EMLIO_PACKED_UNFINISHED, err);
    json_decref(job);
    free(folder);
    return rc == EMLIO_END ? EMLIO_OK : rc;
}

emlio_status emlio_counts_collect(const emlio_shard_files *files, const bool *taken, bool partial,
                                  const emlio_watch *watch, emlio_findings *findings,
                                  emlio_error *err)
{
    count_search g = {files, taken, partial, watch, .findings = findings};
    const emlio_shard_file *before = NULL;
    series_name name, last = {0};
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < files->count && rc == EMLIO_OK; i++) {
        const emlio_shard_file *shard = files->items[i];
        if (taken[i] ? read_packed_name(shard->name, &name) && !read_series_name(shard->name, &name)
                     : !shard->hints.container &&
                           strcmp(emlio_text_basename(shard->name), EMLIO_PACKED_FINISHED) == 0)
            rc = gather_pack(&g, i, err);
        if (!taken[i] || shard->named || emlio_shard_is_folder(shard) ||
            !read_series_name(shard->name, &name))
            continue;
        bool same_prefix = before && name.prefix == last.prefix &&
                           strncmp(before->name, shard->name, name.prefix) == 0;
        if (same_prefix && name.shards != last.shards) {
            emlio_refuse_data(findings,
                              "%s and %s are of two series with one name, so one may be left from "
                              "an earlier run: choose by a pattern, such as *%s",
                              before->path, shard->path,
                              shard->name + name.prefix +
                                  strspn(shard->name + name.prefix, digits));
            break;
        }
        if (!same_prefix && !partial) {
            emlio_stated_count count = {strndup(shard->name, name.prefix), .shards = name.shards};
            rc = count.prefix ? read_tfds_samples(&g, shard, &count, err) : emlio_fail_memory(err);
            if (rc == EMLIO_OK)
                note_unless_met(&g, &count, i);
            free(count.prefix);
        }
        before = shard;
        last = name;
    }
    return rc;
}

emlio_status emlio_counts_fail_unfinished(const char *folder, const char *marker, emlio_error *err)
{
    return emlio_fail(err, EMLIO_ESOURCE,
                      "%s holds %s: `emlio pack` has not finished, so run it again", folder,
                      marker);
}
