/* Reading ranges. Neighbours in one object become one request, and a long range becomes several;
 * all of them are under way at once. */
#include "store/http_store.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/util.h"
#include "base/vec.h"
#include "store/http_fetch.h"

/* A gap is read, and thrown away, if that costs less than another request. */
#define MAX_GAP (32 * EMLIO_KIB)
#define MAX_REQUEST (2 * EMLIO_MIB)

typedef struct http_object {
    emlio_object object;
    emlio_observed_stat seen;
    char path[];
} http_object;

typedef EMLIO_VEC(emlio_fetch) fetch_list;

emlio_stat emlio_http_file_stat(uint64_t size, const char *etag, int64_t modified)
{
    etag += emlio_text_starts(etag, "W/") ? strlen("W/") : 0;
    etag += *etag == '"';
    size_t length = strcspn(etag, "\"");
    /* The reply to a read of an empty object has neither. */
    uint64_t version = 0;
    if (size > 0)
        version = length > 0 ? emlio_hash_bytes(size, etag, length)
                             : emlio_hash_number(size, (uint64_t)modified);
    /* With only its size to go by, it might have changed at any time. */
    bool blind = size > 0 && length == 0 && modified < 0;
    uint64_t now = blind ? (uint64_t)emlio_read_clock(CLOCK_REALTIME) : 0;
    return (emlio_stat){.kind = EMLIO_ENTRY_FILE,
                        .size = size,
                        .version = version,
                        .stamp = version ^ now,
                        .modified = modified};
}

emlio_stat emlio_http_folder_stat(const char *path)
{
    return (emlio_stat){EMLIO_ENTRY_FOLDER, .identity = emlio_hash_bytes(0, path, strlen(path))};
}

static emlio_status http_open(const emlio_store *store, const char *path, emlio_object **out,
                              emlio_error *err)
{
    http_object *object = malloc(sizeof *object + strlen(path) + 1);
    if (!object)
        return emlio_fail_memory(err);
    *object = (http_object){.object = {store, -1}};
    memcpy(object->path, path, strlen(path) + 1);
    *out = &object->object;
    return EMLIO_OK;
}

static void http_close(emlio_object *object)
{
    free(object);
}

static emlio_status http_restat(emlio_object *object, const emlio_watch *watch, emlio_stat *stat,
                                emlio_error *err)
{
    http_object *self = (http_object *)object;
    emlio_status rc = EMLIO_OK;
    if (!self->seen.any) {
        emlio_fetch probe = emlio_fetch_probe(object->store, self->path);
        rc = emlio_fetch_one(&probe, watch, err);
        self->seen = probe.seen;
    }
    *stat = self->seen.stat;
    return rc == EMLIO_OK && self->seen.archived ? emlio_fail(err, EMLIO_EDATA, EMLIO_ARCHIVED)
                                                 : rc;
}

static int by_place(const void *left, const void *right)
{
    const emlio_range *a = *(emlio_range *const *)left, *b = *(emlio_range *const *)right;
    if (a->object != b->object)
        return (uintptr_t)a->object < (uintptr_t)b->object ? -1 : 1;
    return EMLIO_COMPARE(a->offset, b->offset);
}

/* Adds the fetches of the first range and its neighbours, and returns how many ranges that was. */
static size_t add_fetches(emlio_range **ranges, size_t count, fetch_list *fetches)
{
    const http_object *object = (http_object *)ranges[0]->object;
    uint64_t first = ranges[0]->offset, end = first + ranges[0]->size;
    size_t taken = 1;
    for (; taken < count && ranges[taken]->object == ranges[0]->object &&
           ranges[taken]->offset <= end + MAX_GAP;
         taken++)
        end = EMLIO_MAX(end, ranges[taken]->offset + ranges[taken]->size);
    uint64_t step = emlio_div_up(end - first, emlio_div_up(end - first, MAX_REQUEST));
    emlio_fetch fetch = {.http = (emlio_http_store *)object->object.store,
                         .path = object->path,
                         .ranges = ranges,
                         .range_count = taken};
    for (fetch.first = first; fetch.first < end; fetch.first += step) {
        fetch.end = EMLIO_MIN(fetch.first + step, end);
        EMLIO_VEC_PUSH(fetches, fetch);
    }
    return taken;
}

static emlio_status http_read(emlio_range *ranges, size_t count, const emlio_watch *watch,
                              size_t *failed, emlio_error *err)
{
    EMLIO_VEC(emlio_range *) sorted = {0};
    for (emlio_range *range = ranges; range < ranges + count; range++) {
        range->got = 0;
        if (range->size > 0)
            EMLIO_VEC_PUSH(&sorted, range);
    }
    EMLIO_VEC_SORT(&sorted, by_place);
    fetch_list fetches = {0};
    for (size_t i = 0; i < sorted.count;)
        i += add_fetches(sorted.items + i, sorted.count - i, &fetches);
    size_t culprit = 0;
    emlio_status rc = sorted.failed || fetches.failed
                          ? emlio_fail_memory(err)
                          : emlio_fetch_all(fetches.items, fetches.count, watch, &culprit, err);
    if (culprit < fetches.count)
        *failed = (size_t)(fetches.items[culprit].ranges[0] - ranges);
    EMLIO_VEC_EACH (fetch, &fetches) {
        emlio_observed_stat *seen = &((http_object *)fetch->ranges[0]->object)->seen;
        if (fetch->seen.any)
            emlio_observed_stat_add(seen, fetch->seen.stat);
        seen->archived |= fetch->seen.archived;
    }
    free(fetches.items);
    free(sorted.items);
    return rc;
}

static int64_t http_latency(const emlio_store *store)
{
    return atomic_load(&((emlio_http_store *)store)->latency);
}

static void http_free(emlio_store *store)
{
    emlio_http_store *http = (emlio_http_store *)store;
    emlio_mirrors_free(&http->mirrors);
    http->ops->free(http);
    emlio_http_pool_release();
}

void emlio_http_store_init(emlio_http_store *http, const emlio_http_store_ops *ops, int64_t timeout)
{
    /* One call can have requests to any servers under way. */
    static const char any_server;
    *http = (emlio_http_store){.store = {.ops = &http->store_ops,
                                         .caps.high_latency = true,
                                         .read_group = &any_server,
                                         .references = 1},
                               .store_ops = {.stat = ops->stat,
                                             .list = ops->list,
                                             .open = http_open,
                                             .restat = http_restat,
                                             .read = http_read,
                                             .close = http_close,
                                             .latency = http_latency,
                                             .free = http_free},
                               .ops = ops,
                               .timeout = timeout,
                               .mirrors.lock = PTHREAD_MUTEX_INITIALIZER};
    emlio_http_pool_retain();
}
