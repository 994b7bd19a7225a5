#include "http/url.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/text.h"
#include "http/libcurl.h"

#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
#define UNRESERVED ALPHANUMERIC "-._~"
#define RESERVED "!$&'()*+,;=:@"

size_t emlio_http_scheme_length(const char *text)
{
    size_t length = strspn(text, ALPHANUMERIC "+-.");
    return emlio_text_starts(text + length, "://") ? length : 0;
}

/* False if memory runs out. */
static bool copy_part(CURLU *parsed, CURLUPart which, char **copy)
{
    char *part = NULL;
    CURLUcode rc = emlio_curl.url_get(parsed, which, &part, 0);
    bool given = part && *part;
    *copy = given ? strdup(part) : NULL;
    emlio_curl.free(part);
    return given ? *copy != NULL : rc != CURLUE_OUT_OF_MEMORY;
}

static bool copy_parts(CURLU *parsed, bool secure, emlio_http_url *url)
{
    char *host = NULL, *port = NULL;
    if (copy_part(parsed, CURLUPART_HOST, &host) && copy_part(parsed, CURLUPART_PORT, &port) &&
        host)
        url->origin = emlio_text_format("%s://%s%s%s", secure ? "https" : "http", host,
                                        port ? ":" : "", port ? port : "");
    free(host);
    free(port);
    return url->origin && copy_part(parsed, CURLUPART_USER, &url->user) &&
           copy_part(parsed, CURLUPART_PASSWORD, &url->password) &&
           copy_part(parsed, CURLUPART_PATH, &url->path) && url->path &&
           copy_part(parsed, CURLUPART_QUERY, &url->query);
}

emlio_status emlio_http_url_parse(const char *text, emlio_http_url *url, emlio_error *err)
{
    *url = (emlio_http_url){0};
    size_t scheme = emlio_http_scheme_length(text);
    bool secure = strncasecmp(text, "https://", strlen("https://")) == 0;
    if (!secure && strncasecmp(text, "http://", strlen("http://")) != 0)
        return emlio_fail(err, EMLIO_EINVAL, "it must begin with http:// or https://%s%.*s",
                          scheme ? ", not " : "", scheme ? (int)scheme + 3 : 0, text);
    /* libcurl would skip a third slash, and take the path for the host. */
    if (text[scheme + strlen("://")] == '/')
        return emlio_fail(err, EMLIO_EINVAL, "it has no host");
    if (strchr(text, '#'))
        return emlio_fail(err, EMLIO_EINVAL, "a # in it must be written as %%23");
    emlio_status loaded = emlio_curl_load(err);
    if (loaded != EMLIO_OK)
        return loaded;
    CURLU *parsed = emlio_curl.url();
    if (!parsed)
        return emlio_fail_memory(err);
    CURLUcode rc = emlio_curl.url_set(parsed, CURLUPART_URL, text, CURLU_ALLOW_SPACE);
    bool copied = rc == CURLUE_OK && copy_parts(parsed, secure, url);
    emlio_curl.url_cleanup(parsed);
    if (rc != CURLUE_OK && rc != CURLUE_OUT_OF_MEMORY)
        return emlio_fail(err, EMLIO_EINVAL, "%s (in a password, write / ? @ as %%2F %%3F %%40)",
                          emlio_curl.url_strerror(rc));
    if (!copied)
        return emlio_fail_memory(err);
    if ((url->user && !emlio_http_decode(url->user, false)) ||
        (url->password && !emlio_http_decode(url->password, false)))
        return emlio_fail(err, EMLIO_EINVAL, "it holds %%00");
    return EMLIO_OK;
}

void emlio_http_url_free(emlio_http_url *url)
{
    free(url->origin);
    free(url->user);
    free(url->password);
    free(url->path);
    free(url->query);
    *url = (emlio_http_url){0};
}

/* Of its first character, which may be an escape. */
static size_t typed_width(const char *typed)
{
    return *typed == '%' && isxdigit((unsigned char)typed[1]) && isxdigit((unsigned char)typed[2])
               ? strlen("%XX")
               : 1;
}

bool emlio_http_decode(char *text, bool in_query)
{
    char *out = text;
    for (const char *p = text; *p; p++, out++) {
        if (typed_width(p) > 1) {
            *out = (char)strtol((const char[]){p[1], p[2], '\0'}, NULL, 16);
            p += 2;
        } else {
            *out = (char)(in_query && *p == '+' ? ' ' : *p);
        }
        if (*out == '\0')
            return false;
    }
    *out = '\0';
    return true;
}

void emlio_http_add_encoded(emlio_bytes *url, const char *text, bool keep_slashes)
{
    for (const char *p = text; *p; p++) {
        size_t plain = strspn(p, keep_slashes ? UNRESERVED "/" : UNRESERVED);
        emlio_bytes_add(url, p, plain);
        if (!*(p += plain))
            break;
        char coded[sizeof "%XX"];
        snprintf(coded, sizeof coded, "%%%02X", (unsigned char)*p);
        emlio_bytes_add_text(url, coded);
    }
    emlio_bytes_add_text(url, "");
}

void emlio_http_add_parameter(emlio_bytes *url, const char *key, const char *value)
{
    if (value) {
        emlio_bytes_add_text(url, url->size && memchr(url->data, '?', url->size) ? "&" : "?");
        emlio_bytes_add_text(url, key);
        emlio_bytes_add_text(url, "=");
    }
    emlio_http_add_encoded(url, value ? value : "", false);
}

/* A pattern's braces and wildcards cut it into literal pieces, which are looked for in the path
 * from left to right. */
typedef struct path_cursor {
    const char *path, *typed, *pattern;
} path_cursor;

static void skip_pattern(path_cursor *c, size_t count)
{
    for (c->pattern += count; count > 0; count--)
        c->typed += typed_width(c->typed);
}

static void add_encoded(emlio_bytes *url, path_cursor *c, size_t count)
{
    for (; count > 0; count--)
        emlio_http_add_encoded(url, (const char[]){*c->path++, '\0'}, true);
}

static void add_as_typed(emlio_bytes *url, path_cursor *c, size_t count)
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

static size_t common_length(const char *a, const char *b, size_t max)
{
    size_t length = 0;
    while (length < max && a[length] && a[length] == b[length])
        length++;
    return length;
}

static bool has_own_spelling(path_cursor c, size_t length)
{
    for (; length > 0; length--, skip_pattern(&c, 1))
        if (typed_width(c.typed) > 1 ? *c.pattern == '/' : strchr(RESERVED, *c.pattern) != NULL)
            return true;
    return false;
}

/* A piece within braces may not have been chosen. Any other is there, but perhaps only in part, as
 * when the path is of the .idx file beside a .bin. */
static void add_piece(emlio_bytes *url, path_cursor *c, size_t length, bool optional)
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

void emlio_http_add_path(emlio_bytes *url, const char *path, const char *typed, const char *pattern)
{
    path_cursor c = {path, typed, pattern};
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
