/* Taking an HTTP URL apart, and writing its path and query. No I/O. */
#ifndef EMLIO_HTTP_URL_H
#define EMLIO_HTTP_URL_H

#include "base/bytes.h"
#include "base/error.h"

typedef struct emlio_http_url {
    char *origin;          /* scheme://host, and the port if one was given */
    char *user, *password; /* decoded; NULL if absent */
    char *path, *query;    /* as typed; the query may be NULL */
} emlio_http_url;

/* EMLIO_EINVAL for any scheme but http and https. An error quotes only the scheme, since the rest
 * may hold a secret. Free it on failure too. */
emlio_status emlio_http_url_parse(const char *text, emlio_http_url *url, emlio_error *err);
void emlio_http_url_free(emlio_http_url *url);

/* The length of the scheme before "://", or 0 if there is none. */
size_t emlio_http_scheme_length(const char *text);

/* Undoes %XX in place and, within a query, + too. False if that would give a NUL. */
bool emlio_http_decode(char *text, bool in_query);

/* Adds text with %XX for all but letters, digits and -._~. A NUL follows, as below. */
void emlio_http_add_encoded(emlio_bytes *url, const char *text, bool keep_slashes);

/* Adds "key=value" to a URL, after a ? or a & as it needs. A NULL value adds nothing. A NUL follows
 * the URL, and is not counted in its size. */
void emlio_http_add_parameter(emlio_bytes *url, const char *key, const char *value);

/* Adds `path`, which has no escapes, and a NUL. A reserved character and its escape differ to a
 * server, as in refs%2Fpr%2F1, so each is written as in `typed`, the path of the source's URL.
 * `pattern` is that with its escapes undone. What came from braces, wildcards or a listing is
 * encoded in full. */
void emlio_http_add_path(emlio_bytes *url, const char *path, const char *typed,
                         const char *pattern);

#endif
