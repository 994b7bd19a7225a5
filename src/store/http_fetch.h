/* GET requests to an HTTP store, many at a time, each repeated until it has its answer. */
#ifndef EMLIO_STORE_HTTP_FETCH_H
#define EMLIO_STORE_HTTP_FETCH_H

#include "store/http_store.h"

void emlio_mirrors_free(emlio_mirrors *mirrors);

#define EMLIO_ARCHIVED "the object is archived, and cannot be read until it is restored"

/* What some replies have shown of an object. One that has gone is of kind EMLIO_ENTRY_OTHER. */
typedef struct emlio_observed_stat {
    bool any;
    emlio_stat stat; /* if the replies differed, with a version that none of them had */
    bool archived;   /* it then counts as gone too */
} emlio_observed_stat;

void emlio_observed_stat_add(emlio_observed_stat *seen, emlio_stat stat);

typedef struct emlio_fetch {
    emlio_http_store *http;
    const char *path, *query;
    /* The bytes wanted, up to the object's end, and the ranges that take them, by offset. */
    uint64_t first, end;
    emlio_range **ranges;
    size_t range_count;
    /* Or else this takes a whole document. EMLIO_EDATA has it fetched again. */
    emlio_status (*parse)(struct emlio_fetch *fetch, emlio_span document, emlio_error *err);

    emlio_observed_stat seen;
    bool folder; /* a page that lists one */
} emlio_fetch;

/* Asks for one byte, to learn what an object is. Unlike HEAD, that suits presigned URLs, and an
 * error comes with its reason. */
static inline emlio_fetch emlio_fetch_probe(const emlio_store *store, const char *path)
{
    return (emlio_fetch){.http = (emlio_http_store *)store, .path = path, .end = 1};
}

/* An object that has gone or is archived is an answer; a document that has gone is a failure. A
 * failure is that of fetch number `*failed`, and does not name its path. */
emlio_status emlio_fetch_all(emlio_fetch *fetches, size_t count, const emlio_watch *watch,
                             size_t *failed, emlio_error *err);

/* A failure names the path. */
emlio_status emlio_fetch_one(emlio_fetch *fetch, const emlio_watch *watch, emlio_error *err);

#endif
