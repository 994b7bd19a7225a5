#include "dataset/shard_candidates.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "dataset/duplicate_shards.h"
#include "dataset/ignored_files.h"
#include "dataset/shard_warnings.h"
#include "dataset/splits.h"
#include "dataset/stated_counts.h"
#include "format/name_words.h"

enum {
    NEAR = 16 /* siblings sort together, with at most a few companions between them */
};

/* The shards among some parts. */
typedef struct shard_summary {
    const emlio_container *container; /* the first in the table; NULL if there are none */
    bool binary;                      /* some are not JSON Lines */
    uint64_t bytes;
} shard_summary;

/* The files that one folder or pattern gave, or those of one folder that were named in a row. */
typedef struct group {
    emlio_shard_files parts; /* borrowed */
    const emlio_pattern *location;
    bool *taken;
    shard_summary
        beside; /* its own shards; for named files, or if it has none, those of all sources */
} group;

static group group_at(const emlio_shard_files *parts, size_t first, const emlio_pattern *locations)
{
    const emlio_shard_file *leader = parts->items[first];
    size_t end = first + 1;
    for (; end < parts->count; end++) {
        const emlio_shard_file *part = parts->items[end];
        if ((part->source != leader->source && !(part->named && leader->named)) ||
            strcmp(part->root, leader->root) != 0)
            break;
    }
    return (group){{parts->items + first, end - first, 0}, .location = &locations[leader->source]};
}

static const char *folder_of(const group *g)
{
    const char *root = g->parts.items[0]->root;
    return *root ? root : ".";
}

/* Before it is indexed, a file counts as a shard if it is named as one. */
static bool is_likely_shard(const emlio_shard_file *part)
{
    const char *name = emlio_text_basename(part->name);
    const emlio_container *chosen = part->hints.container;
    if (chosen && !chosen->is_bare)
        return false;
    return !emlio_filename_is_metadata(name) &&
           (chosen ? emlio_filename_is_tokens(name) : emlio_filename_is_shard(name));
}

static void check_splits(const group *g, emlio_findings *findings)
{
    emlio_bytes names = {0};
    for (size_t i = 0; i < g->parts.count; i++) {
        const emlio_shard_file *part = g->parts.items[i];
        if (!part->named && !(emlio_is_shard(part) && emlio_shard_format(part)->file_per_sample) &&
            (g->taken ? g->taken[i] : is_likely_shard(part)))
            emlio_bytes_add(&names, &part->name, sizeof(char *));
    }
    findings->failed |= names.failed;
    emlio_splits_check((emlio_names){names.size / sizeof(char *), (void *)names.data}, true,
                       folder_of(g), &g->location->settings, findings);
    emlio_bytes_free(&names);
}

void emlio_candidates_check_splits(const emlio_shard_files *parts, const emlio_pattern *locations,
                                   emlio_findings *findings)
{
    for (size_t first = 0; first < parts->count;) {
        group g = group_at(parts, first, locations);
        check_splits(&g, findings);
        first += g.parts.count;
    }
}

static bool has_metadata(const emlio_shard_file *part)
{
    return emlio_is_shard(part) && !part->index.container->as_metadata;
}

static bool is_text(const emlio_container *container)
{
    return container && container->is_text;
}

bool emlio_candidates_widen(emlio_shard_files *parts)
{
    bool any_shards = false, widened = false;
    for (size_t i = 0; i < parts->count; i++)
        any_shards |= has_metadata(parts->items[i]);
    for (size_t first = 0, end = 0; first < parts->count; first = end) {
        bool own_shards = false;
        for (; end < parts->count && parts->items[end]->source == parts->items[first]->source;
             end++)
            own_shards |= has_metadata(parts->items[end]);
        for (size_t i = first; i < end; i++) {
            emlio_shard_file *part = parts->items[i];
            if (part->passed_over && !(part->named ? any_shards : own_shards))
                widened = part->any_format = true;
        }
    }
    return widened;
}

/* Whether a shard nearby has a name that is like this part's in that way. */
static bool has_shard_like(const emlio_shard_files *parts, size_t number,
                           bool (*alike)(const char *, const char *))
{
    for (size_t i = number - EMLIO_MIN(number, NEAR); i < EMLIO_MIN(parts->count, number + NEAR);
         i++)
        if (i != number && emlio_is_shard(parts->items[i]) &&
            alike(parts->items[i]->name, parts->items[number]->name))
            return true;
    return false;
}

/* The length of a path up to the first dot of its last name. */
static size_t key_length(const char *path)
{
    const char *name = emlio_text_basename(path);
    return (size_t)(name - path) + strcspn(name, ".");
}

static bool have_one_key(const char *a, const char *b)
{
    return key_length(a) == key_length(b) && memcmp(a, b, key_length(a)) == 0;
}

/* As part-1.tar and part-2.json are. */
static bool keys_differ_in_digits(const char *a, const char *b)
{
    char left[PATH_MAX], right[PATH_MAX];
    snprintf(left, sizeof left, "%.*s", (int)key_length(a), a);
    snprintf(right, sizeof right, "%.*s", (int)key_length(b), b);
    return emlio_filename_same_series(left, right) && strcmp(left, right) != 0;
}

/* A file of one line is more likely a JSON document, such as a dataset's description, or an array
 * of all the samples. `longest` counts the lines of the longest file that has such values. */
static bool is_document(const emlio_shard_files *parts, size_t number, bool array, uint64_t longest)
{
    const emlio_shard_file *part = parts->items[number];
    bool as_lines = is_text(part->hints.container);
    if (emlio_filename_is_jsonl(part->name) && (!array || longest > 1))
        return false;
    return !(part->named && as_lines) &&
           !((longest > 1 || as_lines) &&
             has_shard_like(parts, number, emlio_filename_same_series));
}

/* Whether a file is one line of JSON that has no keys, as a whole array of samples would be. */
static bool is_one_array(const emlio_index *index)
{
    return index->count == 1 && index->fields.count == 0 && index->warnings.malformed == 0 &&
           index->bytes > strlen("{}");
}

static void drop_documents(emlio_shard_files *parts)
{
    static const emlio_content document = {
        EMLIO_CONTENT_DOCUMENT,
        "one JSON document, not JSON Lines; a COCO file goes after its folder and #annotations="};
    uint64_t longest = 0, longest_of_arrays = 0;
    for (size_t i = 0; i < parts->count; i++) {
        const emlio_index *index = &parts->items[i]->index;
        if (is_text(index->container))
            longest = EMLIO_MAX(longest, emlio_index_count(index));
        if (is_text(index->container) && index->fields.count == 0)
            longest_of_arrays = EMLIO_MAX(longest_of_arrays, emlio_index_count(index));
    }
    for (size_t i = 0; i < parts->count; i++) {
        emlio_shard_file *part = parts->items[i];
        bool array = is_one_array(&part->index);
        if (!is_text(part->index.container) || emlio_index_count(&part->index) > 1 ||
            atomic_load(&part->references) > 1 ||
            !is_document(parts, i, array, array ? longest_of_arrays : longest))
            continue;
        emlio_index_free(&part->index);
        part->what = array ? emlio_content_json_array : document;
    }
}

/* Whether its name says that a file which is no shard was meant as one. */
static bool should_be_shard(const emlio_shard_files *all, size_t number)
{
    const emlio_shard_file *part = all->items[number];
    const char *name = emlio_text_basename(part->name);
    bool is_pointer = emlio_content_is_lfs_pointer(part->what);
    if (!emlio_filename_is_sidecar(name) &&
        (part->named || emlio_filename_is_shard(name) || is_pointer))
        return true;
    return (part->named && all->count == 1) ||
           has_shard_like(all, number, emlio_filename_same_series);
}

/* Whether a JSON Lines shard has the same extension. */
static bool is_named_like_lines(const emlio_shard_files *parts, const char *name)
{
    for (size_t i = 0; i < parts->count; i++) {
        const emlio_shard_file *part = parts->items[i];
        if (is_text(part->index.container) && strcmp(part->name + emlio_filename_stem(part->name),
                                                     name + emlio_filename_stem(name)) == 0)
            return true;
    }
    return false;
}

/* Of a type that is used for metadata as well as for data. */
static bool may_be_metadata(const char *name)
{
    static const char *const texts[] = {".csv", ".tsv", ".txt", ".json", NULL};
    return emlio_filename_is_sidecar(name) || emlio_filename_is_annotation(name) ||
           emlio_filename_is_jsonl(name) || emlio_filename_is_compressed(name, texts);
}

/* Whether it is a part of the data, in a format that is not read or not with the others. */
static bool may_hold_samples(const group *g, size_t number)
{
    static const char *const columnar[] = {".parquet", ".arrow", NULL};
    const emlio_shard_file *part = g->parts.items[number];
    const char *name = emlio_text_basename(part->name);
    if (emlio_filename_is_metadata(name) || g->location->settings.skip_others)
        return false;
    const emlio_container *chosen = part->hints.container;
    if (chosen)
        return chosen->is_missed && chosen->is_missed(name, part->what);
    if (!may_be_metadata(name))
        return true;
    if (g->beside.binary && has_shard_like(&g->parts, number, have_one_key))
        return false;
    if (has_shard_like(&g->parts, number, keys_differ_in_digits) ||
        (part->named && part->passed_over))
        return true;
    if (g->beside.binary)
        return emlio_text_ends_any(name, columnar) ||
               (emlio_filename_is_jsonl(name) && part->stat.size > g->beside.bytes);
    return emlio_content_holds_samples(part->what) || emlio_filename_is_jsonl(name) ||
           emlio_content_is_lfs_pointer(part->what) || is_named_like_lines(&g->parts, name);
}

typedef struct judgement {
    const emlio_shard_files *all;
    shard_summary all_shards;
    bool salvage;
    const emlio_watch *watch;
    emlio_manifest *manifest;
    emlio_strvec unread; /* of the present group: the files that may hold samples */
    const emlio_shard_file *first_unread;
} judgement;

static void note_damage(judgement *j, const group *g, const emlio_shard_file *part,
                        const char *damage)
{
    emlio_findings *findings = &j->manifest->findings;
    const emlio_source_options *settings = &g->location->settings;
    bool counted = !part->named && emlio_counts_may_cover(part->name);
    if (j->salvage)
        findings->failed |= !emlio_strvec_add(&j->manifest->broken, damage);
    else if (!counted)
        emlio_findings_refuse(findings, EMLIO_EDATA, "%s", damage);
    else if (!settings->partial)
        emlio_findings_refuse(findings, EMLIO_EDATA,
                              "%s. Fetch it again, or take the other shards with %s", damage,
                              emlio_source_options_with(settings, "partial=true").text);
    emlio_findings_ignore(findings, part->name, part->fault ? "damaged" : part->what.text);
}

static emlio_status judge_other(judgement *j, const group *g, size_t number, emlio_error *err)
{
    static const char *const tar[] = {".tar", NULL};
    const emlio_shard_file *part = g->parts.items[number];
    emlio_findings *findings = &j->manifest->findings;
    if (part->fault) {
        note_damage(j, g, part, part->fault);
        return EMLIO_OK;
    }
    /* TensorFlow's writers leave empty files for shards that got no records. */
    if (part->unwanted || (part->empty && !emlio_text_ends_any(part->name, tar))) {
        emlio_findings_ignore(findings, part->name, part->unwanted ? "of another format" : "empty");
        if (!part->unwanted && !emlio_filename_is_sidecar(emlio_text_basename(part->name)))
            emlio_manifest_warn(j->manifest, "%s is ignored: it is empty", part->name);
        return EMLIO_OK;
    }
    if (should_be_shard(j->all, (size_t)(g->parts.items - j->all->items) + number)) {
        emlio_error damage;
        emlio_error_set(&damage, EMLIO_EDATA,
                        "%s is not a TFRecord or tar shard, JSON Lines or tokens: it is %s",
                        part->path, part->what.text);
        note_damage(j, g, part, damage.message);
        return EMLIO_OK;
    }
    bool unread = may_hold_samples(g, number), is_note = false;
    emlio_status rc = unread && !has_shard_like(&g->parts, number, keys_differ_in_digits)
                          ? emlio_ignored_file_is_note(part->store, "", part->path, &part->stat,
                                                       j->watch, &is_note, err)
                          : EMLIO_OK;
    unread &= !is_note;
    if (unread && j->unread.count == 0)
        j->first_unread = part;
    findings->failed |= unread && !emlio_strvec_add(&j->unread, part->name);
    bool chosen = (part->hints.container || g->location->settings.skip_others) &&
                  !emlio_filename_is_metadata(emlio_text_basename(part->name));
    emlio_findings_ignore(findings, part->name,
                          unread || chosen ? part->what.text : EMLIO_IGNORED_METADATA);
    return rc;
}

static void refuse_unread(judgement *j, const group *g, const char *format)
{
    char names[400], setting[32];
    emlio_names_summary(emlio_strvec_view(&j->unread), names, sizeof names);
    snprintf(setting, sizeof setting, "format=%s", format);
    const emlio_source_options *settings = &g->location->settings;
    bool can_choose = !settings->hints.container && !j->first_unread->named;
    emlio_findings_refuse(
        &j->manifest->findings, EMLIO_EDATA,
        "%s has files that may hold samples, and would not be read with its %s "
        "shards: %s (%s is %s). Convert them, or leave them out with %s%sa pattern "
        "that names only the shards",
        folder_of(g), format, names, j->first_unread->name, j->first_unread->what.text,
        can_choose ? emlio_source_options_with(settings, setting).text : "",
        can_choose ? " or " : "");
}

/* In a list, such a folder may be a disk that is not mounted. */
static void refuse_empty(judgement *j, const group *g)
{
    const emlio_shard_file *part = j->first_unread ? j->first_unread : g->parts.items[0];
    bool may_be_sample = part->what.kind == EMLIO_CONTENT_UNKNOWN && !g->location->wildcard &&
                         !emlio_filename_is_tokens(part->name);
    emlio_findings_refuse(
        &j->manifest->findings, EMLIO_ESOURCE, "%s: no samples were found: %s is %s%s",
        folder_of(g), part->name, part->unwanted ? "of another format" : part->what.text,
        may_be_sample ? "; #format=files takes each file of any kind as a sample" : "");
}

/* A file that reads as a shard, but is named as what describes the others is. */
static bool describes_others(const group *g, const emlio_shard_file *part)
{
    static const char *const keys[] = {"metadata", "manifest", "tokenizer", "vocab", NULL};
    const char *name = emlio_text_basename(part->name);
    return !part->named && part->stat.size < g->beside.bytes &&
           part->index.container->as_metadata &&
           emlio_word_is_any((emlio_span){(const uint8_t *)name, strcspn(name, ".")}, keys);
}

static shard_summary summarise(const emlio_shard_files *parts)
{
    shard_summary summary = {0};
    for (size_t i = 0; i < parts->count; i++) {
        const emlio_shard_file *part = parts->items[i];
        if (!emlio_is_shard(part))
            continue;
        const emlio_container *own = part->index.container;
        if (!summary.container ||
            emlio_container_number(own) < emlio_container_number(summary.container))
            summary.container = own;
        summary.binary |= !own->is_text;
        summary.bytes += part->stat.size;
    }
    return summary;
}

static emlio_status judge_group(judgement *j, group *g, emlio_error *err)
{
    emlio_findings *findings = &j->manifest->findings;
    const emlio_source_options *settings = &g->location->settings;
    g->beside = summarise(&g->parts);
    if (g->parts.items[0]->named || (!g->beside.container && g->location->wildcard))
        g->beside = j->all_shards;
    const emlio_container *container = g->beside.container;
    size_t complaints = findings->refusals.count + j->manifest->broken.count;
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < g->parts.count && rc == EMLIO_OK; i++) {
        const emlio_shard_file *part = g->parts.items[i];
        emlio_error damage;
        g->taken[i] = emlio_is_shard(part);
        if (!g->taken[i]) {
            rc = judge_other(j, g, i, err);
        } else if (emlio_shard_check_end(part, &damage) != EMLIO_OK) {
            note_damage(j, g, part, damage.message);
            g->taken[i] = false;
        } else if (describes_others(g, part)) {
            emlio_findings_ignore(findings, part->name, EMLIO_IGNORED_METADATA);
            g->taken[i] = false;
        } else {
            emlio_shard_report_warnings(part, i, settings, j->manifest);
        }
    }
    bool explained = complaints < findings->refusals.count + j->manifest->broken.count;
    if (container && j->first_unread)
        refuse_unread(j, g, container->name);
    else if (!container && !explained && (j->unread.count > 0 || !g->location->wildcard))
        refuse_empty(j, g);
    emlio_strvec_free(&j->unread);
    j->first_unread = NULL;
    emlio_duplicates_leave_out(&g->parts, g->taken, findings);
    check_splits(g, findings);
    return rc == EMLIO_OK ? emlio_counts_collect(&g->parts, g->taken, settings->partial, j->watch,
                                                 findings, err)
                          : rc;
}

emlio_status emlio_candidates_choose(emlio_shard_files *parts, const emlio_pattern *locations,
                                     bool salvage, const emlio_watch *watch,
                                     emlio_manifest *manifest, emlio_error *err)
{
    bool *taken = calloc(parts->count + 1, sizeof *taken);
    if (!taken)
        return emlio_fail_memory(err);
    drop_documents(parts);
    judgement j = {parts, summarise(parts), salvage, watch, .manifest = manifest};
    emlio_status rc = EMLIO_OK;
    for (size_t first = 0; first < parts->count && rc == EMLIO_OK;) {
        group g = group_at(parts, first, locations);
        g.taken = taken + first;
        rc = judge_group(&j, &g, err);
        first += g.parts.count;
    }
    size_t kept = 0;
    for (size_t i = 0; i < parts->count; i++) {
        if (taken[i])
            parts->items[kept++] = parts->items[i];
        else
            emlio_shard_file_release(parts->items[i]);
    }
    parts->count = kept;
    free(taken);
    return rc;
}
