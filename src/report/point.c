#include "report/point.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/strvec.h"
#include "base/util.h"

/* The limits are far beyond anything real, and keep later arithmetic from overflowing. */
/* clang-format off */
#define TEXT(name) {name, EMLIO_POINT_TEXT, 0, 0}
#define AMOUNT(name) {name, EMLIO_POINT_NUMBER, 0, 1e15}
#define INTEGER(name, max) {name, EMLIO_POINT_INTEGER, 0, max}

static const struct {
    const char *name;
    enum emlio_point_type type;
    double min, max;
} keys[] = {
    AMOUNT("cpu_j"), AMOUNT("dram_j"), AMOUNT("gpu_j"),
    AMOUNT("node_cpu_s"), AMOUNT("process_cpu_s"), AMOUNT("loader_cpu_s"), AMOUNT("process_gpu_j"),
    TEXT("cpu"), TEXT("dram"), TEXT("gpu"),
    TEXT("cpu_reason"), TEXT("dram_reason"), TEXT("gpu_reason"),
    TEXT("cpu_remedy"), TEXT("dram_remedy"), TEXT("gpu_remedy"),
    AMOUNT("cpu_idle_w"), AMOUNT("dram_idle_w"), AMOUNT("gpu_idle_w"),
    /* Of every line, of ticks, of events and of monitors: */
    TEXT("node"), TEXT("monitor"), TEXT("steps"), {"seconds", EMLIO_POINT_NUMBER, -4e9, 4e9},
    INTEGER("uptime", 1e18), {"interpolated", EMLIO_POINT_FLAG, 0, 0},
    TEXT("role"), TEXT("kind"), TEXT("label"), INTEGER("rank", 1e19), INTEGER("epoch", 1e19),
    INTEGER("samples", 1e15), INTEGER("bytes", 1e15),
    INTEGER("version", 1e19), TEXT("boot"), TEXT("program"), INTEGER("pid", 1e19),
    AMOUNT("interval"), TEXT("gpus"),
};
/* clang-format on */
_Static_assert(EMLIO_COUNT(keys) == EMLIO_KEYS, "one for each key, in their order");

void emlio_point_begin(emlio_point *point, const char *measurement)
{
    point->measurement = measurement;
    point->time = 0;
    point->present = 0;
    point->wrong = NULL;
}

void emlio_point_set(emlio_point *point, const char *name, emlio_point_value value)
{
    int key = 0;
    while (key < EMLIO_KEYS && (*keys[key].name != *name || strcmp(keys[key].name, name) != 0))
        key++;
    if (key == EMLIO_KEYS)
        return;
    double size = value.type == EMLIO_POINT_NUMBER ? value.number : 0;
    if (value.type == EMLIO_POINT_INTEGER)
        size = (double)value.integer;
    if (value.type == EMLIO_POINT_INTEGER && keys[key].type == EMLIO_POINT_NUMBER)
        value = (emlio_point_value){EMLIO_POINT_NUMBER, .number = size};
    if (emlio_point_has(point, key) || value.type != keys[key].type || size < keys[key].min ||
        size > keys[key].max) {
        point->wrong = keys[key].name;
        return;
    }
    point->present |= (uint64_t)1 << key;
    point->values[key] = value;
}

/* Ends the word at the first of `stops` that no backslash escapes, and returns which that was. */
static char cut_word(char **rest, const char *stops)
{
    char *from = *rest, *to = from;
    for (;; *to++ = *from++) {
        bool special = !*from || *from == ',' || *from == ' ' || *from == '=';
        if (special && strchr(stops, *from))
            break;
        from += *from == '\\' && from[1] && strchr(", =", from[1]);
    }
    char stop = *from;
    *to = '\0';
    *rest = from + (stop != '\0');
    return stop;
}

/* From its opening quote, to past its closing one. */
static bool cut_string(char **rest)
{
    char *to = *rest, *from = to + 1;
    for (; *from && *from != '"'; *to++ = *from++)
        from += *from == '\\' && (from[1] == '"' || from[1] == '\\');
    if (!*from)
        return false;
    *to = '\0';
    *rest = from + 1;
    return true;
}

static bool read_value(const char *word, emlio_point_value *value)
{
    static const char *const flags[] = {"false", "true", "f",     "t",    "F", "T",
                                        "False", "True", "FALSE", "TRUE", NULL};
    char *end;
    const char *suffix = word + strspn(word, "0123456789.eE+-");
    if (suffix == word) {
        ptrdiff_t place = emlio_names_find(emlio_names_of(flags), word);
        *value = (emlio_point_value){EMLIO_POINT_FLAG, .integer = place % 2};
        return place >= 0;
    }
    if (!*suffix) {
        *value = (emlio_point_value){EMLIO_POINT_NUMBER, .number = strtod(word, &end)};
        return !*end;
    }
    errno = 0;
    *value = (emlio_point_value){EMLIO_POINT_INTEGER, .integer = strtoll(word, &end, 10)};
    return end == suffix && !suffix[1] && (*suffix == 'u' || (*suffix == 'i' && !errno));
}

static const char *parse_fields(emlio_point *point, char **rest)
{
    for (char stop = ','; stop == ',';) {
        const char *key = *rest;
        if (cut_word(rest, "=, ") != '=' || !*key)
            return "a field is missing, or has no value";
        emlio_point_value value = {EMLIO_POINT_TEXT, .text = *rest};
        bool quoted = **rest == '"';
        if (quoted && !cut_string(rest))
            return "a string has no end";
        const char *word = *rest;
        stop = cut_word(rest, ", ");
        if (quoted ? *word != '\0' : !read_value(word, &value))
            return "a field's value is not a number, a string or a flag";
        emlio_point_set(point, key, value);
    }
    return NULL;
}

const char *emlio_point_parse(emlio_point *point, char *line)
{
    emlio_point_begin(point, line);
    for (char stop = cut_word(&line, ", "); stop == ',';) {
        const char *key = line;
        if (cut_word(&line, "=, ") != '=')
            return "a tag has no value";
        emlio_point_value value = {EMLIO_POINT_TEXT, .text = line};
        stop = cut_word(&line, "=, ");
        if (stop == '=' || !*value.text)
            return "a tag has no value, or two";
        emlio_point_set(point, key, value);
    }
    line += strspn(line, " ");
    const char *problem = parse_fields(point, &line);
    if (problem || !*line)
        return problem;
    point->time = strtoll(line, &line, 10);
    return *line ? "its time is not a whole number" : NULL;
}
