#include "store/store.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"

const emlio_store *emlio_store_retain(const emlio_store *store)
{
    if (store->ops->free)
        atomic_fetch_add(&((emlio_store *)store)->references, 1);
    return store;
}

void emlio_store_release(const emlio_store *store)
{
    emlio_store *counted = (emlio_store *)store;
    if (store && store->ops->free && atomic_fetch_sub(&counted->references, 1) == 1)
        store->ops->free(counted);
}

char *emlio_store_absolute_path(const emlio_store *store, const char *path)
{
    char *here = store->caps.local_paths && *path != '/' ? getcwd(NULL, 0) : NULL;
    char *whole = emlio_text_join_path(here ? here : "", path);
    free(here);
    return whole;
}

static const void *read_group(const emlio_range *range)
{
    const emlio_store *store = range->object->store;
    return store->read_group ? store->read_group : store;
}

emlio_status emlio_store_read(emlio_range *ranges, size_t count, const emlio_watch *watch,
                              size_t *failed, emlio_error *err)
{
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && read_group(&ranges[end]) == read_group(&ranges[first]))
            end++;
        size_t culprit = 0;
        emlio_status rc = ranges[first].object->store->ops->read(ranges + first, end - first, watch,
                                                                 &culprit, err);
        if (failed)
            *failed = first + culprit;
        if (rc != EMLIO_OK)
            return rc;
    }
    return EMLIO_OK;
}
