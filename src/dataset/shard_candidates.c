#include "dataset/shard_candidates.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "base/text.h"
#include "dataset/duplicate_shards.h"
#include "dataset/ignored_files.h"
#include "dataset/splits.h"
#include "dataset/stated_counts.h"
#include "format/name_words.h"

enum {
    NEAR = 16 /* siblings sort together, with at most a few sidecars between them */
};

/* The shards among some files. */
typedef struct shard_summary {
    const emlio_container *container; /* the first in the table; NULL if there are none */
    bool binary;                      /* some are not JSON Lines */
    uint64_t bytes;
} shard_summary;

/* The files that one folder or pattern gave, or those of one folder that were named in a row. */
typedef struct group {
    emlio_shard_files files; /* borrowed */
    const emlio_source_options *options;
    bool wildcard;
    bool *taken;
    shard_summary beside; /* its own; those of all sources for named files, or if it has none */
} group;

static group group_at(const emlio_shard_files *files, size_t first, const emlio_pattern *patterns)
{
    const emlio_shard_file *leader = files->items[first];
    size_t end = first + 1;
    for (; end < files->count; end++) {
        const emlio_shard_file *file = files->items[end];
        if ((file->source != leader->source && !(file->named && leader->named)) ||
            strcmp(file->root, leader->root) != 0)
            break;
    }
    return (group){{files->items + first, .count = end - first},
                   .options = &patterns[leader->source].options,
                   .wildcard = patterns[leader->source].wildcard};
}

static const char *folder_of(const group *g)
{
    return *g->files.items[0]->root ? g->files.items[0]->root : ".";
}

/* Before it is indexed, a file counts as a shard if it is named as one. */
static bool is_likely_shard(const emlio_shard_file *file)
{
    const char *name = emlio_text_basename(file->name);
    const emlio_container *chosen = file->hints.container;
    if (chosen && !chosen->is_bare)
        return false;
    return !emlio_filename_is_metadata(name) &&
           (chosen ? emlio_filename_is_tokens(name) : emlio_filename_is_shard(name));
}

static void check_splits(const group *g, emlio_findings *findings)
{
    EMLIO_VEC(const char *) names = {0};
    for (size_t i = 0; i < g->files.count; i++) {
        const emlio_shard_file *file = g->files.items[i];
        if (!file->named && !(emlio_is_shard(file) && emlio_shard_is_folder(file)) &&
            (g->taken ? g->taken[i] : is_likely_shard(file)))
            EMLIO_VEC_PUSH(&names, file->name);
    }
    findings->failed |= names.failed;
    emlio_splits_check(EMLIO_NAMES(names), true, folder_of(g), g->options, findings);
    free(names.items);
}

void emlio_candidates_check_splits(const emlio_shard_files *files, const emlio_pattern *patterns,
                                   emlio_findings *findings)
{
    for (size_t first = 0; first < files->count;) {
        group g = group_at(files, first, patterns);
        check_splits(&g, findings);
        first += g.files.count;
    }
}

/* In a container whose files are never metadata. */
static bool is_certain_shard(const emlio_shard_file *file)
{
    return emlio_is_shard(file) && !file->index.container->as_metadata;
}

static bool is_text(const emlio_container *container)
{
    return container && container->is_text;
}

bool emlio_candidates_widen(emlio_shard_files *files)
{
    bool any_shards = false, widened = false;
    for (size_t i = 0; i < files->count; i++)
        any_shards |= is_certain_shard(files->items[i]);
    for (size_t first = 0, end = 0; first < files->count; first = end) {
        bool own_shards = false;
        for (; end < files->count && files->items[end]->source == files->items[first]->source;
             end++)
            own_shards |= is_certain_shard(files->items[end]);
        for (size_t i = first; i < end; i++) {
            emlio_shard_file *file = files->items[i];
            if (file->skipped && !file->any_format && !(file->named ? any_shards : own_shards))
                widened = file->any_format = true;
        }
    }
    return widened;
}

/* Whether a shard nearby has a name that is like this file's in that way. */
static bool has_shard_like(const emlio_shard_files *files, size_t number,
                           bool (*alike)(const char *, const char *))
{
    for (size_t i = number - EMLIO_MIN(number, NEAR); i < EMLIO_MIN(files->count, number + NEAR);
         i++)
        if (i != number && emlio_is_shard(files->items[i]) &&
            alike(files->items[i]->name, files->items[number]->name))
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
static bool is_document(const emlio_shard_files *files, size_t number, bool array, uint64_t longest)
{
    const emlio_shard_file *file = files->items[number];
    bool as_lines = is_text(file->hints.container);
    if (emlio_filename_is_jsonl(file->name) && (!array || longest > 1))
        return false;
    return !(file->named && as_lines) &&
           !((longest > 1 || as_lines) &&
             has_shard_like(files, number, emlio_filename_same_series));
}

/* Whether a file is one line of JSON that has no keys, as a whole array of samples would be. */
static bool is_one_array(const emlio_index *index)
{
    return index->count == 1 && index->fields.count == 0 && index->warnings.malformed == 0 &&
           index->bytes > strlen("{}");
}

static void drop_documents(emlio_shard_files *files)
{
    static const emlio_content document = {
        EMLIO_CONTENT_DOCUMENT,
        "one JSON document, not JSON Lines; a COCO file goes after its folder and #annotations="};
    uint64_t longest = 0, longest_of_arrays = 0;
    for (size_t i = 0; i < files->count; i++) {
        const emlio_index *index = &files->items[i]->index;
        if (is_text(index->container))
            longest = EMLIO_MAX(longest, index->count);
        if (is_text(index->container) && index->fields.count == 0)
            longest_of_arrays = EMLIO_MAX(longest_of_arrays, index->count);
    }
    for (size_t i = 0; i < files->count; i++) {
        emlio_shard_file *file = files->items[i];
        bool array = is_one_array(&file->index);
        if (!is_text(file->index.container) || file->index.count > 1 ||
            atomic_load(&file->references) > 1 ||
            !is_document(files, i, array, array ? longest_of_arrays : longest))
            continue;
        emlio_index_free(&file->index);
        file->what = array ? emlio_content_json_array : document;
    }
}

/* Whether its name says that a file which is no shard was meant as one. */
static bool should_be_shard(const emlio_shard_files *all, size_t number)
{
    const emlio_shard_file *file = all->items[number];
    const char *name = emlio_text_basename(file->name);
    bool is_pointer = emlio_content_is_lfs_pointer(file->what);
    if (!emlio_filename_is_sidecar(name) &&
        (file->named || emlio_filename_is_shard(name) || is_pointer))
        return true;
    return (file->named && all->count == 1) ||
           has_shard_like(all, number, emlio_filename_same_series);
}

/* Whether a JSON Lines shard has the same extension. */
static bool is_named_like_lines(const emlio_shard_files *files, const char *name)
{
    for (size_t i = 0; i < files->count; i++) {
        const emlio_shard_file *file = files->items[i];
        if (is_text(file->index.container) && strcmp(file->name + emlio_filename_stem(file->name),
                                                     name + emlio_filename_stem(name)) == 0)
            return true;
    }
    return false;
}

/* Of a type that is used for metadata as well as for data. */
static bool may_be_metadata(const char *name)
{
    return emlio_filename_is_sidecar(name) || emlio_filename_is_annotation(name) ||
           emlio_filename_is_jsonl(name) ||
           emlio_filename_is_compressed(name, ".csv .tsv .txt .json");
}

/* Whether it is some of the data, in a format that is not read or not with the others. */
static bool may_hold_samples(const group *g, size_t number)
{
    const emlio_shard_file *file = g->files.items[number];
    const char *name = emlio_text_basename(file->name);
    if (emlio_filename_is_metadata(name) || g->options->skip_others)
        return false;
    const emlio_container *chosen = file->hints.container;
    if (chosen)
        return chosen->is_text ? emlio_filename_is_jsonl(name)
                               : chosen->is_bare && file->what.kind == EMLIO_CONTENT_COMPRESSED;
    if (!may_be_metadata(name))
        return true;
    if (g->beside.binary && has_shard_like(&g->files, number, have_one_key))
        return false;
    if (has_shard_like(&g->files, number, keys_differ_in_digits) || (file->named && file->skipped))
        return true;
    if (g->beside.binary)
        return emlio_filename_has_extension(name, ".parquet .arrow") ||
               (emlio_filename_is_jsonl(name) && file->stat.size > g->beside.bytes);
    return emlio_content_holds_samples(file->what) || emlio_filename_is_jsonl(name) ||
           emlio_content_is_lfs_pointer(file->what) || is_named_like_lines(&g->files, name);
}

enum {
    /* An archive of several splits is the only shard, or one of a few. */
    SHARDS_SEARCHED = 8,
    KEYS_SAMPLED = 512,
    TAR_BLOCK = 512,
    END_MARKER = 2 * TAR_BLOCK,
    MAX_ODD_RECORD = 65536
};

/* tar pads an archive to a multiple of its record size, and a large one is a power of two. */
static bool is_padding(uint64_t zeros, uint64_t size)
{
    for (uint64_t record = TAR_BLOCK; zeros > 0 && record <= MAX_ODD_RECORD; record += TAR_BLOCK)
        if (size % record == 0 && zeros <= record + END_MARKER)
            return true;
    return zeros <= (size & -size) + END_MARKER;
}

/* EMLIO_EDATA if it ends as a file does that was not written to its end. */
static emlio_status check_end(const emlio_shard_file *file, emlio_error *err)
{
    const emlio_index *index = &file->index;
    if (!is_padding(index->warnings.zeros, emlio_shard_data_size(file)))
        return emlio_fail(err, EMLIO_EDATA,
                          "%s ends in %" PRIu64
                          " zero bytes, more than tar pads with: it is unfinished",
                          file->path, index->warnings.zeros);
    if (emlio_counts_may_cover(file) && index->warnings.malformed == 1 &&
        index->warnings.first_malformed >= index->count)
        return emlio_fail(err, EMLIO_EDATA, "%s is cut short: line %" PRIu64 " is not JSON",
                          file->path, index->warnings.first_malformed);
    return EMLIO_OK;
}

/* A key ends at the first dot, so cat.0.jpg to cat.999.jpg would be one sample. Views or frames are
 * numbered so too, but then there are many samples with the same few fields. */
static void check_dotted_names(const emlio_shard_file *file, const emlio_source_options *options,
                               emlio_findings *findings)
{
    const emlio_strvec *fields = &file->index.fields;
    uint64_t samples = file->index.count, numbered = 0, plain = 0;
    const char *example = NULL;
    for (size_t i = 0; i < fields->count; i++) {
        const char *dot = strrchr(fields->items[i], '.'),
                   *digit = strpbrk(fields->items[i], "0123456789");
        plain += !dot;
        if (dot && digit && digit < dot && numbered++ == 0)
            example = fields->items[i];
    }
    if (numbered < 2 || numbered < samples ||
        (plain > 0 && numbered <= EMLIO_MAX(8 * plain, 2 * samples)))
        return;
    emlio_refuse_guess(
        findings,
        "%s has members with several dots in their names. A key ends at the first, so they would "
        "make only %" PRIu64 " samples, with fields such as %s: unpack it and name the folder, or "
        "if that is meant add %s",
        file->path, samples, example, emlio_with_option(options, "format", "tar"));
}

static void check_splits_within(const emlio_shard_file *file, const emlio_source_options *options,
                                emlio_findings *findings)
{
    emlio_strvec folders = {0};
    for (uint64_t i = 0, count = file->index.count; i < count; i += count / KEYS_SAMPLED + 1) {
        emlio_span key = emlio_shard_members(file, i).key;
        const uint8_t *slash = memrchr(key.data, '/', key.size);
        key.size = slash ? (size_t)(slash - key.data) : 0;
        findings->failed |= slash && !emlio_strvec_take(&folders, emlio_span_to_text(key));
    }
    emlio_split_pair pair = emlio_splits_find(emlio_strvec_view(&folders), false, findings);
    if (pair.first.size > 0)
        emlio_refuse_guess(findings,
                           "%s holds different splits, such as %.*s and %.*s: unpack it and "
                           "choose one, or take them all with %s",
                           file->path, EMLIO_SPAN_TEXT(pair.first), EMLIO_SPAN_TEXT(pair.second),
                           emlio_with_option(options, "split", EMLIO_ALL_SPLITS));
    emlio_strvec_free(&folders);
}

static void examine_tar(const emlio_shard_file *file, size_t place,
                        const emlio_source_options *options, emlio_findings *findings)
{
    const emlio_index *index = &file->index;
    if (!options->hints.container)
        check_dotted_names(file, options, findings);
    if (place < SHARDS_SEARCHED && (!options->split || emlio_source_one_split(options)))
        check_splits_within(file, options, findings);
    if (index->ignored == 0)
        return;
    if (index->warnings.links > 0 && !options->partial)
        emlio_refuse_data(
            findings,
            "%s: %" PRIu64
            " members are links or devices, whose samples would be lost: pack it with "
            "--dereference --hard-dereference, or take the other members with %s",
            file->path, index->warnings.links, emlio_with_option(options, "partial", "true"));
    char reason[128];
    snprintf(reason, sizeof reason,
             "%" PRIu64 " of its members: hidden, links, or not named KEY.FIELD", index->ignored);
    emlio_findings_ignore(findings, file->name, reason);
    findings->ignored += index->ignored - 1;
}

/* Signs that a shard holds other samples than were meant. `place` counts its source's files. */
static void report_warnings(const emlio_shard_file *file, size_t place,
                            const emlio_source_options *options, emlio_manifest *manifest)
{
    const emlio_index *index = &file->index;
    if (index->warnings.malformed > 0)
        emlio_manifest_warn(manifest,
                            "%s: %" PRIu64 " lines are not JSON; the first is line %" PRIu64,
                            file->name, index->warnings.malformed, index->warnings.first_malformed);
    if (!index->container->is_archive)
        return;
    examine_tar(file, place, options, &manifest->findings);
    if (index->warnings.zeros > 0)
        emlio_manifest_warn(manifest,
                            "%s ends in %" PRIu64
                            " zero bytes, as if it had been written with a large blocking factor",
                            file->name, index->warnings.zeros);
    if (index->ignored > 0 && index->count == 0)
        emlio_manifest_warn(manifest, "%s holds no samples: none of its members is named KEY.FIELD",
                            file->name);
}

typedef struct selection_state {
    const emlio_shard_files *all;
    shard_summary all_shards;
    bool salvage;
    const emlio_watch *watch;
    emlio_manifest *manifest;
    emlio_findings *findings; /* the manifest's */
    emlio_strvec unread;      /* of the present group: the files that may hold samples */
    const emlio_shard_file *first_unread;
} selection_state;

static void note_damage(selection_state *s, const group *g, const emlio_shard_file *file,
                        const char *damage)
{
    if (s->salvage)
        s->findings->failed |= !emlio_strvec_add(&s->manifest->broken, damage);
    else if (!emlio_counts_may_cover(file))
        emlio_refuse_data(s->findings, "%s", damage);
    else if (!g->options->partial)
        emlio_refuse_data(s->findings, "%s. Fetch it again, or take the other shards with %s",
                          damage, emlio_with_option(g->options, "partial", "true"));
    emlio_findings_ignore(s->findings, file->name, file->fault ? "damaged" : file->what.text);
}

static emlio_status explain_non_shard(selection_state *s, const group *g, size_t number,
                                      emlio_error *err)
{
    const emlio_shard_file *file = g->files.items[number];
    if (file->fault) {
        note_damage(s, g, file, file->fault);
        return EMLIO_OK;
    }
    /* TensorFlow's writers leave empty files for shards that got no records. */
    if (file->unwanted || (file->empty && !emlio_filename_has_extension(file->name, ".tar"))) {
        emlio_findings_ignore(s->findings, file->name,
                              file->unwanted ? "of another format" : "empty");
        if (!file->unwanted && !emlio_filename_is_sidecar(emlio_text_basename(file->name)))
            emlio_manifest_warn(s->manifest, "%s is ignored: it is empty", file->name);
        return EMLIO_OK;
    }
    if (should_be_shard(s->all, (size_t)(g->files.items - s->all->items) + number)) {
        emlio_error damage;
        emlio_error_set(&damage, EMLIO_EDATA,
                        "%s is not a TFRecord or tar shard, JSON Lines or tokens: it is %s",
                        file->path, file->what.text);
        note_damage(s, g, file, damage.message);
        return EMLIO_OK;
    }
    bool unread = may_hold_samples(g, number), is_note = false;
    emlio_status rc = unread && !has_shard_like(&g->files, number, keys_differ_in_digits)
                          ? emlio_ignored_file_is_note(file->store, "", file->path, &file->stat,
                                                       s->watch, &is_note, err)
                          : EMLIO_OK;
    unread &= !is_note;
    if (unread && s->unread.count == 0)
        s->first_unread = file;
    s->findings->failed |= unread && !emlio_strvec_add(&s->unread, file->name);
    bool chosen = (file->hints.container || g->options->skip_others) &&
                  !emlio_filename_is_metadata(emlio_text_basename(file->name));
    emlio_findings_ignore(s->findings, file->name,
                          unread || chosen ? file->what.text : EMLIO_IGNORED_METADATA);
    return rc;
}

static void refuse_unread(selection_state *s, const group *g, const char *format)
{
    char names[400];
    emlio_names_summary(emlio_strvec_view(&s->unread), names, sizeof names);
    bool can_choose = !g->options->hints.container && !s->first_unread->named;
    emlio_refuse_data(
        s->findings,
        "%s has files that may hold samples, and would not be read with its %s shards: %s (%s is "
        "%s). Convert them, or leave them out with %s%sa pattern that names only the shards",
        folder_of(g), format, names, s->first_unread->name, s->first_unread->what.text,
        can_choose ? emlio_with_option(g->options, "format", format) : "",
        can_choose ? " or " : "");
}

/* In a list, such a folder may be a disk that is not mounted. */
static void refuse_empty(selection_state *s, const group *g)
{
    const emlio_shard_file *file = s->first_unread ? s->first_unread : g->files.items[0];
    bool may_be_sample = file->what.kind == EMLIO_CONTENT_UNKNOWN && !g->wildcard &&
                         !emlio_filename_is_tokens(file->name);
    emlio_findings_refuse(
        s->findings, EMLIO_ESOURCE, "%s: no samples were found: %s is %s%s", folder_of(g),
        file->name, file->unwanted ? "of another format" : file->what.text,
        may_be_sample ? "; #format=files takes each file of any kind as a sample" : "");
}

/* A file that reads as a shard, but is named as what describes the others is. */
static bool describes_others(const group *g, const emlio_shard_file *file)
{
    static const char *const keys[] = {"metadata", "manifest", "tokenizer", "vocab", NULL};
    const char *name = emlio_text_basename(file->name);
    return !file->named && file->stat.size < g->beside.bytes &&
           file->index.container->as_metadata &&
           emlio_word_is_any((emlio_span){(const uint8_t *)name, strcspn(name, ".")}, keys);
}

static shard_summary summarise(const emlio_shard_files *files)
{
    shard_summary summary = {0};
    for (size_t i = 0; i < files->count; i++) {
        const emlio_shard_file *file = files->items[i];
        if (!emlio_is_shard(file))
            continue;
        const emlio_container *own = file->index.container;
        if (!summary.container ||
            emlio_container_number(own) < emlio_container_number(summary.container))
            summary.container = own;
        summary.binary |= !own->is_text;
        summary.bytes += file->stat.size;
    }
    return summary;
}

static emlio_status choose_in_group(selection_state *s, group *g, emlio_error *err)
{
    g->beside = summarise(&g->files);
    if (g->files.items[0]->named || (!g->beside.container && g->wildcard))
        g->beside = s->all_shards;
    const emlio_container *container = g->beside.container;
    size_t complaints = s->findings->refusals.count + s->manifest->broken.count;
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < g->files.count && rc == EMLIO_OK; i++) {
        const emlio_shard_file *file = g->files.items[i];
        emlio_error damage;
        if (!emlio_is_shard(file))
            rc = explain_non_shard(s, g, i, err);
        else if (check_end(file, &damage) != EMLIO_OK)
            note_damage(s, g, file, damage.message);
        else if (describes_others(g, file))
            emlio_findings_ignore(s->findings, file->name, EMLIO_IGNORED_METADATA);
        else
            g->taken[i] = true;
        if (g->taken[i])
            report_warnings(file, i, g->options, s->manifest);
    }
    bool explained = complaints < s->findings->refusals.count + s->manifest->broken.count;
    if (container && s->first_unread)
        refuse_unread(s, g, container->name);
    else if (!container && !explained && (s->unread.count > 0 || !g->wildcard))
        refuse_empty(s, g);
    emlio_strvec_free(&s->unread);
    s->first_unread = NULL;
    emlio_duplicates_leave_out(&g->files, g->taken, s->findings);
    check_splits(g, s->findings);
    return rc == EMLIO_OK ? emlio_counts_collect(&g->files, g->taken, g->options->partial, s->watch,
                                                 s->findings, err)
                          : rc;
}

emlio_status emlio_candidates_choose(emlio_shard_files *files, const emlio_pattern *patterns,
                                     bool salvage, const emlio_watch *watch,
                                     emlio_manifest *manifest, emlio_error *err)
{
    bool *taken = calloc(files->count + 1, sizeof *taken);
    if (!taken)
        return emlio_fail_memory(err);
    drop_documents(files);
    selection_state s = {files, summarise(files), salvage, watch, .manifest = manifest};
    s.findings = &manifest->findings;
    emlio_status rc = EMLIO_OK;
    for (size_t first = 0; first < files->count && rc == EMLIO_OK;) {
        group g = group_at(files, first, patterns);
        g.taken = taken + first;
        rc = choose_in_group(&s, &g, err);
        first += g.files.count;
    }
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++) {
        if (taken[i])
            files->items[kept++] = files->items[i];
        else
            emlio_shard_file_release(files->items[i]);
    }
    files->count = kept;
    free(taken);
    return rc;
}
