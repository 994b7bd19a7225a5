/* What the stores that speak HTTP have in common. Each one's own struct begins with
 * emlio_http_store. */
#ifndef EMLIO_STORE_HTTP_STORE_H
#define EMLIO_STORE_HTTP_STORE_H

#include <pthread.h>

#include "base/hashmap.h"
#include "http/client.h"
#include "store/registry.h"

typedef struct emlio_http_store emlio_http_store;

/* The version of each file that a store keeps to, where its servers may disagree. */
typedef struct emlio_mirrors {
    pthread_mutex_t lock;
    emlio_hashmap files; /* by the path's hash */
    bool alternating;
} emlio_mirrors;

/* A request as a store has addressed and signed it. */
typedef struct emlio_http_call {
    emlio_bytes url;
    emlio_strvec headers;
    const char *user, *password, *ca_bundle;
    bool follow;
    unsigned generation; /* of the settings that it was made with */
} emlio_http_call;

/* A reply with an error status, and what to make of it. */
typedef struct emlio_http_error {
    const emlio_http_reply *reply;
    emlio_span body; /* its start */
    unsigned generation;
    enum {
        EMLIO_HTTP_ERROR_PERMANENT,
        EMLIO_HTTP_ERROR_GONE,
        EMLIO_HTTP_ERROR_ARCHIVED,
        EMLIO_HTTP_ERROR_DENIED,    /* perhaps only until a key has been replaced */
        EMLIO_HTTP_ERROR_FORBIDDEN, /* to a key that is good */
        EMLIO_HTTP_ERROR_TRANSIENT,
        EMLIO_HTTP_ERROR_RETRY_NOW, /* the store has changed its settings, so ask again at once */
    } verdict;
    char detail[768];
} emlio_http_error;

typedef struct emlio_http_store_ops {
    /* As those of emlio_store_ops. */
    emlio_status (*stat)(const emlio_store *store, const char *path, const emlio_watch *watch,
                         emlio_stat *stat, emlio_error *err);
    emlio_status (*list)(const emlio_store *store, const char *path, const emlio_watch *watch,
                         emlio_entry_visitor *visit, void *context, emlio_error *err);
    /* `query` is NULL, or encoded and sorted after a "?". */
    emlio_status (*address)(emlio_http_store *http, const char *path, const char *query,
                            emlio_http_call *call, emlio_error *err);
    /* May overrule the verdict that the status alone gave, and add detail. May be NULL. */
    void (*classify)(emlio_http_store *http, emlio_http_error *error);
    void (*free)(emlio_http_store *http);
    /* Adds to an error which server was asked. NULL if paths say that. */
    void (*name_server)(emlio_http_store *http, emlio_error *err);
    bool has_mirrors; /* its servers may disagree on versions */
} emlio_http_store_ops;

struct emlio_http_store {
    emlio_store store;
    emlio_store_ops store_ops;
    const emlio_http_store_ops *ops;
    int64_t timeout;
    atomic_int_fast64_t latency; /* of a reply's first byte; 0 until one has come */
    atomic_bool has_read;        /* a read, and not just a probe or listing, has been allowed */
    emlio_mirrors mirrors;
};

/* From then on, emlio_store_release frees it. */
void emlio_http_store_init(emlio_http_store *http, const emlio_http_store_ops *ops,
                           int64_t timeout);

/* An object as a listing or a reply shows it. The ETag decides its version if there is one. */
emlio_stat emlio_http_file_stat(uint64_t size, const char *etag, int64_t modified);
emlio_stat emlio_http_folder_stat(const char *path);

emlio_store_opener emlio_s3_open, emlio_web_open;

#endif
