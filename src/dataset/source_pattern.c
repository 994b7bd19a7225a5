#include "dataset/source_pattern.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/text.h"
#include "format/filename.h"
#include "store/walk.h"

enum {
    MAX_PATHS = 1000000,
    MAX_BRACES = 32
};

static bool exists(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0;
}

/* The length of the leading folders that exist as typed. Nothing in their names is special, or a
 * pattern under "set[1]/" would read "set1/". */
static size_t literal_length(const char *text)
{
    size_t length = 0;
    for (const char *slash = text; (slash = strchr(slash, '/')); slash++) {
        char folder[PATH_MAX];
        int size = (int)(slash + 1 - text);
        if (snprintf(folder, sizeof folder, "%.*s", size, text) >= PATH_MAX || !exists(folder))
            break;
        length = (size_t)size;
    }
    return length;
}

/* One name of a pattern, and the paths that match up to there. */
typedef struct name_search {
    const emlio_store *store;
    char *wanted;
    bool folders_only;
    emlio_strvec matches;
} name_search;

static emlio_walk_step add_match(name_search *search, const char *path, const emlio_stat *stat)
{
    bool unfit = search->folders_only && stat && stat->kind != EMLIO_ENTRY_FOLDER;
    return unfit || emlio_strvec_add(&search->matches, path) ? EMLIO_WALK_SKIP
                                                             : EMLIO_WALK_NO_MEMORY;
}

static emlio_walk_step match_entry(void *context, const emlio_walk_folder *folder, const char *path,
                                   const emlio_stat *stat)
{
    (void)folder;
    name_search *search = context;
    const char *wanted = search->wanted, *name = emlio_text_basename(path);
    bool dots = strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
    if (strcmp(wanted, name) != 0 && (dots || fnmatch(wanted, name, FNM_PERIOD) != 0))
        return EMLIO_WALK_SKIP;
    return add_match(search, path, stat);
}

/* A plain local name is looked up, since its folder may be huge, or may be entered but not listed.
 * If that fails, a listing tells whether it is absent or hidden from us. */
static emlio_status match_in(const char *folder, name_search *search, const emlio_watch *watch,
                             emlio_error *err)
{
    if (search->store->caps.local_paths && !strpbrk(search->wanted, "*?[\\")) {
        emlio_stat stat;
        char *path = emlio_text_join_path(folder, search->wanted);
        bool found = path && emlio_store_stat(search->store, path, watch, &stat, NULL) == EMLIO_OK;
        bool failed = !path || (found && add_match(search, path, &stat) == EMLIO_WALK_NO_MEMORY);
        free(path);
        if (found || failed)
            return failed ? emlio_fail_memory(err) : EMLIO_OK;
    }
    emlio_walk walk = {.visit = match_entry, .context = search, .names_only = true, .watch = watch};
    emlio_walk_folder start = {.store = search->store,
                               .path = folder,
                               .optional = emlio_filename_is_junk(emlio_text_basename(folder))};
    return emlio_walk_run(&walk, &start, 1, err);
}

/* The first `literal` bytes of the text are a folder. */
static emlio_status add_matches(const char *text, size_t literal, const emlio_watch *watch,
                                emlio_pattern *pattern, emlio_error *err)
{
    emlio_strvec found = {0};
    emlio_status rc =
        emlio_strvec_take(&found, strndup(text, literal)) ? EMLIO_OK : emlio_fail_memory(err);
    /* A slash at the end leaves an empty name. Local listings do not tell which of their entries
     * are folders, so there it is looked up too. */
    for (const char *name = text + literal; name && rc == EMLIO_OK;) {
        const char *slash = strchr(name, '/');
        name_search search = {pattern->store, strndup(name, strcspn(name, "/")),
                              .folders_only = slash || !*name};
        rc = search.wanted ? EMLIO_OK : emlio_fail_memory(err);
        for (size_t i = 0; i < found.count && rc == EMLIO_OK; i++)
            rc = match_in(found.items[i], &search, watch, err);
        free(search.wanted);
        emlio_strvec_free(&found);
        found = search.matches;
        name = slash ? slash + strspn(slash, "/") : NULL;
        if (name && !*name && !pattern->store->caps.local_paths)
            break;
    }
    size_t count = found.count;
    if (rc == EMLIO_OK && !emlio_strvec_add_all(&pattern->paths, emlio_strvec_view(&found)))
        rc = emlio_fail_memory(err);
    emlio_strvec_free(&found);
    pattern->wildcard = true;
    if (rc == EMLIO_ESOURCE)
        emlio_error_prefix(err, "%s: a folder that this pattern covers cannot be listed", text);
    if (rc == EMLIO_OK && count == 0)
        return emlio_fail(err, EMLIO_ESOURCE, "%s: nothing matches this pattern", text);
    return rc;
}

/* Only a star or a question mark makes a URL a pattern, since a listing may be forbidden. %3F may
 * be a part of a name, though it is also the only way to write that wildcard. */
static bool is_url_pattern(const char *url, const emlio_watch *watch, const emlio_pattern *pattern,
                           size_t *literal)
{
    const char *names = strchrnul(strstr(url, "://") + strlen("://"), '/');
    bool escaped = strcasestr(pattern->text, "%3F") || strcasestr(pattern->text, "%2A");
    if (!strpbrk(names, "*?") || (escaped && emlio_store_stat(pattern->store, url, watch,
                                                              &(emlio_stat){0}, NULL) == EMLIO_OK))
        return false;
    *literal = (size_t)((const char *)memrchr(names, '/', strcspn(names, "*?[")) + 1 - url);
    return true;
}

/* A path that exists as it stands is no pattern. */
static bool is_path_pattern(const char *path, size_t *literal)
{
    *literal = strpbrk(path, "*?[") ? literal_length(path) : 0;
    return strpbrk(path + *literal, "*?[") && !exists(path);
}

/* Wildcards apply last, to a text whose braces have been expanded. */
static emlio_status add_paths(const char *text, const emlio_watch *watch, emlio_pattern *pattern,
                              emlio_error *err)
{
    if (pattern->paths.count >= MAX_PATHS)
        return emlio_fail(err, EMLIO_EINVAL, "the pattern gives more than %d paths", MAX_PATHS);
    size_t literal;
    if (pattern->store->caps.local_paths ? is_path_pattern(text, &literal)
                                         : is_url_pattern(text, watch, pattern, &literal))
        return add_matches(text, literal, watch, pattern, err);
    return emlio_strvec_add(&pattern->paths, text) ? EMLIO_OK : emlio_fail_memory(err);
}

typedef struct number_series {
    long first, last, step;
    int width;
} number_series;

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
static bool read_series(const char *text, number_series *out)
{
    bool padded = false, unused = false;
    int step_width = 0;
    *out = (number_series){.step = 1};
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

/* Takes `text`, which is NULL if memory ran out. */
static emlio_status expand_braces(char *text, int depth, const emlio_watch *watch,
                                  emlio_pattern *pattern, emlio_error *err)
{
    if (!text)
        return emlio_fail_memory(err);
    const char *open = text + (strchr(text, '{') ? literal_length(text) : 0), *close = "";
    number_series range;
    bool numbers = false;
    for (; depth < MAX_BRACES && (open = strchr(open, '{')); open++) {
        close = outside_braces(open + 1, "}");
        numbers = read_series(open + 1, &range);
        if (*close && (numbers || *outside_braces(open + 1, ",}") == ','))
            break;
    }
    emlio_status rc = EMLIO_OK;
    if (!open || !*close) {
        rc = add_paths(text, watch, pattern, err);
    } else if (numbers) {
        long step = range.first <= range.last ? range.step : -range.step;
        for (long i = 0; i <= (range.last - range.first) / step && rc == EMLIO_OK; i++)
            rc = expand_braces(emlio_text_format("%.*s%0*ld%s", (int)(open - text), text,
                                                 range.width, range.first + i * step, close + 1),
                               depth + 1, watch, pattern, err);
    } else {
        for (const char *item = open + 1, *end; item <= close && rc == EMLIO_OK; item = end + 1) {
            end = outside_braces(item, ",}");
            rc = expand_braces(emlio_text_format("%.*s%.*s%s", (int)(open - text), text,
                                                 (int)(end - item), item, close + 1),
                               depth + 1, watch, pattern, err);
        }
    }
    free(text);
    return rc;
}

static void sort_paths(emlio_pattern *pattern)
{
    emlio_strvec *paths = &pattern->paths;
    emlio_strvec_sort_unique(paths);
    const char *first = paths->items[0], *last = paths->items[paths->count - 1];
    for (size_t i = 0; first[i] && first[i] == last[i]; i++)
        if (first[i] == '/')
            pattern->root_length = i + 1;
}

emlio_status emlio_pattern_expand(const char *source, const emlio_store_registry *registry,
                                  int64_t timeout, const emlio_watch *watch, emlio_pattern *pattern,
                                  emlio_error *err)
{
    *pattern = (emlio_pattern){.options.hints = EMLIO_NO_HINTS,
                               .text = exists(source) ? strdup(source) : emlio_expand_home(source)};
    if (!pattern->text)
        return emlio_fail_memory(err);
    if (!*source)
        return emlio_fail(err, EMLIO_EINVAL, "the source is an empty string");
    char *text = pattern->text, *path = NULL;
    char *options = exists(text) ? NULL : emlio_source_options_cut(text + literal_length(text));
    emlio_status rc = emlio_store_open(registry, text, timeout, &pattern->store, &path, err);
    if (rc != EMLIO_OK)
        return rc;
    rc = emlio_source_options_parse(options, &pattern->options, err);
    if (rc != EMLIO_OK) {
        emlio_error_prefix(err, "%s", path);
        free(path);
        return rc;
    }
    rc = expand_braces(path, exists(text) ? MAX_BRACES : 0, watch, pattern, err);
    if (rc == EMLIO_OK)
        sort_paths(pattern);
    return rc;
}

bool emlio_pattern_make_absolute(emlio_pattern *pattern)
{
    for (char **path = pattern->paths.items; *path; path++) {
        char *whole = emlio_store_absolute_path(pattern->store, *path);
        if (!whole)
            return false;
        whole[emlio_text_path_length(whole)] = '\0';
        free(*path);
        *path = whole;
    }
    pattern->root_length = 0;
    sort_paths(pattern);
    return true;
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

static emlio_status stat_path(emlio_parallel *run, void *context, size_t number, emlio_error *err)
{
    emlio_source_path *p = &((emlio_source_paths *)context)->items[number];
    const emlio_store *store = p->pattern->store;
    emlio_status rc = emlio_store_stat(store, *p->path, emlio_parallel_watch(run), &p->stat, err);
    if (rc == EMLIO_ESOURCE && !store->caps.high_latency && find_corpus(store, p->path, &p->stat))
        return EMLIO_OK;
    return rc;
}

emlio_status emlio_source_paths_stat(emlio_source_paths *paths, const emlio_watch *watch,
                                     emlio_error *err)
{
    if (paths->failed)
        return emlio_fail_memory(err);
    return emlio_parallel_for(stat_path, paths, paths->count, "listing", watch, err);
}

void emlio_pattern_free(emlio_pattern *pattern)
{
    emlio_store_release(pattern->store);
    emlio_strvec_free(&pattern->paths);
    free(pattern->text);
}
