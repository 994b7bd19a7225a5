/* An HTTP and HTTPS client that keeps its connections, and can have many exchanges under way. It
 * uses no signals and prints nothing. One thread at a time, and not across a fork. */
#ifndef EMLIO_HTTP_CLIENT_H
#define EMLIO_HTTP_CLIENT_H

#include "base/bytes.h"
#include "base/error.h"

typedef struct emlio_http emlio_http;

/* What the head of a reply says. Numbers that it did not give are -1, and texts are empty. */
typedef struct emlio_http_reply {
    int status;
    int64_t retry_after;  /* nanoseconds, or 0 if the server named none */
    int64_t length;       /* of the body */
    int64_t first, total; /* from Content-Range */
    int64_t modified;     /* seconds since 1970 */
    char etag[128];
    char region[64]; /* where an S3 bucket is */
    bool html;
    bool slash; /* the path that answered, after any redirects, ends in one */
} emlio_http_reply;

void emlio_http_reply_clear(emlio_http_reply *reply);

/* Takes one line of the head, without I/O. A status line begins the reply afresh. */
void emlio_http_reply_note(emlio_http_reply *reply, emlio_span line);

typedef struct emlio_http_request {
    const char *url;             /* errors quote only its host and port */
    const char *const *headers;  /* NULL, or "Name: value" up to a NULL */
    const char *user, *password; /* NULL, or for basic authentication */
    const emlio_span *body;      /* NULL for a GET, or what to POST */
    int64_t stall_timeout;       /* nanoseconds in which no byte moves */
    size_t max_answer;           /* for emlio_http_send */
    bool follow;                 /* redirects; credentials do not go along to another host */
    const char *ca_bundle;       /* NULL, or the only authorities to trust */
} emlio_http_request;

typedef enum emlio_http_outcome {
    EMLIO_HTTP_ANSWERED, /* with any status; in full, or until `receive` had enough */
    EMLIO_HTTP_BROKEN,
    EMLIO_HTTP_STALLED,
    EMLIO_HTTP_PERMANENT, /* asking again would not help, as with an untrusted certificate */
} emlio_http_outcome;

typedef struct emlio_http_exchange {
    /* Takes the next part of the body, once `reply` is filled in. False ends the exchange. */
    bool (*receive)(struct emlio_http_exchange *exchange, emlio_span data);
    emlio_http_reply reply;
    emlio_http_outcome outcome;
    const char *target; /* the URL that redirects led to, or NULL; valid until the next start */
    char failure[256];  /* why it was not answered */
} emlio_http_exchange;

/* It holds no descriptor until the first request, and keeps up to `connections` open. */
emlio_status emlio_http_new(unsigned connections, emlio_http **http, emlio_error *err);

/* Accepts NULL. */
void emlio_http_free(emlio_http *http);

/* The exchange, and the request's body, must live until it has ended, or the client is freed or
 * returned to the pool. */
emlio_status emlio_http_start(emlio_http *http, const emlio_http_request *request,
                              emlio_http_exchange *exchange, emlio_error *err);

/* Works until an exchange ends, and returns it; or until the deadline, and returns NULL. */
emlio_http_exchange *emlio_http_wait(emlio_http *http, int64_t deadline);

/* One exchange from start to end. Adds the reply's body to `answer`, which may hold a part of it
 * after a failure. Any status is a success. EMLIO_ESOURCE if no whole reply came. */
emlio_status emlio_http_send(emlio_http *http, const emlio_http_request *request,
                             const emlio_watch *watch, emlio_http_reply *reply, emlio_bytes *answer,
                             emlio_error *err);

/* The pool holds the process's idle clients, with their open connections, and lends each to one
 * thread at a time. All stores share it, so that a list of many URLs needs no more than one does.
 * The connections close with the last release. Any thread. */
void emlio_http_pool_retain(void);
void emlio_http_pool_release(void);

emlio_status emlio_http_pool_take(emlio_http **client, emlio_error *err);
void emlio_http_pool_return(emlio_http *client);

/* How many requests one client may have under way. The pool must have been retained. */
unsigned emlio_http_pool_concurrency(void);

#endif
