#include "base/config_file.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/files.h"
#include "base/text.h"
#include "base/unicode.h"
#include "base/util.h"

#define MAX_FILE_SIZE EMLIO_MIB

emlio_status emlio_config_file_load(const char *path, const char *what, emlio_bytes *content,
                                    emlio_error *err)
{
    uint8_t *room = emlio_bytes_extend(content, MAX_FILE_SIZE + 1);
    char *whole = room ? emlio_expand_home(path) : NULL;
    if (!whole)
        return emlio_fail_memory(err);
    FILE *file = fopen(whole, "re");
    free(whole);
    content->size = file ? fread(room, 1, MAX_FILE_SIZE + 1, file) : 0;
    emlio_status rc = EMLIO_OK;
    if (!file || ferror(file))
        rc = emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot read %s", path);
    else if (content->size > MAX_FILE_SIZE)
        rc = emlio_fail(err, EMLIO_EINVAL, "%s is too long to be %s", path, what);
    if (file)
        fclose(file);
    return rc;
}

/* No-break spaces come with whatever is pasted from a web page. */
static char *trim(char *text)
{
    static const char *const no_break[] = {"\xc2\xa0", NULL};
    for (;;) {
        text = emlio_text_trim(text);
        if (emlio_text_starts(text, *no_break))
            text += strlen(*no_break);
        else if (emlio_text_ends_any(text, no_break))
            text[strlen(text) - strlen(*no_break)] = '\0';
        else
            return text;
    }
}

void emlio_blank_invisibles(char *text)
{
    static const char *const invisibles[] = {EMLIO_UTF8_BOM, "\xc2\xa0", "\xe2\x80\x8b"};
    for (size_t i = 0; i < EMLIO_COUNT(invisibles); i++)
        for (char *at = strstr(text, invisibles[i]); at; at = strstr(at, invisibles[i]))
            memset(at, ' ', strlen(invisibles[i]));
}

static bool is_quote(char c)
{
    return c == '"' || c == '\'';
}

char *emlio_config_file_split(char *line, char **value)
{
    char *key = trim(strsep(&line, "="));
    *value = line ? trim(line) : NULL;
    size_t length = line ? strlen(*value) : 0;
    if (length >= 2 && is_quote(**value) && (*value)[length - 1] == **value) {
        (*value)[length - 1] = '\0';
        ++*value;
    }
    return key;
}

static void cut_comment(char *line)
{
    char *from = line + strcspn(line, "=#");
    if (*from == '=') {
        from += 1 + strspn(from + 1, " \t");
        char *closing = is_quote(*from) ? strchr(from + 1, *from) : NULL;
        from = closing ? closing : from;
    }
    for (char *mark = from; (mark = strchr(mark, '#')); mark++) {
        if (mark == line || isspace((unsigned char)mark[-1])) {
            *mark = '\0';
            return;
        }
    }
}

static emlio_status walk_lines(const char *path, char *text, emlio_config_file_reader *read,
                               void *context, emlio_error *err)
{
    for (size_t number = 1; *text; number++) {
        char *line = text, *end = text + strcspn(text, "\r\n");
        text = end + (*end != '\0') + emlio_text_starts(end, "\r\n");
        *end = '\0';
        cut_comment(line);
        line = trim(line);
        emlio_status rc = *line ? read(context, line, number, err) : EMLIO_OK;
        if (rc != EMLIO_OK) {
            emlio_error_prefix(err, "%s:%zu", path, number);
            return rc;
        }
    }
    return EMLIO_OK;
}

emlio_status emlio_config_file_walk(const char *path, emlio_span content,
                                    emlio_config_file_reader *read, void *context, emlio_error *err)
{
    emlio_bytes converted = {0};
    if (emlio_is_utf16(content)) {
        emlio_utf16_convert(&content, content.data[0] == 0xfe, &converted);
        content = emlio_bytes_span(&converted);
    }
    emlio_span_take_prefix(&content, EMLIO_UTF8_BOM);
    char *text = converted.failed ? NULL : emlio_span_to_text(content);
    emlio_bytes_free(&converted);
    if (!text)
        return emlio_fail_memory(err);
    emlio_status rc = strlen(text) == content.size
                          ? walk_lines(path, text, read, context, err)
                          : emlio_fail(err, EMLIO_EINVAL, "%s is not a text file", path);
    free(text);
    return rc;
}

emlio_status emlio_config_file_read(const char *path, const char *what,
                                    emlio_config_file_reader *read, void *context, emlio_error *err)
{
    emlio_bytes content = {0};
    emlio_status rc = emlio_config_file_load(path, what, &content, err);
    if (rc == EMLIO_OK)
        rc = emlio_config_file_walk(path, emlio_bytes_span(&content), read, context, err);
    emlio_bytes_free(&content);
    return rc;
}
