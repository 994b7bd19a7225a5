#include "store/registry.h"

#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/util.h"
#include "http/url.h"
#include "store/aws_config.h"
#include "store/file.h"
#include "store/http_store.h"
#include "store/zip.h"

static const emlio_store_scheme built_in[] = {
    {.name = "", .open = emlio_file_store_open},
    {.name = "s3", .open = emlio_s3_open, .add_secret_files = emlio_aws_add_files},
    {.name = "http", .open = emlio_web_open},
    {.name = "https", .open = emlio_web_open},
};

/* Files that are read as folders, by a store that wraps the one that they lie in. */
static const struct {
    const char *extension;
    emlio_status (*wrap)(const emlio_store **store, emlio_error *err);
} archives[] = {
    {EMLIO_ZIP_EXTENSION, emlio_zip_wrap},
};

/* Whether a name in the path ends so, perhaps within braces. With `slash`, one must follow it. */
static bool has_extension(const char *path, const char *extension, bool slash)
{
    for (const char *at = path; (at = strcasestr(at, extension)); at++) {
        const char *next = at + strlen(extension);
        if (slash ? *next == '/' || (strspn(next, ",}") && strstr(next, "}/"))
                  : strchr("/,}", *next) != NULL)
            return true;
    }
    return false;
}

/* NULL after the last. */
static const emlio_store_scheme *scheme_at(const emlio_store_registry *registry, size_t number)
{
    size_t added = registry ? registry->scheme_count : 0;
    if (number < added)
        return &registry->schemes[number];
    return number - added < EMLIO_COUNT(built_in) ? &built_in[number - added] : NULL;
}

static const emlio_store_scheme *find_scheme(const emlio_store_registry *registry, const char *name,
                                             size_t length)
{
    const emlio_store_scheme *scheme;
    for (size_t i = 0; (scheme = scheme_at(registry, i)); i++)
        if (strlen(scheme->name) == length && strncasecmp(scheme->name, name, length) == 0)
            break;
    return scheme;
}

static emlio_status fail_unknown(const emlio_store_registry *registry, const char *location,
                                 emlio_error *err)
{
    emlio_bytes known = {0};
    const emlio_store_scheme *scheme;
    for (size_t i = 0; (scheme = scheme_at(registry, i)); i++) {
        if (!*scheme->name)
            continue;
        emlio_bytes_add_text(&known, scheme_at(registry, i + 1) ? ", " : " or ");
        emlio_bytes_add_text(&known, scheme->name);
        emlio_bytes_add_text(&known, "://");
    }
    emlio_error_set(err, EMLIO_EINVAL,
                    "%.*s:// sources cannot be read here: use a path%s, through a gateway if need "
                    "be (docs/reference/stores.md)",
                    (int)emlio_http_scheme_length(location), location,
                    known.failed ? "" : (const char *)known.data);
    emlio_bytes_free(&known);
    return EMLIO_EINVAL;
}

emlio_status emlio_store_open(const emlio_store_registry *registry, const char *location,
                              int64_t timeout, const emlio_store **store_out, char **path_out,
                              emlio_error *err)
{
    const emlio_store_scheme *scheme =
        find_scheme(registry, location, emlio_http_scheme_length(location));
    /* A local folder's name may end in a colon. */
    if (!scheme && lstat(location, &(struct stat){0}) == 0)
        scheme = find_scheme(registry, "", 0);
    if (!scheme)
        return fail_unknown(registry, location, err);

    const emlio_store *store;
    char *path;
    emlio_status rc = scheme->open(scheme->context, location, timeout, &store, &path, err);
    if (rc != EMLIO_OK)
        return rc;
    for (size_t i = 0; i < EMLIO_COUNT(archives) && rc == EMLIO_OK; i++)
        if (has_extension(path, archives[i].extension, registry && registry->archives_as_files))
            rc = archives[i].wrap(&store, err);
    if (rc == EMLIO_OK && registry && registry->wrap)
        rc = registry->wrap(registry->context, &store, &path, err);
    if (rc != EMLIO_OK) {
        emlio_store_release(store);
        free(path);
        return rc;
    }
    *store_out = store;
    *path_out = path;
    return EMLIO_OK;
}

bool emlio_store_is_url(const char *location)
{
    return emlio_http_scheme_length(location) > 0;
}

bool emlio_store_add_secret_files(emlio_strvec *paths)
{
    for (size_t i = 0; i < EMLIO_COUNT(built_in); i++)
        if (built_in[i].add_secret_files && !built_in[i].add_secret_files(paths))
            return false;
    return true;
}
