#include "dataset/splits.h"

#include <stdio.h>
#include <strings.h>

#include "base/hash.h"
#include "base/text.h"
#include "format/filename.h"
#include "format/name_words.h"

enum {
    HELD_OUT_COMPARED = 8
};

typedef enum split_kind {
    NO_SPLIT,
    TRAIN,
    TRAINVAL,
    VALIDATION,
    DEV,
    EVAL,
    TEST,
    SPLIT_KINDS
} split_kind;

/* The first of each is what a message suggests. */
static const char *const *const split_words[SPLIT_KINDS] = {
    [TRAIN] = (const char *const[]){"train", "training", "trn", NULL},
    [TRAINVAL] = (const char *const[]){"trainval", NULL},
    [VALIDATION] = (const char *const[]){"val", "valid", "validation", "validate", NULL},
    [DEV] = (const char *const[]){"dev", "devel", NULL},
    [EVAL] = (const char *const[]){"eval", "evaluation", NULL},
    [TEST] = (const char *const[]){"test", "testing", "holdout", "heldout", "tst", NULL},
};

/* Words that may stand in the name of one split and not in that of the other. */
static const char *const fillers[] = {"set",    "sets",    "data", "dataset", "split",  "images",
                                      "image",  "imgs",    "img",  "files",   "public", "private",
                                      "part",   "of",      "v",    "a",       "b",      "new",
                                      "shards", "samples", NULL};

/* A word may run on into a filler, as in "trainset". */
static split_kind kind_of_word(emlio_span word)
{
    for (split_kind kind = TRAIN; kind < SPLIT_KINDS; kind++) {
        for (const char *const *known = split_words[kind]; *known; known++) {
            size_t length = strlen(*known);
            if (word.size < length || (word.data[0] | 0x20) != **known ||
                strncasecmp(*known, (const char *)word.data, length) != 0)
                continue;
            emlio_span rest = {word.data + length, word.size - length};
            if (rest.size == 0 || (rest.size > 2 && emlio_word_is_any(rest, fillers)))
                return kind;
        }
    }
    return NO_SPLIT;
}

/* `*others`, unless NULL, takes in the name's other words. A name of two splits, such as
 * train_test_split, is of neither, but train_val is a split of its own. */
static split_kind kind_of_name(emlio_span name, uint64_t *others)
{
    unsigned kinds = 0;
    for (emlio_span word; emlio_words_next(&name, &word);) {
        split_kind kind = kind_of_word(word);
        if (kind != NO_SPLIT)
            kinds |= 1U << kind;
        else if (others && !emlio_word_is_any(word, fillers))
            for (size_t i = 0; i < word.size; i++)
                *others = *others * 31 + (word.data[i] | 0x20U);
    }
    if (kinds == (1U << TRAIN | 1U << VALIDATION))
        return TRAINVAL;
    return __builtin_popcount(kinds) == 1 ? (split_kind)__builtin_ctz(kinds) : NO_SPLIT;
}

/* A name within a path that says its split. */
typedef struct split_mention {
    uint64_t group; /* equal for names in one folder that are otherwise alike */
    split_kind kind;
    emlio_span path; /* up to the end of the name */
    size_t parent;
} split_mention;

typedef EMLIO_VEC(split_mention) mention_list;

static int by_group(const void *left, const void *right)
{
    const split_mention *a = left, *b = right;
    if (a->group != b->group)
        return EMLIO_COMPARE(a->group, b->group);
    if (a->kind != b->kind)
        return EMLIO_COMPARE(a->kind, b->kind);
    return strcmp((const char *)a->path.data, (const char *)b->path.data);
}

/* Gives the path's first mention, whose kind is NO_SPLIT if it has none. */
static split_mention add_mentions(const char *path, mention_list *mentions)
{
    split_mention first = {0};
    emlio_span rest = emlio_span_of(path), name;
    while (emlio_path_next(&rest, &name)) {
        size_t parent = (size_t)((const char *)name.data - path);
        if (kind_of_name(name, NULL) == NO_SPLIT)
            continue;
        split_mention m = {.group = emlio_hash_bytes(0, path, parent),
                           .path = {(const uint8_t *)path, parent + name.size},
                           .parent = parent};
        m.kind = kind_of_name(name, &m.group);
        EMLIO_VEC_PUSH(mentions, m);
        first = first.kind == NO_SPLIT ? m : first;
    }
    return first;
}

/* Of several pairs, the one nearest the root. */
static emlio_split_pair find_alike(split_mention *mentions, size_t count)
{
    emlio_split_pair pair = {0};
    emlio_sort(mentions, count, sizeof *mentions, by_group);
    for (size_t i = 1, first = 0; i < count; i++) {
        if (mentions[i].group != mentions[first].group)
            first = i;
        else if (mentions[i].kind != mentions[first].kind &&
                 (pair.first.size == 0 || mentions[first].parent < pair.parent))
            pair =
                (emlio_split_pair){mentions[first].path, mentions[i].path, mentions[first].parent};
    }
    return pair;
}

emlio_split_pair emlio_splits_find(emlio_names paths, bool no_classes, emlio_findings *findings)
{
    mention_list mentions = {0};
    split_mention firsts[SPLIT_KINDS] = {0};
    bool all_named = no_classes;
    for (size_t i = paths.count; i-- > 0;) {
        split_mention first = add_mentions(paths.items[i], &mentions);
        firsts[first.kind] = first;
        all_named &= first.kind != NO_SPLIT;
    }
    findings->failed |= mentions.failed;
    emlio_split_pair pair = find_alike(mentions.items, mentions.count);
    free(mentions.items);
    const split_mention *earlier = NULL;
    for (split_kind kind = TRAIN; all_named && pair.first.size == 0 && kind < SPLIT_KINDS; kind++) {
        if (firsts[kind].kind == NO_SPLIT)
            continue;
        if (earlier)
            pair = (emlio_split_pair){earlier->path, firsts[kind].path, earlier->parent};
        earlier = &firsts[kind];
    }
    return pair;
}

bool emlio_split_is_all_of(emlio_span name)
{
    const uint8_t *dot = memchr(name.data, '.', name.size);
    uint64_t others = 0;
    name.size = dot ? (size_t)(dot - name.data) : name.size;
    return kind_of_name(name, &others) != NO_SPLIT && others == 0;
}

/* The first name in the path that has a split, if that is held out. Otherwise an empty span. */
static emlio_span find_held_out(const char *path)
{
    emlio_span rest = emlio_span_of(path), name;
    while (emlio_path_next(&rest, &name)) {
        split_kind kind = kind_of_name(name, NULL);
        if (kind != NO_SPLIT)
            return kind > TRAINVAL ? name : (emlio_span){0};
    }
    return (emlio_span){0};
}

/* Whether `path` is what `held_out`, a name within `other`, was held out of. */
static bool is_the_rest(const char *path, const char *other, emlio_span held_out)
{
    size_t parent = (size_t)((const char *)held_out.data - other);
    if (find_held_out(path).size > 0 || strncmp(path, other, parent) != 0)
        return false;
    uint64_t ours = 0, theirs = 0;
    kind_of_name((emlio_span){(const uint8_t *)path + parent, strcspn(path + parent, "/")}, &ours);
    kind_of_name(held_out, &theirs);
    return ours == theirs || emlio_split_is_all_of(held_out);
}

/* As in data.jsonl and val.jsonl, the part that is trained on need not say so. */
static emlio_split_pair find_rest(emlio_names paths)
{
    size_t tried = 0;
    for (size_t h = 0; h < paths.count && tried < HELD_OUT_COMPARED; h++) {
        emlio_span name = find_held_out(paths.items[h]);
        tried += name.size > 0;
        for (size_t i = 0; i < paths.count && name.size > 0; i++)
            if (is_the_rest(paths.items[i], paths.items[h], name))
                return (emlio_split_pair){.first = emlio_span_of(paths.items[i]),
                                          .second = emlio_span_of(paths.items[h])};
    }
    return (emlio_split_pair){0};
}

static split_kind suggest(emlio_names paths, emlio_split_pair pair)
{
    split_kind kind = kind_of_name(
        (emlio_span){pair.first.data + pair.parent, pair.first.size - pair.parent}, NULL);
    for (size_t i = 0; i < paths.count && kind > TRAIN; i++)
        if (emlio_split_locate(paths.items[i], split_words[TRAIN][0]) > 0)
            kind = TRAIN;
    return kind == NO_SPLIT ? TRAIN : kind;
}

void emlio_splits_check(emlio_names paths, bool no_classes, const char *where,
                        const emlio_source_options *options, emlio_findings *findings)
{
    if (options->split && !emlio_source_one_split(options))
        return;
    emlio_split_pair pair = emlio_splits_find(paths, no_classes, findings);
    if (pair.first.size == 0 && no_classes && !options->split)
        pair = find_rest(paths);
    if (pair.first.size == 0)
        return;
    if (options->split) {
        emlio_refuse_guess(findings,
                           "the split %s of %s holds further splits, such as %.*s and %.*s: "
                           "name the folder that they lie in",
                           options->split, where, EMLIO_SPAN_TEXT(pair.first),
                           EMLIO_SPAN_TEXT(pair.second));
        return;
    }

    emlio_refuse_guess(findings,
                       "%s holds different splits, such as %.*s and %.*s: choose one with %s, "
                       "or take them all with %s",
                       where, EMLIO_SPAN_TEXT(pair.first), EMLIO_SPAN_TEXT(pair.second),
                       emlio_with_option(options, "split", split_words[suggest(paths, pair)][0]),
                       emlio_with_option(options, "split", EMLIO_ALL_SPLITS));
}

/* Whether `split` stands in the name with no letter or digit next to it. */
static bool has_phrase(emlio_span name, const char *split)
{
    static const char separators[] = "-_. ";
    size_t length = strlen(split);
    for (size_t at = 0; at + length <= name.size; at++)
        if (strncasecmp((const char *)name.data + at, split, length) == 0 &&
            (at == 0 || strchr(separators, name.data[at - 1])) &&
            (at + length == name.size || strchr(separators, name.data[at + length])))
            return true;
    return false;
}

size_t emlio_split_locate(const char *path, const char *split)
{
    split_kind wanted = kind_of_word(emlio_span_of(split));
    emlio_span rest = emlio_span_of(path), name;
    while (emlio_path_next(&rest, &name)) {
        split_kind kind = kind_of_name(name, NULL);
        if (wanted != NO_SPLIT ? kind == wanted : has_phrase(name, split))
            return (size_t)((const char *)name.data - path) + name.size;
        /* The class test_tube is part of the split that it lies in. */
        if (kind != NO_SPLIT)
            return 0;
    }
    return 0;
}

/* Among media, test_tube is a class. */
static bool is_held_out(const char *path)
{
    emlio_span name = find_held_out(path);
    return name.size > 0 &&
           (emlio_filename_medium(path) == EMLIO_MEDIUM_NONE || emlio_split_is_all_of(name));
}

void emlio_split_filter_see(emlio_split_filter *filter, const char *path)
{
    if (filter->named || emlio_filename_is_sidecar(emlio_text_basename(path)))
        return;
    filter->named = emlio_split_locate(path, filter->split) > 0;
    filter->held_out = filter->held_out || is_held_out(path);
}

bool emlio_split_filter_takes(const emlio_split_filter *filter, const char *path)
{
    if (emlio_split_locate(path, filter->split) > 0)
        return true;
    return !filter->named && filter->held_out && !is_held_out(path) &&
           kind_of_word(emlio_span_of(filter->split)) == TRAIN;
}

bool emlio_split_is_named(emlio_span path)
{
    for (emlio_span name; emlio_path_next(&path, &name);)
        if (kind_of_name(name, NULL) != NO_SPLIT)
            return true;
    return false;
}

void emlio_split_ignore(emlio_findings *findings, const char *file, const char *split)
{
    char reason[128];
    snprintf(reason, sizeof reason, "not in the split %s", split);
    emlio_findings_ignore(findings, file, reason);
}

emlio_status emlio_split_fail_absent(emlio_names paths, const char *where, const char *split,
                                     emlio_error *err)
{
    char seen[512];
    emlio_names_summary(paths, seen, sizeof seen);
    return emlio_fail(err, EMLIO_EINVAL, "%s has no split named %s; it holds: %s", where, split,
                      seen);
}
