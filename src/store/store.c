#include "store/store.h"

#include <strings.h>

#include "store/http_store.h"

static bool has_scheme(const char *location, const char *scheme)
{
    return strncasecmp(location, scheme, strlen(scheme)) == 0;
}

bool emlio_store_is_url(const char *location)
{
    return has_scheme(location, "s3://") || has_scheme(location, "http://") ||
           has_scheme(location, "https://");
}

emlio_status emlio_store_open(const char *location, int64_t timeout, const emlio_store **store,
                              char **path, emlio_error *err)
{
    if (!emlio_store_is_url(location)) {
        *store = &emlio_file_store;
        *path = strdup(location);
        return *path ? EMLIO_OK : emlio_fail_memory(err);
    }
    emlio_http_store *far;
    emlio_status rc = (has_scheme(location, "s3://") ? emlio_s3_open : emlio_web_open)(
        location, timeout, &far, path, err);
    if (rc == EMLIO_OK)
        *store = &far->store;
    return rc;
}

const emlio_store *emlio_store_retain(const emlio_store *store)
{
    if (store->retain)
        store->retain(store);
    return store;
}

void emlio_store_release(const emlio_store *store)
{
    if (store && store->release)
        store->release(store);
}

int64_t emlio_store_latency(const emlio_store *store)
{
    return store->latency ? store->latency(store) : 0;
}
