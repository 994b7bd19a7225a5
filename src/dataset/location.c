#include "dataset/location.h"

#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/options.h"
#include "base/text.h"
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
           !emlio_filename_is_litter(emlio_text_basename(folder));
}

static int find_matches(const char *pattern, size_t literal, glob_t *found)
{
    emlio_bytes escaped = {0};
    for (size_t i = 0; i < literal; i++) {
        if (strchr("*?[\\", pattern[i]))
            emlio_bytes_add(&escaped, "\\", 1);
        emlio_bytes_add(&escaped, pattern + i, 1);
    }
    emlio_bytes_add(&escaped, pattern + literal, strlen(pattern + literal) + 1);
    int result = escaped.failed
                     ? GLOB_NOSPACE
                     : glob((const char *)escaped.data, GLOB_NOSORT, stop_unless_harmless, found);
    emlio_bytes_free(&escaped);
    return result;
}

/* Wildcards apply last, and not to a path that exists as it stands. */
static emlio_status add_matches(const char *pattern, emlio_location *location, emlio_error *err)
{
    if (location->paths.count >= MOST_PATHS)
        return emlio_fail(err, EMLIO_EINVAL, "the pattern gives more than %d paths", MOST_PATHS);
    size_t literal = strpbrk(pattern, "*?[") ? literal_length(pattern) : 0;
    if (!strpbrk(pattern + literal, "*?[") || exists(pattern))
        return emlio_strings_add(&location->paths, pattern) ? EMLIO_OK : emlio_fail_memory(err);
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
             !emlio_strings_add_all(&location->paths,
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
static emlio_status expand(char *pattern, int depth, emlio_location *location, emlio_error *err)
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
        rc = add_matches(pattern, location, err);
    } else if (numbers) {
        long step = range.first <= range.last ? range.step : -range.step;
        for (long i = 0; i <= (range.last - range.first) / step && rc == EMLIO_OK; i++)
            rc = expand(emlio_text_format("%.*s%0*ld%s", (int)(open - pattern), pattern,
                                          range.width, range.first + i * step, close + 1),
                        depth + 1, location, err);
    } else {
        for (const char *item = open + 1, *end; item <= close && rc == EMLIO_OK; item = end + 1) {
            end = outside_braces(item, ",}");
            rc = expand(emlio_text_format("%.*s%.*s%s", (int)(open - pattern), pattern,
                                          (int)(end - item), item, close + 1),
                        depth + 1, location, err);
        }
    }
    free(pattern);
    return rc;
}

/* Cuts "#key=value&key=value" off the end of `text`. */
static emlio_status read_settings(char *text, emlio_location *location, emlio_error *err)
{
    char *settings = strrchr(text + literal_length(text), '#');
    if (!settings || settings[1 + strcspn(settings + 1, "=/")] != '=')
        return EMLIO_OK;
    *settings++ = '\0';
    int format = EMLIO_FORMAT_UNKNOWN;
    const emlio_option table[] = {
        {"format", EMLIO_OPTION_CHOICE, &format, .choices = emlio_format_names}};
    emlio_status rc = EMLIO_OK;
    for (char *setting; rc == EMLIO_OK && (setting = strsep(&settings, "&"));)
        rc = emlio_options_parse((const char *[]){setting, NULL}, table, EMLIO_COUNT(table), err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "%s", text);
    location->format = (emlio_format)format;
    return rc;
}

/* The length of the folder that all the paths share. */
static size_t shared_folder(const emlio_strings *sorted)
{
    const char *first = sorted->items[0], *last = sorted->items[sorted->count - 1];
    size_t length = 0;
    for (size_t i = 0; first[i] && first[i] == last[i]; i++)
        if (first[i] == '/')
            length = i + 1;
    return length;
}

emlio_status emlio_location_parse(const char *source, emlio_location *location, emlio_error *err)
{
    *location = (emlio_location){.format = EMLIO_FORMAT_UNKNOWN};
    if (!*source)
        return emlio_fail(err, EMLIO_EINVAL, "the source is an empty string");
    if (strstr(source, "://") && !exists(source))
        return emlio_fail(err, EMLIO_EINVAL, "%.*s:// sources cannot be read here",
                          (int)strcspn(source, ":"), source);
    char *text = strdup(source);
    if (!text)
        return emlio_fail_memory(err);
    emlio_status rc = exists(text) ? EMLIO_OK : read_settings(text, location, err);
    if (rc == EMLIO_OK)
        rc = expand(strdup(text), exists(text) ? DEEPEST : 0, location, err);
    free(text);
    if (rc != EMLIO_OK)
        return rc;
    emlio_strings_sort_unique(&location->paths);
    location->root_length = shared_folder(&location->paths);
    return EMLIO_OK;
}
