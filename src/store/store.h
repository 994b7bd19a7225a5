/* The byte seam: list, stat and ranged reads. A store knows no format. Calls block, and may be
 * made from many threads at once. */
#ifndef EMLIO_STORE_STORE_H
#define EMLIO_STORE_STORE_H

#include "base/error.h"

typedef enum emlio_entry_kind {
    EMLIO_ENTRY_FILE,
    EMLIO_ENTRY_FOLDER,
    EMLIO_ENTRY_OTHER, /* a dangling link, a pipe, a device */
} emlio_entry_kind;

typedef struct emlio_stat {
    emlio_entry_kind kind;
    uint64_t size;
    /* Changes when the content does. Guards reads. */
    uint64_t version;
    /* Also changes when the content might have, as after `cp -p`. Guards stored indexes. */
    uint64_t stamp;
    /* Equal for two paths to one entry. */
    uint64_t identity;
    int64_t modified; /* seconds since 1970, or below 0 if that is not known */
    /* Of a local file, and otherwise 0: its ctime in nanoseconds, and a hash of its mode, owners
     * and count of links, which move the ctime and leave the content alone. */
    int64_t changed;
    uint64_t attributes;
} emlio_stat;

/* An open file. Each store's own struct begins with this one. */
typedef struct emlio_object {
    int fd; /* for sendfile, or -1 */
} emlio_object;

typedef struct emlio_range {
    emlio_object *object;
    uint64_t offset;
    size_t size;
    uint8_t *into; /* NULL: only bring the range into the page cache; needs an fd */
    size_t got;    /* set by the read; short only at the file's end */
} emlio_range;

typedef emlio_status emlio_entry_visitor(void *context, const char *name, const emlio_stat *stat,
                                         emlio_error *err);

/* Links are followed. Messages name the path where the call has one.
 *
 * A far store retries faults that may pass, until its timeout goes by without progress. Meanwhile
 * it tells the `watch`, which may be NULL: a progress event whenever something useful has happened,
 * a warning for each fault, and otherwise waiting events. Those can cancel the call. */
typedef struct emlio_store {
    /* A read costs a round trip, and an open object holds no descriptor and belongs to one
     * thread. Objects of several far stores may be read together. */
    bool far;
    emlio_status (*stat)(const struct emlio_store *store, const char *path,
                         const emlio_watch *watch, emlio_stat *stat, emlio_error *err);
    /* Visits a folder's entries in any order, until the visitor fails. */
    emlio_status (*list)(const struct emlio_store *store, const char *path,
                         const emlio_watch *watch, emlio_entry_visitor *visit, void *context,
                         emlio_error *err);
    /* EMLIO_EDATA if the fault is the file's (it is gone or forbidden), not the store's. */
    emlio_status (*open)(const struct emlio_store *store, const char *path, emlio_object **object,
                         emlio_error *err);
    /* What an open file is like now, or was in the replies to its reads. If those were not all of
     * one version, or it has gone, the version is one that it never had. EMLIO_EDATA,
     * with `stat` filled in, if the file is there but cannot be read, as when it is archived. */
    emlio_status (*restat)(emlio_object *object, const emlio_watch *watch, emlio_stat *stat,
                           emlio_error *err);
    /* Reads all the ranges, at once as far as the store can. On failure `*failed` is the range. */
    emlio_status (*read)(emlio_range *ranges, size_t count, const emlio_watch *watch,
                         size_t *failed, emlio_error *err);
    void (*close)(emlio_object *object);

    bool cached; /* reading it fills a cache */
    /* NULL for a store that lives for good, and for one that has no latency to speak of. */
    void (*retain)(const struct emlio_store *store);
    void (*release)(const struct emlio_store *store);
    int64_t (*latency)(const struct emlio_store *store);
} emlio_store;

/* Puts something in front of the stores that a dataset is read through. */
typedef struct emlio_store_registry {
    /* Takes the store and the path that emlio_store_open gave, and replaces them. On failure they
     * stay as they are. */
    emlio_status (*wrap)(const struct emlio_store_registry *front, const emlio_store **store,
                         char **path, emlio_error *err);
} emlio_store_registry;

/* Whether a source names an object store: s3://, http:// or https://. */
bool emlio_store_is_url(const char *location);

/* Finds the store of a path or URL, without I/O. `*path`, for free(), is the location as that store
 * takes it: names are joined to it by slashes, it has no %XX escapes, and it is fit for messages,
 * since a password or query stays with the store. Braces and wildcards are kept. */
emlio_status emlio_store_open(const char *location, int64_t timeout, const emlio_store **store,
                              char **path, emlio_error *err);
const emlio_store *emlio_store_retain(const emlio_store *store);
/* Accepts NULL. Its objects must have been closed. */
void emlio_store_release(const emlio_store *store);

/* How long a far store takes to begin a reply, in nanoseconds. Otherwise 0. */
int64_t emlio_store_latency(const emlio_store *store);

/* The local file system, with whatever is mounted on it. */
extern const emlio_store emlio_file_store;

/* Whether reading this byte would not have to wait. If it would, the kernel starts to fetch it. */
bool emlio_file_is_cached(int fd, uint64_t offset);

#endif
