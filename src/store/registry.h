/* Finds the store that a path or URL names. Any thread. */
#ifndef EMLIO_STORE_REGISTRY_H
#define EMLIO_STORE_REGISTRY_H

#include "base/strvec.h"
#include "store/store.h"

/* As emlio_store_open, given the `context` of its row. */
typedef emlio_status emlio_store_opener(void *context, const char *location, int64_t timeout,
                                        const emlio_store **store, char **path, emlio_error *err);

typedef struct emlio_store_scheme {
    const char *name; /* "s3" for s3://, in any case; "" for a local path */
    emlio_store_opener *open;
    /* Adds the local files that its keys are read from, so that a daemon never serves them. False
     * if memory runs out. May be NULL. */
    bool (*add_secret_files)(emlio_strvec *paths);
    void *context;
} emlio_store_scheme;

/* What a higher layer adds to the built-in stores. It must outlive the calls that it is given to,
 * and NULL adds nothing. */
typedef struct emlio_store_registry {
    /* Looked at before the built-in rows, so they may replace one. */
    const emlio_store_scheme *schemes;
    size_t scheme_count;
    /* Puts a store, such as a cache, in front of each one that is opened. It takes the store and
     * the path and replaces them; on failure they stay as they are. May be NULL. */
    emlio_status (*wrap)(void *context, const emlio_store **store, char **path, emlio_error *err);
    void *context;
    bool archives_as_files; /* unless a slash follows the name */
} emlio_store_registry;

/* `*path`, for free(), is the location as its store takes it: names are joined to it by slashes, it
 * has no %XX escapes, and it is fit for messages, since a password or query stays with the store.
 * Braces and wildcards are kept. An archive that it names is shown as a folder. Sets nothing on
 * failure. */
emlio_status emlio_store_open(const emlio_store_registry *registry, const char *location,
                              int64_t timeout, const emlio_store **store, char **path,
                              emlio_error *err);

/* Whether it begins with a scheme and "://". */
bool emlio_store_is_url(const char *location);

/* Of all the built-in stores. */
bool emlio_store_add_secret_files(emlio_strvec *paths);

#endif
