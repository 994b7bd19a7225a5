/* The pattern's braces and wildcards cut it into literal pieces, which are looked for in the path
 * from left to right. */
#include "store/url_path.h"

#include <ctype.h>

#include "http/url.h"

#define RESERVED "!$&'()*+,;=:@"

typedef struct cursor {
    const char *path, *typed, *pattern;
} cursor;

static size_t typed_width(const char *typed)
{
    return *typed == '%' && isxdigit((unsigned char)typed[1]) && isxdigit((unsigned char)typed[2])
               ? strlen("%XX")
               : 1;
}

static void skip_pattern(cursor *c, size_t count)
{
    for (c->pattern += count; count > 0; count--)
        c->typed += typed_width(c->typed);
}

static void add_encoded(emlio_bytes *url, cursor *c, size_t count)
{
    for (; count > 0; count--)
        emlio_http_add_encoded(url, (const char[]){*c->path++, '\0'}, true);
}

static void add_as_typed(emlio_bytes *url, cursor *c, size_t count)
{
    for (; count > 0; count--) {
        size_t width = typed_width(c->typed);
        if (width > 1 || strchr(RESERVED, *c->typed)) {
            emlio_bytes_add(url, c->typed, width);
            c->path++;
        } else {
            add_encoded(url, c, 1);
        }
        skip_pattern(c, 1);
    }
}

static size_t common_length(const char *a, const char *b, size_t most)
{
    size_t length = 0;
    while (length < most && a[length] && a[length] == b[length])
        length++;
    return length;
}

static bool has_own_spelling(cursor c, size_t length)
{
    for (; length > 0; length--, skip_pattern(&c, 1))
        if (typed_width(c.typed) > 1 ? *c.pattern == '/' : strchr(RESERVED, *c.pattern) != NULL)
            return true;
    return false;
}

/* A piece within braces may not have been chosen. Any other is there, but perhaps only in part, as
 * when the path is of the .idx file beside a .bin. */
static void add_piece(emlio_bytes *url, cursor *c, size_t length, bool optional)
{
    size_t place = 0, longest = 0;
    for (size_t i = 0; c->path[i] && longest < length; i++) {
        size_t common = common_length(c->path + i, c->pattern, length);
        if (common > longest) {
            longest = common;
            place = i;
        }
    }
    if (optional && (longest < length || !has_own_spelling(*c, length)))
        place = longest = 0;
    add_encoded(url, c, place);
    add_as_typed(url, c, longest);
    skip_pattern(c, length - longest);
}

void emlio_url_path_add(emlio_bytes *url, const char *path, const char *typed, const char *pattern)
{
    cursor c = {path, typed, pattern};
    add_as_typed(url, &c, common_length(path, pattern, SIZE_MAX));
    /* The path leaves the pattern before any brace or wildcard, so it is some other file's. */
    bool related = strchr("{*?[", *c.pattern) != NULL;
    for (int depth = 0; related && *c.pattern && *c.path;) {
        size_t length = strcspn(c.pattern, depth > 0 ? "{},*?[" : "{*?[");
        if (length > 0) {
            add_piece(url, &c, length, depth > 0);
            continue;
        }
        depth += (*c.pattern == '{') - (*c.pattern == '}');
        const char *end = *c.pattern == '[' ? strchr(c.pattern, ']') : NULL;
        skip_pattern(&c, end ? (size_t)(end + 1 - c.pattern) : 1);
    }
    emlio_http_add_encoded(url, c.path, true);
}
