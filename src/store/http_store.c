/* Reading ranges. Neighbours in one object become one request, and a long range becomes several;
 * all of them are under way at once. */
#include "store/http_store.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/util.h"
#include "http/client_pool.h"
#include "store/http_fetch.h"

/* A gap is read, and thrown away, if that costs less than another request. */
#define MAX_GAP (32 * EMLIO_KIB)
#define MAX_RUN (2 * EMLIO_MIB)

typedef struct http_object {
    emlio_object object;
    emlio_http_store *http;
    emlio_observed_stat seen;
    char path[];
} http_object;

/* One request, and the ranges that it serves in whole or in part. */
typedef struct range_run {
    emlio_fetch fetch;
    emlio_range **ranges;
    size_t count;
} range_run;

emlio_stat emlio_http_file_stat(uint64_t size, const char *etag, int64_t modified)
{
    etag += emlio_text_starts(etag, "W/") ? strlen("W/") : 0;
    etag += *etag == '"';
    size_t length = strcspn(etag, "\"");
    /* The reply to a read of an empty object has neither. */
    uint64_t version = size == 0    ? 0
                       : length > 0 ? emlio_hash_bytes(size, etag, length)
                                    : emlio_hash_number(size, (uint64_t)modified);
    /* With only its size to go by, it might have changed at any time. */
    bool blind = size > 0 && length == 0 && modified < 0;
    uint64_t now = blind ? (uint64_t)emlio_read_clock(CLOCK_REALTIME) : 0;
    return (emlio_stat){EMLIO_ENTRY_FILE, size, version, version ^ now, .modified = modified};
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
    *object = (http_object){{store, -1}, (emlio_http_store *)store, .seen = {false}};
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
        emlio_fetch probe = emlio_fetch_probe(self->http, self->path);
        rc = emlio_fetch_one(&probe, watch, err);
        self->seen = probe.seen;
    }
    *stat = self->seen.stat;
    return rc == EMLIO_OK && self->seen.archived ? emlio_fail(err, EMLIO_EDATA, EMLIO_ARCHIVED)
                                                 : rc;
}

static void scatter(emlio_fetch *fetch, uint64_t offset, emlio_span data)
{
    const range_run *r = EMLIO_CONTAINER(fetch, range_run, fetch);
    for (size_t i = 0; i < r->count && r->ranges[i]->offset < offset + data.size; i++) {
        emlio_range *range = r->ranges[i];
        uint64_t first = EMLIO_MAX(offset, range->offset);
        uint64_t end = EMLIO_MIN(offset + data.size, range->offset + range->size);
        if (first >= end)
            continue;
        memcpy(range->into + (first - range->offset), data.data + (first - offset), end - first);
        range->got += end - first;
    }
}

static int by_place(const void *left, const void *right)
{
    const emlio_range *a = *(emlio_range *const *)left, *b = *(emlio_range *const *)right;
    if (a->object != b->object)
        return (uintptr_t)a->object < (uintptr_t)b->object ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Adds the runs of the first range and its neighbours, and returns how many ranges that was. */
static size_t add_runs(emlio_range **ranges, size_t count, emlio_bytes *runs)
{
    const http_object *object = (http_object *)ranges[0]->object;
    uint64_t first = ranges[0]->offset, end = first + ranges[0]->size;
    size_t taken = 1;
    for (; taken < count && ranges[taken]->object == ranges[0]->object &&
           ranges[taken]->offset <= end + MAX_GAP;
         taken++)
        end = EMLIO_MAX(end, ranges[taken]->offset + ranges[taken]->size);
    uint64_t step = emlio_div_up(end - first, emlio_div_up(end - first, MAX_RUN));
    for (; first < end; first += step) {
        range_run next = {{object->http, object->path, .first = first,
                           .end = EMLIO_MIN(first + step, end), .deliver = scatter},
                          ranges,
                          taken};
        emlio_bytes_add(runs, &next, sizeof next);
    }
    return taken;
}

static emlio_status fetch_runs(range_run *runs, size_t count, const emlio_watch *watch,
                               const emlio_range **failed_range, emlio_error *err)
{
    emlio_fetch **fetches = calloc(count + 1, sizeof(emlio_fetch *));
    if (!fetches)
        return emlio_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        fetches[i] = &runs[i].fetch;
    size_t failed = 0;
    emlio_status rc = emlio_fetch_all(fetches, count, watch, &failed, err);
    if (rc != EMLIO_OK && failed < count)
        *failed_range = runs[failed].ranges[0];
    for (size_t i = 0; i < count; i++) {
        emlio_observed_stat *seen = &((http_object *)runs[i].ranges[0]->object)->seen;
        if (runs[i].fetch.seen.any)
            emlio_observed_stat_add(seen, runs[i].fetch.seen.stat);
        seen->archived |= runs[i].fetch.seen.archived;
    }
    free(fetches);
    return rc;
}

static emlio_status http_read(emlio_range *ranges, size_t count, const emlio_watch *watch,
                              size_t *failed, emlio_error *err)
{
    *failed = 0;
    emlio_range **sorted = calloc(count + 1, sizeof(emlio_range *));
    if (!sorted)
        return emlio_fail_memory(err);
    size_t wanted = 0;
    for (size_t i = 0; i < count; i++) {
        ranges[i].got = 0;
        if (ranges[i].size > 0)
            sorted[wanted++] = &ranges[i];
    }
    qsort(sorted, wanted, sizeof(emlio_range *), by_place);
    emlio_bytes runs = {0};
    for (size_t i = 0; i < wanted;)
        i += add_runs(sorted + i, wanted - i, &runs);
    const emlio_range *failed_range = ranges;
    emlio_status rc = runs.failed
                          ? emlio_fail_memory(err)
                          : fetch_runs((range_run *)(void *)runs.data,
                                       runs.size / sizeof(range_run), watch, &failed_range, err);
    *failed = (size_t)(failed_range - ranges);
    emlio_bytes_free(&runs);
    free(sorted);
    return rc;
}

static emlio_status http_stat(const emlio_store *store, const char *path, const emlio_watch *watch,
                              emlio_stat *stat, emlio_error *err)
{
    emlio_http_store *http = (emlio_http_store *)store;
    return http->ops->stat(http, path, watch, stat, err);
}

static emlio_status http_list(const emlio_store *store, const char *path, const emlio_watch *watch,
                              emlio_entry_visitor *visit, void *context, emlio_error *err)
{
    emlio_http_store *http = (emlio_http_store *)store;
    return http->ops->list(http, path, watch, visit, context, err);
}

static int64_t http_latency(const emlio_store *store)
{
    return atomic_load(&((emlio_http_store *)store)->latency);
}

static void http_free(emlio_store *store)
{
    emlio_http_store *http = (emlio_http_store *)store;
    emlio_mirrors_free(http->mirrors);
    http->ops->free(http);
    emlio_http_pool_release();
}

void emlio_http_store_init(emlio_http_store *http, const emlio_http_store_ops *ops, int64_t timeout)
{
    static const emlio_store_ops store_ops = {.stat = http_stat,
                                              .list = http_list,
                                              .open = http_open,
                                              .restat = http_restat,
                                              .read = http_read,
                                              .close = http_close,
                                              .latency = http_latency,
                                              .free = http_free};
    /* One call can have requests to any servers under way. */
    *http = (emlio_http_store){.store = {.ops = &store_ops,
                                         .caps.high_latency = true,
                                         .read_group = &store_ops,
                                         .references = 1},
                               .ops = ops,
                               .timeout = timeout};
    emlio_http_pool_retain();
}
