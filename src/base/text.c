#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The length of the printable UTF-8 character at `p`, or 0. */
static size_t printable_length(const unsigned char *p)
{
    if (*p < 0x80)
        return *p >= 0x20 && *p != 0x7f;
    if (*p < 0xc2 || *p > 0xf4)
        return 0;
    size_t length = *p < 0xe0 ? 2 : *p < 0xf0 ? 3 : 4;
    uint32_t code = *p & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((p[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (p[i] & 0x3fU);
    }
    static const uint32_t least[] = {0, 0, 0xa0, 0x800, 0x10000};
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    bool line_break = code == 0x2028 || code == 0x2029;
    bool reorders = code == 0x61c || code == 0x200e || code == 0x200f ||
                    (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return code < least[length] || code > 0x10ffff || surrogate || line_break || reorders ? 0
                                                                                          : length;
}

void emlio_text_printable(char *out, size_t capacity, const char *text)
{
    size_t used = 0;
    for (const unsigned char *p = (const unsigned char *)text; *p;) {
        size_t length = printable_length(p);
        if (used + (length ? length : 4) >= capacity)
            break;
        if (length) {
            memcpy(out + used, p, length);
            used += length;
            p += length;
        } else {
            used += (size_t)snprintf(out + used, 5, "\\x%02x", *p++);
        }
    }
    out[used] = '\0';
}

char *emlio_text_format(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return length < 0 ? NULL : text;
}

/* A listing calls this for each file, so it does without printf. */
char *emlio_text_join_path(const char *folder, const char *name)
{
    size_t length = strlen(folder), rest = strlen(name) + 1;
    bool slash = length > 0 && *name && folder[length - 1] != '/';
    char *path = malloc(length + slash + rest);
    if (path)
        memcpy(mempcpy(mempcpy(path, folder, length), "/", slash), name, rest);
    return path;
}

const char *emlio_text_basename(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

size_t emlio_text_path_length(const char *path)
{
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    return length;
}

char *emlio_text_trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (size_t end = strlen(text); end > 0 && isspace((unsigned char)text[end - 1]);)
        text[--end] = '\0';
    return text;
}

bool emlio_text_starts(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool emlio_text_ends_any(const char *text, const char *const *suffixes)
{
    size_t length = strlen(text);
    for (; *suffixes; suffixes++) {
        size_t tail = strlen(*suffixes);
        if (tail <= length && strcasecmp(text + length - tail, *suffixes) == 0)
            return true;
    }
    return false;
}

void emlio_text_add_glob_literal(emlio_bytes *pattern, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (strchr("*?[\\", text[i]))
            emlio_bytes_add(pattern, "\\", 1);
        emlio_bytes_add(pattern, text + i, 1);
    }
}

const char *emlio_text_variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}
