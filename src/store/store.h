/* Stores: where files are. A store lists folders and reads ranges of files, and knows no format.
 * Calls block, and may be made from many threads at once.
 *
 * A new store is one file that fills in emlio_store_ops, and one row of the table in registry.c. It
 * has to pass tests/stores/test_store_conformance.c. */
#ifndef EMLIO_STORE_STORE_H
#define EMLIO_STORE_STORE_H

#include <stdatomic.h>

#include "base/error.h"

typedef struct emlio_store emlio_store;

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
    /* 0 unless the store has `ctime`: that in nanoseconds, and a hash of the mode, owners and count
     * of links, which move the ctime and leave the content alone. */
    int64_t changed;
    uint64_t attributes;
    bool sequential; /* reading from a later place may cost as much as reading up to there */
    bool has_crc;    /* the store checks the file when all of it is read in order */
} emlio_stat;

/* An open file. Each store's own struct begins with this one. */
typedef struct emlio_object {
    const emlio_store *store; /* which must outlive it */
    int fd;                   /* for sendfile, or -1 */
} emlio_object;

typedef struct emlio_range {
    emlio_object *object;
    uint64_t offset;
    size_t size;
    uint8_t *into; /* NULL: only bring the range into a cache; needs an fd, or a caching store */
    size_t got;    /* set by the read; short at the file's end, or else restat tells why */
} emlio_range;

typedef emlio_status emlio_entry_visitor(void *context, const char *name, const emlio_stat *stat,
                                         emlio_error *err);

/* Links are followed. Messages name the path where the call has one.
 *
 * A store on a network retries transient errors, until its timeout goes by without progress.
 * Meanwhile it tells the `watch`, which may be NULL: a progress event whenever something useful has
 * happened, a warning for each error, and otherwise waiting events. Those can cancel the call. */
typedef struct emlio_store_ops {
    emlio_status (*stat)(const emlio_store *store, const char *path, const emlio_watch *watch,
                         emlio_stat *stat, emlio_error *err);
    /* Visits a folder's entries in any order, until the visitor fails. */
    emlio_status (*list)(const emlio_store *store, const char *path, const emlio_watch *watch,
                         emlio_entry_visitor *visit, void *context, emlio_error *err);
    /* EMLIO_EDATA if the fault is the file's (it is gone or forbidden), not the store's. A store
     * may leave it to restat to find that out. A wrapper may give its inner store's object, and if
     * it always does so, it needs none of the next three. */
    emlio_status (*open)(const emlio_store *store, const char *path, emlio_object **object,
                         emlio_error *err);
    /* What an open file is like now, or was in the replies to its reads. If those were not all of
     * one version, or it has gone, the version is one that it never had. EMLIO_EDATA, with `stat`
     * filled in, if the file is there but cannot be read, as when it is in cold storage. */
    emlio_status (*restat)(emlio_object *object, const emlio_watch *watch, emlio_stat *stat,
                           emlio_error *err);
    /* Reads one range or more, at once as far as the store can. They are all of one read group. On
     * failure `*failed` is the range. */
    emlio_status (*read)(emlio_range *ranges, size_t count, const emlio_watch *watch,
                         size_t *failed, emlio_error *err);
    void (*close)(emlio_object *object);

    /* The rest may be NULL. */

    /* For a store whose names cost less than its entries: as `list`, but the visitor's `stat` is
     * NULL, "." and ".." may be among the names, and a path that is no folder is empty. */
    emlio_status (*list_names)(const emlio_store *store, const char *path, const emlio_watch *watch,
                               emlio_entry_visitor *visit, void *context, emlio_error *err);
    /* How long it takes to begin a reply, in nanoseconds. */
    int64_t (*latency)(const emlio_store *store);
    /* Whether it keeps back any file of this size and CRC-32. A store that unpacks its files does
     * the same with their members. */
    bool (*withholds)(const emlio_store *store, uint64_t size, uint32_t crc);
    /* After the last release. A store without it lives for good, and counts no references. */
    void (*free)(emlio_store *store);
} emlio_store_ops;

/* What its users may assume of a store. One that wraps another starts from the other's. */
typedef struct emlio_store_caps {
    bool high_latency; /* each call costs a round trip, and a failure may take the whole timeout */
    bool cheap_reads;  /* reading costs no transfer and fills no cache */
    bool local_paths;  /* its paths are this machine's, and may be relative; otherwise URLs */
    bool ctime;        /* emlio_stat has `changed` and `attributes`, and restat gives the stamp */
    bool descriptors;  /* reading an object takes one of the process's file descriptors */
    bool shared_objects; /* an object may stay open for any threads, and not just for one */
} emlio_store_caps;

/* Each store's own struct begins with this one. */
struct emlio_store {
    const emlio_store_ops *ops;
    emlio_store_caps caps;
    /* Any address that is the same in stores whose objects can be read by one call. NULL if that
     * holds only for the store's own. */
    const void *read_group;
    atomic_uint references; /* begins at 1 */
};

/* The local file system, with whatever is mounted on it. */
extern const emlio_store emlio_file_store;

const emlio_store *emlio_store_retain(const emlio_store *store);
/* Accepts NULL. */
void emlio_store_release(const emlio_store *store);

static inline emlio_status emlio_store_stat(const emlio_store *store, const char *path,
                                            const emlio_watch *watch, emlio_stat *stat,
                                            emlio_error *err)
{
    return store->ops->stat(store, path, watch, stat, err);
}

static inline emlio_status emlio_store_list(const emlio_store *store, const char *path,
                                            const emlio_watch *watch, emlio_entry_visitor *visit,
                                            void *context, emlio_error *err)
{
    return store->ops->list(store, path, watch, visit, context, err);
}

/* The visitor's `stat` may be NULL. */
static inline emlio_status emlio_store_list_names(const emlio_store *store, const char *path,
                                                  const emlio_watch *watch,
                                                  emlio_entry_visitor *visit, void *context,
                                                  emlio_error *err)
{
    const emlio_store_ops *ops = store->ops;
    return (ops->list_names ? ops->list_names : ops->list)(store, path, watch, visit, context, err);
}

/* 0 if it has none to speak of, or has not been asked anything yet. */
static inline int64_t emlio_store_latency(const emlio_store *store)
{
    return store->ops->latency ? store->ops->latency(store) : 0;
}

/* The path in a form that a later chdir does no harm to, for free(). NULL if memory runs out. */
char *emlio_store_absolute_path(const emlio_store *store, const char *path);

static inline emlio_status emlio_object_open(const emlio_store *store, const char *path,
                                             emlio_object **object, emlio_error *err)
{
    return store->ops->open(store, path, object, err);
}

static inline emlio_status emlio_object_restat(emlio_object *object, const emlio_watch *watch,
                                               emlio_stat *stat, emlio_error *err)
{
    return object->store->ops->restat(object, watch, stat, err);
}

/* Accepts NULL. */
static inline void emlio_object_close(emlio_object *object)
{
    if (object)
        object->store->ops->close(object);
}

/* Reads any number of ranges, of any stores. Neighbours in the array that are of one read group are
 * read at once. `failed` may be NULL. */
emlio_status emlio_store_read(emlio_range *ranges, size_t count, const emlio_watch *watch,
                              size_t *failed, emlio_error *err);

/* Whether reading this byte would not have to wait. If it would, the kernel starts to fetch it. */
bool emlio_file_is_cached(int fd, uint64_t offset);

#endif
