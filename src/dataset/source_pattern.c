#include "dataset/source_pattern.h"

#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/home.h"
#include "base/text.h"
#include "dataset/folder_tree.h"
#include "format/filename.h"

enum {
    MOST_PATHS = 1000000,
    DEEPEST = 32
};

static bool exists(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0;
}

/* The length of the leading folders that exist as typed. Nothing in their names is special, or a
 * pattern under "set[1]/" would read "set1/". */
static size_t literal_length(const char *pattern)
{
    size_t length = 0;
    for (const char *slash = pattern; (slash = strchr(slash, '/')); slash++) {
        char folder[PATH_MAX];
        int size = (int)(slash + 1 - pattern);
        if (snprintf(folder, sizeof folder, "%.*s", size, pattern) >= PATH_MAX || !exists(folder))
            break;
        length = (size_t)size;
    }
    return length;
}

/* Stops glob(), which would pass over a folder that it cannot list, and over the shards in it. */
static int stop_unless_harmless(const char *folder, int errnum)
{
    return errnum != ENOENT && errnum != ENOTDIR &&
           !emlio_filename_is_junk(emlio_text_basename(folder));
}

static int find_matches(const char *pattern, size_t literal, glob_t *found)
{
    emlio_bytes escaped = {0};
    emlio_text_add_glob_literal(&escaped, pattern, literal);
    emlio_bytes_add(&escaped, pattern + literal, strlen(pattern + literal) + 1);
    int result = escaped.failed
                     ? GLOB_NOSPACE
                     : glob((const char *)escaped.data, GLOB_NOSORT, stop_unless_harmless, found);
    emlio_bytes_free(&escaped);
    return result;
}

/* Adds what lies in a far folder and matches `rest`, which has one name or more. */
static emlio_status match_far(const char *folder, const char *rest, const emlio_watch *watch,
                              emlio_pattern *location, emlio_error *err)
{
    char *wanted = strndup(rest, strcspn(rest, "/"));
    if (!wanted)
        return emlio_fail_memory(err);
    rest += strlen(wanted);
    bool deeper = *rest == '/';
    rest += strspn(rest, "/");
    emlio_tree tree = {.store = location->store, .root = folder};
    emlio_status rc = emlio_tree_list(&tree, watch, err);
    for (size_t i = 0; i < emlio_tree_count(&tree) && rc == EMLIO_OK; i++) {
        const emlio_tree_entry *entry = &emlio_tree_entries(&tree)[i];
        if ((deeper && entry->stat.kind != EMLIO_ENTRY_FOLDER) ||
            (strcmp(wanted, entry->path) != 0 && fnmatch(wanted, entry->path, 0) != 0))
            continue;
        char *path = emlio_text_join_path(folder, entry->path);
        if (path && *rest)
            rc = match_far(path, rest, watch, location, err);
        else if (!path || !emlio_strvec_add(&location->paths, path))
            rc = emlio_fail_memory(err);
        free(path);
    }
    emlio_tree_free(&tree);
    free(wanted);
    return rc;
}

/* In a URL, %3F may be a part of a name, though it is also the only way to write that wildcard. */
static bool is_escaped_name(const char *path, const emlio_watch *watch,
                            const emlio_pattern *location)
{
    const emlio_store *store = location->store;
    return (strcasestr(location->text, "%3F") || strcasestr(location->text, "%2A")) &&
           emlio_store_stat(store, path, watch, &(emlio_stat){0}, NULL) == EMLIO_OK;
}

/* Only a star or a question mark makes a far path a pattern, since a listing may be forbidden. */
static emlio_status add_far_matches(const char *pattern, const emlio_watch *watch,
                                    emlio_pattern *location, emlio_error *err)
{
    const char *names = strchrnul(strstr(pattern, "://") + strlen("://"), '/');
    if (!strpbrk(names, "*?") || is_escaped_name(pattern, watch, location))
        return emlio_strvec_add(&location->paths, pattern) ? EMLIO_OK : emlio_fail_memory(err);
    const char *slash = memrchr(names, '/', strcspn(names, "*?["));
    char *folder = strndup(pattern, (size_t)(slash - pattern));
    size_t before = location->paths.count;
    emlio_status rc =
        folder ? match_far(folder, slash + 1, watch, location, err) : emlio_fail_memory(err);
    free(folder);
    location->wildcard = true;
    if (rc == EMLIO_OK && location->paths.count == before)
        return emlio_fail(err, EMLIO_ESOURCE, "%s: nothing matches this pattern", pattern);
    return rc;
}

/* Wildcards apply last, and not to a path that exists as it stands. */
static emlio_status add_matches(const char *pattern, const emlio_watch *watch,
                                emlio_pattern *location, emlio_error *err)
{
    if (location->paths.count >= MOST_PATHS)
        return emlio_fail(err, EMLIO_EINVAL, "the pattern gives more than %d paths", MOST_PATHS);
    if (!location->store->caps.local_paths)
        return add_far_matches(pattern, watch, location, err);
    size_t literal = strpbrk(pattern, "*?[") ? literal_length(pattern) : 0;
    if (!strpbrk(pattern + literal, "*?[") || exists(pattern))
        return emlio_strvec_add(&location->paths, pattern) ? EMLIO_OK : emlio_fail_memory(err);
    location->wildcard = true;
    glob_t found = {0};
    emlio_status rc = EMLIO_OK;
    int result = find_matches(pattern, literal, &found);
    if (result == GLOB_NOMATCH)
        rc = emlio_fail(err, EMLIO_ESOURCE, "%s: nothing matches this pattern", pattern);
    else if (result == GLOB_ABORTED)
        rc = emlio_fail(err, EMLIO_ESOURCE,
                        "%s: a folder that this pattern covers cannot be listed", pattern);
    else if (result != 0 ||
             !emlio_strvec_add_all(&location->paths,
                                   (emlio_names){found.gl_pathc, (void *)found.gl_pathv}))
        rc = emlio_fail_memory(err);
    globfree(&found);
    return rc;
}

typedef struct series {
    long first, last, step;
    int width;
} series;

static bool take_number(const char **text, long *number, int *width, bool *padded)
{
    size_t digits = strspn(*text, "0123456789");
    *number = strtol(*text, NULL, 10);
    *padded |= digits > 1 && **text == '0';
    *width = EMLIO_MAX(*width, (int)digits);
    *text += digits;
    return digits > 0 && digits < 10;
}

/* "000..127}" or "0..8..2}". A leading zero pads to the wider end. */
static bool read_series(const char *text, series *out)
{
    bool padded = false, unused = false;
    int step_width = 0;
    *out = (series){.step = 1};
    if (!take_number(&text, &out->first, &out->width, &padded) || !emlio_text_starts(text, ".."))
        return false;
    text += 2;
    if (!take_number(&text, &out->last, &out->width, &padded))
        return false;
    if (emlio_text_starts(text, "..")) {
        text += 2;
        if (!take_number(&text, &out->step, &step_width, &unused) || out->step == 0)
            return false;
    }
    out->width = padded ? out->width : 0;
    return *text == '}';
}

/* The first of `stops` that is outside any inner braces, or the string's end. */
static const char *outside_braces(const char *text, const char *stops)
{
    for (int depth = 0; *text && (depth > 0 || !strchr(stops, *text)); text++)
        depth += (*text == '{') - (*text == '}');
    return text;
}

/* Takes `pattern`, which is NULL if memory ran out. */
static emlio_status expand(char *pattern, int depth, const emlio_watch *watch,
                           emlio_pattern *location, emlio_error *err)
{
    if (!pattern)
        return emlio_fail_memory(err);
    const char *open = pattern + (strchr(pattern, '{') ? literal_length(pattern) : 0), *close = "";
    series range;
    bool numbers = false;
    for (; depth < DEEPEST && (open = strchr(open, '{')); open++) {
        close = outside_braces(open + 1, "}");
        numbers = read_series(open + 1, &range);
        if (*close && (numbers || *outside_braces(open + 1, ",}") == ','))
            break;
    }
    emlio_status rc = EMLIO_OK;
    if (!open || !*close) {
        rc = add_matches(pattern, watch, location, err);
    } else if (numbers) {
        long step = range.first <= range.last ? range.step : -range.step;
        for (long i = 0; i <= (range.last - range.first) / step && rc == EMLIO_OK; i++)
            rc = expand(emlio_text_format("%.*s%0*ld%s", (int)(open - pattern), pattern,
                                          range.width, range.first + i * step, close + 1),
                        depth + 1, watch, location, err);
    } else {
        for (const char *item = open + 1, *end; item <= close && rc == EMLIO_OK; item = end + 1) {
            end = outside_braces(item, ",}");
            rc = expand(emlio_text_format("%.*s%.*s%s", (int)(open - pattern), pattern,
                                          (int)(end - item), item, close + 1),
                        depth + 1, watch, location, err);
        }
    }
    free(pattern);
    return rc;
}

/* The length of the folder that all the paths share. */
static size_t shared_folder(const emlio_strvec *sorted)
{
    const char *first = sorted->items[0], *last = sorted->items[sorted->count - 1];
    size_t length = 0;
    for (size_t i = 0; first[i] && first[i] == last[i]; i++)
        if (first[i] == '/')
            length = i + 1;
    return length;
}

emlio_status emlio_pattern_expand(const char *source, const emlio_store_registry *front,
                                  int64_t timeout, const emlio_watch *watch,
                                  emlio_pattern *location, emlio_error *err)
{
    *location =
        (emlio_pattern){.settings.hints = EMLIO_NO_HINTS,
                        .text = exists(source) ? strdup(source) : emlio_expand_home(source)};
    if (!location->text)
        return emlio_fail_memory(err);
    if (!*source)
        return emlio_fail(err, EMLIO_EINVAL, "the source is an empty string");
    char *text = location->text, *path = NULL;
    char *settings = exists(text) ? NULL : emlio_source_options_cut(text + literal_length(text));
    emlio_status rc = emlio_store_open(front, text, timeout, &location->store, &path, err);
    if (rc == EMLIO_OK &&
        (rc = emlio_source_options_parse(settings, &location->settings, err)) != EMLIO_OK)
        emlio_error_prefix(err, "%s", path);
    if (rc == EMLIO_OK)
        rc = expand(path, exists(text) ? DEEPEST : 0, watch, location, err);
    else
        free(path);
    if (rc != EMLIO_OK)
        return rc;
    emlio_strvec_sort_unique(&location->paths);
    location->root_length = shared_folder(&location->paths);
    return EMLIO_OK;
}

/* Megatron names a corpus by the prefix that its .bin and .idx files share. */
static bool find_corpus(const emlio_store *store, char **path, emlio_stat *stat)
{
    char *index = emlio_text_format("%s.idx", *path), *data = emlio_text_format("%s.bin", *path);
    bool found = index && data && emlio_store_stat(store, index, NULL, stat, NULL) == EMLIO_OK &&
                 emlio_store_stat(store, data, NULL, stat, NULL) == EMLIO_OK;
    free(index);
    free(found ? *path : data);
    if (found)
        *path = data;
    return found;
}

emlio_status emlio_pattern_stat_path(const emlio_store *store, char **path,
                                     const emlio_watch *watch, emlio_stat *stat, emlio_error *err)
{
    emlio_status rc = emlio_store_stat(store, *path, watch, stat, err);
    /* A far store's failure may have taken the whole timeout. */
    return rc == EMLIO_ESOURCE && !store->caps.high_latency && find_corpus(store, path, stat)
               ? EMLIO_OK
               : rc;
}

void emlio_pattern_free(emlio_pattern *location)
{
    emlio_store_release(location->store);
    emlio_strvec_free(&location->paths);
    free(location->text);
}
