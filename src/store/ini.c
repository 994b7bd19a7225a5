#include "store/ini.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/unicode.h"

#define NO_BREAK_SPACE "\xc2\xa0"

static const char inherited[] = "DEFAULT";

typedef struct parser {
    json_t *sections, *section;
    const char *name; /* of the setting that the next line may continue, or NULL */
    size_t indent;
} parser;

/* Counts the blanks that it skips. */
static char *trim(char *text, size_t *indent)
{
    for (*indent = 0; isspace((unsigned char)*text) || emlio_text_starts(text, NO_BREAK_SPACE);
         ++*indent)
        text += *text == *NO_BREAK_SPACE ? strlen(NO_BREAK_SPACE) : 1;
    while (emlio_text_ends_any(emlio_text_trim(text), (const char *const[]){NO_BREAK_SPACE, NULL}))
        text[strlen(text) - strlen(NO_BREAK_SPACE)] = '\0';
    return text;
}

/* Cuts the line at its first delimiter. The value is NULL if there is none. */
static char *split(char *line, const char *delimiters, char **value)
{
    size_t indent;
    char *name = trim(strsep(&line, delimiters), &indent);
    *value = line ? trim(line, &indent) : NULL;
    return name;
}

/* Takes `value`, which is NULL if memory ran out. */
static emlio_status put(json_t *object, const char *name, json_t *value, emlio_error *err)
{
    return json_object_set_new_nocheck(object, name, value) == 0 ? EMLIO_OK
                                                                 : emlio_fail_memory(err);
}

static emlio_status continue_setting(const parser *p, char *line, emlio_error *err)
{
    json_t *block = json_object_get(p->section, p->name);
    if (json_string_length(block) > 0) {
        char *longer = emlio_text_format("%s\n%s", json_string_value(block), line);
        emlio_status rc = put(p->section, p->name, json_string_nocheck(longer), err);
        free(longer);
        return rc;
    }
    char *value, *name = split(line, "=", &value);
    if (!value)
        return emlio_fail(err, EMLIO_EINVAL, "expected `name = value` in this indented block");
    if (!json_is_object(block) && put(p->section, p->name, block = json_object(), err) != EMLIO_OK)
        return EMLIO_ENOMEM;
    return put(block, name, json_string_nocheck(value), err);
}

static emlio_status begin_section(parser *p, const char *title, emlio_error *err)
{
    p->name = NULL;
    if (!(p->section = json_object_get(p->sections, title)))
        return put(p->sections, title, p->section = json_object(), err);
    return strcmp(title, inherited) == 0
               ? EMLIO_OK
               : emlio_fail(err, EMLIO_EINVAL, "an earlier section has the same title");
}

static emlio_status begin_setting(parser *p, char *line, emlio_error *err)
{
    if (!p->section)
        return emlio_fail(err, EMLIO_EINVAL, "expected a section's title, such as [default]");
    char *value, *name = split(line, "=:", &value);
    if (!value || !*name)
        return emlio_fail(err, EMLIO_EINVAL, "expected `name = value`");
    for (char *c = name; *c; c++)
        *c = (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
    if (json_object_get(p->section, name))
        return emlio_fail(err, EMLIO_EINVAL, "the section has this setting twice");
    p->name = name;
    return put(p->section, name, json_string_nocheck(value), err);
}

static emlio_status take_line(parser *p, char *line, emlio_error *err)
{
    size_t indent;
    line = trim(line, &indent);
    if (!*line || *line == '#' || *line == ';')
        return EMLIO_OK;
    if (p->name && indent > p->indent)
        return continue_setting(p, line, err);
    p->indent = indent;
    char *end = strrchr(line, ']');
    if (*line != '[' || !end || end == line + 1)
        return begin_setting(p, line, err);
    *end = '\0';
    return begin_section(p, line + 1, err);
}

static emlio_status take_lines(parser *p, char *text, emlio_error *err)
{
    for (size_t number = 1; *text; number++) {
        char *line = text, *end = text + strcspn(text, "\r\n");
        text = end + (*end != '\0') + emlio_text_starts(end, "\r\n");
        *end = '\0';
        emlio_status rc = take_line(p, line, err);
        if (rc == EMLIO_EINVAL)
            emlio_error_prefix(err, "line %zu", number);
        if (rc != EMLIO_OK)
            return rc;
    }
    return EMLIO_OK;
}

static emlio_status inherit(json_t *sections, emlio_error *err)
{
    json_t *defaults = json_object_get(sections, inherited), *section, *value;
    const char *title, *name;
    json_object_foreach(sections, title, section)
        json_object_foreach(defaults, name, value) if (!json_object_get(section, name) &&
                                                       put(section, name, json_incref(value),
                                                           err) != EMLIO_OK) return EMLIO_ENOMEM;
    json_object_del(sections, inherited);
    return EMLIO_OK;
}

emlio_status emlio_ini_parse(emlio_span text, json_t **sections, emlio_error *err)
{
    *sections = NULL;
    emlio_span_take_prefix(&text, EMLIO_UTF8_BOM);
    if (text.size > 0 && memchr(text.data, '\0', text.size))
        return emlio_fail(err, EMLIO_EINVAL, "it is not plain text: save it as UTF-8");
    parser p = {.sections = json_object()};
    char *copy = emlio_span_to_text(text);
    emlio_status rc = copy && p.sections ? take_lines(&p, copy, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = inherit(p.sections, err);
    free(copy);
    if (rc == EMLIO_OK)
        *sections = p.sections;
    else
        json_decref(p.sections);
    return rc;
}

/* Passes a word and the blanks after it. NULL if it is ill-formed, or is not `wanted`, which may be
 * NULL for any. */
static const char *pass_word(const char *text, const char *wanted)
{
    if (!*text)
        return NULL;
    char quote = '\0';
    for (; *text && (quote || !strchr(" \t", *text)); text++) {
        if (quote ? *text == quote : *text == '"' || *text == '\'') {
            quote = (char)(quote ? '\0' : *text);
            continue;
        }
        if (*text == '\\' && (!quote || (quote == '"' && (text[1] == '"' || text[1] == '\\'))))
            text++;
        if (!*text || (wanted && *wanted++ != *text))
            return NULL;
    }
    return quote || (wanted && *wanted) ? NULL : text + strspn(text, " \t");
}

json_t *emlio_ini_find(json_t *sections, const char *kind, const char *name)
{
    json_t *found = NULL, *section;
    const char *title;
    json_object_foreach(sections, title, section)
    {
        const char *rest = emlio_text_starts(title, kind) ? pass_word(title, NULL) : NULL;
        rest = rest ? pass_word(rest, name) : NULL;
        bool plain = strcmp(kind, "profile") == 0 && strcmp(name, "default") == 0 &&
                     strcmp(title, name) == 0;
        if (plain || (rest && !*rest))
            found = section;
    }
    return found;
}
