/* An HTTP and HTTPS client that keeps its connections. It uses no signals, prints nothing and
 * follows no redirect. One thread at a time, and not across a fork. */
#ifndef EMLIO_HTTP_CLIENT_H
#define EMLIO_HTTP_CLIENT_H

#include "base/bytes.h"
#include "base/error.h"

typedef struct emlio_http emlio_http;

typedef struct emlio_http_request {
    const char *url;             /* errors may quote it, so it holds no secret */
    const char *const *headers;  /* NULL, or "Name: value" up to a NULL */
    const char *user, *password; /* NULL, or for basic authentication */
    const emlio_span *body;      /* NULL for a GET, or what to POST */
    int64_t patience;            /* nanoseconds in which no byte moves */
    size_t longest_answer;
} emlio_http_request;

typedef struct emlio_http_reply {
    int status;
    int64_t retry_after; /* nanoseconds, or 0 if the server named none */
} emlio_http_reply;

/* It holds no descriptor until the first request. */
emlio_status emlio_http_new(emlio_http **http, emlio_error *err);

/* Accepts NULL. */
void emlio_http_free(emlio_http *http);

/* Adds the reply's body to `answer`, which may hold a part of it after a failure. Any status is a
 * success. EMLIO_ESOURCE if no whole reply came; the error does not name the URL. */
emlio_status emlio_http_send(emlio_http *http, const emlio_http_request *request,
                             const emlio_watch *watch, emlio_http_reply *reply, emlio_bytes *answer,
                             emlio_error *err);

#endif
