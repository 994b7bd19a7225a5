/* What the stores that speak HTTP have in common. Each one's own struct begins with emlio_far. */
#ifndef EMLIO_STORE_HTTP_STORE_H
#define EMLIO_STORE_HTTP_STORE_H

#include <stdatomic.h>

#include "base/strvec.h"
#include "http/client.h"
#include "store/mirrors.h"
#include "store/store.h"

typedef struct emlio_far emlio_far;

/* A request as a store has addressed and signed it. */
typedef struct emlio_call {
    emlio_bytes url;
    emlio_strings headers;
    const char *user, *password, *ca_bundle;
    bool follow;
    unsigned edition; /* of the settings that it was made with */
} emlio_call;

/* A reply of an unwelcome status, and what to make of it. */
typedef struct emlio_refusal {
    const emlio_http_reply *reply;
    emlio_span body; /* its start */
    unsigned edition;
    enum {
        EMLIO_REFUSAL_FINAL,
        EMLIO_REFUSAL_GONE,
        EMLIO_REFUSAL_ARCHIVED,
        EMLIO_REFUSAL_DENIED,    /* perhaps only until a key has been replaced */
        EMLIO_REFUSAL_FORBIDDEN, /* to a key that is good */
        EMLIO_REFUSAL_PASSING,
        EMLIO_REFUSAL_MENDED, /* the store has changed its settings, so ask again at once */
    } verdict;
    char detail[768];
} emlio_refusal;

typedef struct emlio_far_ops {
    /* `query` is NULL, or encoded and sorted. */
    emlio_status (*address)(emlio_far *far, const char *path, const char *query, emlio_call *call,
                            emlio_error *err);
    /* May overrule the verdict that the status alone gave, and add detail. May be NULL. */
    void (*judge)(emlio_far *far, emlio_refusal *refusal);
    void (*free)(emlio_far *far);
    /* Adds to an error which server was asked. NULL if paths say that. */
    void (*name_server)(emlio_far *far, emlio_error *err);
} emlio_far_ops;

struct emlio_far {
    emlio_store store;
    const emlio_far_ops *ops;
    atomic_uint references;
    int64_t timeout;
    atomic_int_fast64_t latency; /* of a reply's first byte; 0 until one has come */
    atomic_bool has_read;        /* a read, and not just a probe or listing, has been allowed */
    emlio_mirrors *mirrors;      /* owned; NULL where all servers agree on versions */
};

/* Fills in all but the store's stat and list. */
void emlio_far_init(emlio_far *far, const emlio_far_ops *ops, int64_t timeout);
void emlio_far_release(emlio_far *far);

/* An object as a listing or a reply shows it. The ETag decides its version if there is one. */
emlio_stat emlio_far_file(uint64_t size, const char *etag, int64_t modified);
emlio_stat emlio_far_folder(const char *path);

/* These two take a location with their own scheme; see emlio_store_open. */
emlio_status emlio_s3_open(const char *location, int64_t timeout, emlio_far **far, char **path,
                           emlio_error *err);
emlio_status emlio_web_open(const char *location, int64_t timeout, emlio_far **far, char **path,
                            emlio_error *err);

#endif
