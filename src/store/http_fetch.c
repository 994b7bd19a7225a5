/* A fetch keeps its slot from its first attempt to its last, so a server that asks for less
 * traffic gets less. An attempt asks only for the bytes that are still missing.
 *
 * Progress is a fetch ending, or a reply reaching further into its object than any before it. */
#include "store/http_fetch.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/backoff.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/util.h"
#include "base/watch.h"
#include "http/url.h"

#define MIN_DELAY (50 * EMLIO_MS)
#define MAX_DELAY (5 * EMLIO_SECOND)
#define FIRST_STALL_TIMEOUT (3 * EMLIO_SECOND)
#define MAX_DOCUMENT EMLIO_GIB
#define MAX_ERROR_BODY (8 * EMLIO_KIB)

enum {
    MAX_DOUBLINGS = 10,
    MAX_INSTANT_RETRIES = 4,
    MAX_BUSY_REPLIES = 4,
};

/* A web store keeps to one copy of each file. An ETag means something only on the server that made
 * it, so mirrors and the servers behind a load balancer give other versions for the same bytes. A
 * reply of another version is therefore asked for again, and the file has changed only if the
 * version that was seen first does not come back.
 *
 * A changed file costs this many requests, once. Where versions are known to alternate, even one
 * server in eight is missed only by one request in 10^14. */
enum {
    TRIES = 32,
    TRIES_AMONG_MIRRORS = 256
};

typedef struct known_file {
    uint64_t size, version;
    char *target;
    bool replaced; /* so a request that meets this version late is no sign of mirrors */
} known_file;

void emlio_mirrors_free(emlio_mirrors *mirrors)
{
    for (size_t i = 0; i < mirrors->files.capacity; i++) {
        known_file *c = mirrors->files.slots[i].value.pointer;
        if (c)
            free(c->target);
        free(c);
    }
    emlio_hashmap_free(&mirrors->files);
    pthread_mutex_destroy(&mirrors->lock);
}

static known_file *find_file(const emlio_mirrors *mirrors, const char *path)
{
    return emlio_hashmap_get(&mirrors->files, emlio_hash_bytes(0, path, strlen(path))).pointer;
}

/* Whether to take a reply that shows `stat`, after `rejected` replies to the same request were not
 * taken. If so, that is the file's version from now on. */
static bool accept_version(emlio_mirrors *mirrors, const char *path, const emlio_stat *stat,
                           unsigned rejected)
{
    pthread_mutex_lock(&mirrors->lock);
    known_file *known = find_file(mirrors, path);
    bool accepted = true;
    if (!known) {
        uint64_t key = emlio_hash_bytes(0, path, strlen(path));
        known = malloc(sizeof *known);
        if (known && emlio_hashmap_put(&mirrors->files, key, emlio_hashmap_pointer(known)))
            *known = (known_file){.size = stat->size, .version = stat->version};
        else
            free(known);
    } else if (known->version == stat->version) {
        mirrors->alternating |= rejected > 0 && !known->replaced;
    } else if (known->size == stat->size &&
               rejected < (mirrors->alternating ? TRIES_AMONG_MIRRORS : TRIES)) {
        accepted = false;
    } else {
        free(known->target);
        *known = (known_file){.size = stat->size, .version = stat->version, .replaced = true};
    }
    pthread_mutex_unlock(&mirrors->lock);
    return accepted;
}

/* Where redirects led to an accepted reply; NULL forgets it. Without memory nothing is kept. */
static void set_target(emlio_mirrors *mirrors, const char *path, const char *url)
{
    pthread_mutex_lock(&mirrors->lock);
    known_file *c = find_file(mirrors, path);
    if (c) {
        free(c->target);
        c->target = url ? strdup(url) : NULL;
    }
    pthread_mutex_unlock(&mirrors->lock);
}

typedef struct fetch_batch {
    emlio_http *client;
    const emlio_watch *watch;
    bool progressed;
    emlio_error last_error;
    size_t failed;
} fetch_batch;

typedef struct fetch_slot {
    emlio_http_exchange exchange;
    fetch_batch *batch;
    emlio_fetch *fetch; /* NULL if the slot is free */
    size_t number;
    uint64_t next, reached; /* the first byte still wanted; the furthest that any reply came */
    unsigned failures, stalls, instant_retries, rejections;
    emlio_backoff backoff;
    bool distrusts_target; /* an attempt there has failed */
    int64_t due;           /* of the next attempt, or 0 while one is under way */

    /* Of the attempt. */
    int64_t began;
    unsigned generation;
    bool examined, successful;
    bool to_target, other_copy; /* it skips the redirects; its reply is not of the known version */
    const char *flaw;
    uint64_t asked, at; /* the first byte that it asked for; that of the body's next part */
    emlio_bytes body;
} fetch_slot;

void emlio_observed_stat_add(emlio_observed_stat *seen, emlio_stat stat)
{
    if (!seen->any || stat.kind != EMLIO_ENTRY_FILE)
        seen->stat = stat;
    else if (seen->stat.version != stat.version)
        seen->stat.version = emlio_hash_number(seen->stat.version, stat.version);
    seen->any = true;
}

/* It follows a fall at once and a rise slowly, so that queues in the server count for little. */
static void note_latency(emlio_http_store *http, int64_t took)
{
    int64_t known = atomic_load(&http->latency);
    atomic_store(&http->latency, known == 0 || took < known ? took : known + (took - known) / 256);
}

static void take_version(fetch_slot *s, emlio_stat stat)
{
    emlio_fetch *fetch = s->fetch;
    emlio_http_store *http = fetch->http;
    s->other_copy = http->ops->has_mirrors &&
                    !accept_version(&http->mirrors, fetch->path, &stat, s->rejections);
    if (s->other_copy)
        return;
    s->rejections = 0;
    emlio_observed_stat_add(&fetch->seen, stat);
    if (fetch->ranges)
        atomic_store_explicit(&http->has_read, true, memory_order_relaxed);
}

static void examine_header(fetch_slot *s)
{
    const emlio_http_reply *reply = &s->exchange.reply;
    emlio_fetch *fetch = s->fetch;
    s->examined = true;
    s->successful = reply->status == 200 || (reply->status == 206 && !fetch->parse);
    if (!s->successful)
        return;
    note_latency(fetch->http, emlio_now() - s->began);
    int64_t size = reply->status == 206 ? reply->total : reply->length;
    s->at = reply->status == 206 ? (uint64_t)reply->first : 0;
    if (fetch->parse)
        return;
    static const char *const pages[] = {".html", ".htm", NULL};
    if (s->at > s->next)
        s->flaw = "the server sends another range than was asked for";
    else if (reply->status == 200 && reply->html && !emlio_text_ends_any(fetch->path, pages))
        s->flaw = "the server sends a web page in place of the file, as a proxy or a login does";
    else if (size >= 0)
        take_version(s, emlio_http_file_stat((uint64_t)size, reply->etag, reply->modified));
    else
        s->flaw = "the server does not tell the file's size";
}

static void scatter(const emlio_fetch *fetch, uint64_t offset, emlio_span data)
{
    for (size_t i = 0; i < fetch->range_count && fetch->ranges[i]->offset < offset + data.size;
         i++) {
        emlio_range *range = fetch->ranges[i];
        uint64_t first = EMLIO_MAX(offset, range->offset);
        uint64_t end = EMLIO_MIN(offset + data.size, range->offset + range->size);
        if (first >= end)
            continue;
        memcpy(range->into + (first - range->offset), data.data + (first - offset), end - first);
        range->got += end - first;
    }
}

static bool receive(emlio_http_exchange *exchange, emlio_span data)
{
    fetch_slot *s = EMLIO_CONTAINER(exchange, fetch_slot, exchange);
    emlio_fetch *fetch = s->fetch;
    if (!s->examined)
        examine_header(s);
    if (s->flaw || s->other_copy)
        return false;
    uint64_t first = s->at;
    s->at += data.size;
    if (s->successful && s->at > s->reached) {
        s->reached = s->at;
        s->batch->progressed = true;
    }
    if (!s->successful || fetch->parse) {
        emlio_bytes_add(&s->body, data.data, data.size);
        return !s->body.failed && s->body.size <= (s->successful ? MAX_DOCUMENT : MAX_ERROR_BODY);
    }
    /* A server that ignores Range sends the object from its start. */
    uint64_t end = EMLIO_MIN(s->at, fetch->end);
    if (end > s->next) {
        scatter(fetch, s->next, (emlio_span){data.data + (s->next - first), end - s->next});
        s->next = end;
    }
    return s->at <= fetch->end;
}

static size_t origin_length(const char *url)
{
    size_t start = emlio_http_scheme_length(url) + strlen("://");
    return start + strcspn(url + start, "/?");
}

/* A read goes straight to where the file's redirects led. A probe asks where they lead now. */
static bool use_target(const fetch_slot *s, emlio_http_call *call)
{
    const emlio_fetch *fetch = s->fetch;
    if (!fetch->http->ops->has_mirrors || !fetch->ranges || s->distrusts_target || call->url.failed)
        return false;
    emlio_mirrors *mirrors = &fetch->http->mirrors;
    pthread_mutex_lock(&mirrors->lock);
    const known_file *known = find_file(mirrors, fetch->path);
    const char *target = known ? known->target : NULL, *own = (const char *)call->url.data;
    if (target) {
        if (origin_length(target) != origin_length(own) ||
            strncmp(target, own, origin_length(own)) != 0)
            call->user = call->password = NULL;
        call->url.size = 0;
        emlio_bytes_add_text(&call->url, target);
    }
    pthread_mutex_unlock(&mirrors->lock);
    return target != NULL;
}

static emlio_status attempt(fetch_slot *s, emlio_error *err)
{
    const emlio_fetch *fetch = s->fetch;
    emlio_http_call call = {0};
    emlio_status rc = fetch->http->ops->address(fetch->http, fetch->path, fetch->query, &call, err);
    s->to_target = rc == EMLIO_OK && use_target(s, &call);
    char range[64];
    snprintf(range, sizeof range, "Range: bytes=%" PRIu64 "-%" PRIu64, s->next, fetch->end - 1);
    if (rc == EMLIO_OK &&
        (call.url.failed || !emlio_strvec_add(&call.headers, "Accept-Encoding: identity") ||
         (!fetch->parse && !emlio_strvec_add(&call.headers, range))))
        rc = emlio_fail_memory(err);
    /* A stalled connection is soon given up for another; a slow server then gets longer. */
    int64_t stall_timeout = EMLIO_MIN(fetch->http->timeout / 4, FIRST_STALL_TIMEOUT)
                            << EMLIO_MIN(s->stalls, MAX_DOUBLINGS);
    emlio_http_request request = {.url = (const char *)call.url.data,
                                  .headers = emlio_strvec_view(&call.headers).items,
                                  .user = call.user,
                                  .password = call.password,
                                  .stall_timeout = stall_timeout,
                                  .follow = call.follow,
                                  .ca_bundle = call.ca_bundle};
    s->due = 0;
    s->began = emlio_now();
    s->generation = call.generation;
    s->examined = s->successful = s->other_copy = false;
    s->flaw = NULL;
    s->asked = s->next;
    s->body.size = 0;
    if (rc == EMLIO_OK)
        rc = emlio_http_start(s->batch->client, &request, &s->exchange, err);
    emlio_bytes_free(&call.url);
    emlio_strvec_free(&call.headers);
    return rc;
}

static emlio_status finish(fetch_slot *s)
{
    s->fetch = NULL;
    s->batch->progressed = true;
    return EMLIO_OK;
}

/* An attempt that brought some bytes is followed by the next at once. */
static emlio_status retry(fetch_slot *s, emlio_status status, const char *cause)
{
    emlio_error_set(&s->batch->last_error, status, "%s", cause);
    s->batch->failed = s->number;
    s->due = emlio_now();
    if (s->next > s->asked) {
        s->failures = 0;
        emlio_backoff_reset(&s->backoff);
        return EMLIO_OK;
    }
    s->failures++;
    int64_t delay = emlio_backoff_next(&s->backoff);
    s->due += EMLIO_MAX(delay, s->exchange.reply.retry_after);
    emlio_watch_log(s->batch->watch, EMLIO_EVENT_WARNING, "%s: %s", s->fetch->path, cause);
    return EMLIO_OK;
}

/* S3's code and Azure's, which a presigned URL gets too. */
static bool is_archived(emlio_span body)
{
    static const char s3[] = "<Code>InvalidObjectState<", azure[] = "<Code>BlobArchived<";
    return body.size > 0 && (memmem(body.data, body.size, s3, strlen(s3)) ||
                             memmem(body.data, body.size, azure, strlen(azure)));
}

static emlio_status handle_error(fetch_slot *s, emlio_error *err)
{
    emlio_fetch *fetch = s->fetch;
    int status = s->exchange.reply.status;
    emlio_http_error error = {.reply = &s->exchange.reply,
                              .body = emlio_bytes_span(&s->body),
                              .generation = s->generation,
                              .verdict = EMLIO_HTTP_ERROR_PERMANENT};
    if (status == 404 || status == 410)
        error.verdict = EMLIO_HTTP_ERROR_GONE;
    else if (!fetch->parse && is_archived(error.body))
        error.verdict = EMLIO_HTTP_ERROR_ARCHIVED;
    else if (status == 401 || status == 403)
        error.verdict = EMLIO_HTTP_ERROR_DENIED;
    else if (status == 408 || status == 429 || (status >= 500 && status != 501))
        error.verdict = EMLIO_HTTP_ERROR_TRANSIENT;
    if (fetch->http->ops->classify)
        fetch->http->ops->classify(fetch->http, &error);
    char cause[sizeof error.detail + 64];
    snprintf(cause, sizeof cause, "the server answers %d%s%s", status, *error.detail ? ": " : "",
             error.detail);

    fetch->seen.archived = error.verdict == EMLIO_HTTP_ERROR_ARCHIVED;
    if (fetch->seen.archived || (error.verdict == EMLIO_HTTP_ERROR_GONE && !fetch->parse)) {
        emlio_observed_stat_add(&fetch->seen, (emlio_stat){.kind = EMLIO_ENTRY_OTHER});
        return finish(s);
    }
    if (error.verdict == EMLIO_HTTP_ERROR_RETRY_NOW && s->instant_retries++ < MAX_INSTANT_RETRIES)
        return attempt(s, err);
    if (error.verdict == EMLIO_HTTP_ERROR_TRANSIENT)
        return retry(s, EMLIO_ESOURCE, cause);
    bool denied = error.verdict == EMLIO_HTTP_ERROR_DENIED;
    if (!denied && error.verdict != EMLIO_HTTP_ERROR_FORBIDDEN)
        return emlio_fail(err, EMLIO_ESOURCE, "%s", cause);
    /* Reading was allowed a while ago, so a key may be being replaced. */
    if (denied && fetch->ranges && atomic_load(&fetch->http->has_read))
        return retry(s, EMLIO_EAUTH, cause);
    return emlio_fail(err, EMLIO_EAUTH, "%s", cause);
}

static emlio_status handle_document(fetch_slot *s, emlio_error *err)
{
    if (s->body.size > MAX_DOCUMENT)
        return emlio_fail(err, EMLIO_ESOURCE, "the listing is over the 1 GiB limit");
    emlio_error failure;
    emlio_status rc = s->fetch->parse(s->fetch, emlio_bytes_span(&s->body), &failure);
    if (rc == EMLIO_EDATA)
        return retry(s, EMLIO_ESOURCE, failure.message);
    return rc == EMLIO_OK ? finish(s) : emlio_fail_as(err, &failure);
}

/* False if the attempt went to a target that has expired or gone. One that is busy is kept to. */
static bool update_target(fetch_slot *s, bool answered)
{
    const emlio_fetch *fetch = s->fetch;
    int status = s->exchange.reply.status;
    bool valid = answered && s->successful && !s->flaw && !s->other_copy;
    if (valid && s->exchange.target)
        set_target(&fetch->http->mirrors, fetch->path, s->exchange.target);
    bool busy = (status == 429 || status == 503) && s->failures < MAX_BUSY_REPLIES;
    if (!s->to_target || valid || busy || s->next > s->asked)
        return true;
    s->distrusts_target = true;
    set_target(&fetch->http->mirrors, fetch->path, NULL);
    return false;
}

static emlio_status handle_reply(fetch_slot *s, emlio_error *err)
{
    const emlio_http_exchange *exchange = &s->exchange;
    const emlio_http_reply *reply = &exchange->reply;
    emlio_fetch *fetch = s->fetch;
    if (s->body.failed)
        return emlio_fail_memory(err);
    bool answered = exchange->outcome == EMLIO_HTTP_ANSWERED;
    if (answered && !s->examined)
        examine_header(s);
    if (fetch->http->ops->has_mirrors && !update_target(s, answered))
        return attempt(s, err);
    if (s->other_copy) {
        s->rejections++;
        return attempt(s, err);
    }
    if (exchange->outcome == EMLIO_HTTP_PERMANENT)
        return emlio_fail(err, EMLIO_ESOURCE, "%s", exchange->failure);
    s->stalls += exchange->outcome == EMLIO_HTTP_STALLED;
    if (!answered)
        return retry(s, EMLIO_ESOURCE, exchange->failure);
    if (fetch->parse)
        return s->successful ? handle_document(s, err) : handle_error(s, err);
    fetch->folder = s->successful && reply->slash && reply->html;
    if (fetch->folder)
        return finish(s);
    if (s->flaw)
        return fetch->ranges ? retry(s, EMLIO_ESOURCE, s->flaw)
                             : emlio_fail(err, EMLIO_ESOURCE, "%s", s->flaw);
    /* The range begins past the object's end. */
    if (reply->status == 416) {
        emlio_observed_stat_add(&fetch->seen, emlio_http_file_stat(0, "", 0));
        return finish(s);
    }
    if (!s->successful)
        return handle_error(s, err);
    uint64_t size = (uint64_t)(reply->status == 206 ? reply->total : reply->length);
    return s->next >= EMLIO_MIN(fetch->end, size)
               ? finish(s)
               : retry(s, EMLIO_ESOURCE, "the reply ends before the range does");
}

/* Tells the watch, and gives up a little before the caller's own timeout would hide the cause. */
static emlio_status check_progress(fetch_batch *batch, int64_t timeout, int64_t *since,
                                   emlio_error *err)
{
    int64_t now = emlio_now();
    if (batch->progressed) {
        batch->progressed = false;
        *since = now;
        return emlio_watch_progress(batch->watch, "fetching", 0, 0, err);
    }
    if (now - *since < timeout - timeout / 16)
        return emlio_watch_waiting(batch->watch, err);
    return emlio_fail(err, batch->last_error.status, "no progress for %g s: %s",
                      emlio_seconds(timeout), batch->last_error.message);
}

static emlio_status run_slots(fetch_batch *batch, fetch_slot *slots, size_t slot_count,
                              emlio_fetch *fetches, size_t count, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    int64_t timeout = fetches->http->timeout, max_delay = EMLIO_MIN(MAX_DELAY, timeout / 8);
    int64_t since = emlio_now(), check_at = since + EMLIO_WATCH_PERIOD;
    for (size_t begun = 0; rc == EMLIO_OK;) {
        int64_t now = emlio_now(), wake_at = check_at;
        bool busy = false;
        for (fetch_slot *s = slots; s < slots + slot_count && rc == EMLIO_OK; s++) {
            if (!s->fetch && begun < count) {
                *s = (fetch_slot){
                    .exchange.receive = receive,
                    .batch = batch,
                    .fetch = &fetches[begun],
                    .number = begun,
                    .next = fetches[begun].first,
                    .backoff = {.min = EMLIO_MIN(MIN_DELAY, max_delay), .max = max_delay},
                    .due = now,
                    .body = s->body};
                begun++;
            }
            busy |= s->fetch != NULL;
            if (s->fetch && s->due > now)
                wake_at = EMLIO_MIN(wake_at, s->due);
            else if (s->fetch && s->due != 0 && (rc = attempt(s, err)) != EMLIO_OK)
                batch->failed = s->number;
        }
        if (!busy || rc != EMLIO_OK)
            break;
        emlio_http_exchange *ended = emlio_http_wait(batch->client, wake_at);
        fetch_slot *s = ended ? EMLIO_CONTAINER(ended, fetch_slot, exchange) : NULL;
        if (s && (rc = handle_reply(s, err)) != EMLIO_OK)
            batch->failed = s->number;
        if (rc == EMLIO_OK && emlio_now() >= check_at) {
            rc = check_progress(batch, timeout, &since, err);
            check_at = emlio_now() + EMLIO_WATCH_PERIOD;
        }
    }
    return rc;
}

emlio_status emlio_fetch_all(emlio_fetch *fetches, size_t count, const emlio_watch *watch,
                             size_t *failed, emlio_error *err)
{
    if (count == 0)
        return EMLIO_OK;
    size_t slot_count = EMLIO_MIN(emlio_http_pool_concurrency(), count);
    fetch_slot *slots = calloc(slot_count, sizeof *slots);
    fetch_batch batch = {.watch = watch,
                         .last_error = {EMLIO_ESOURCE, "the server does not answer"}};
    emlio_status rc = slots ? emlio_http_pool_take(&batch.client, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK) {
        rc = run_slots(&batch, slots, slot_count, fetches, count, err);
        emlio_http_pool_return(batch.client);
    }
    for (size_t i = 0; slots && i < slot_count; i++)
        emlio_bytes_free(&slots[i].body);
    free(slots);
    *failed = batch.failed;
    emlio_http_store *http = fetches[batch.failed].http;
    if ((rc == EMLIO_ESOURCE || rc == EMLIO_EAUTH) && http->ops->name_server)
        http->ops->name_server(http, err);
    return rc == EMLIO_OK ? emlio_watch_progress(watch, "fetching", 0, 0, err) : rc;
}

emlio_status emlio_fetch_one(emlio_fetch *fetch, const emlio_watch *watch, emlio_error *err)
{
    size_t failed;
    emlio_status rc = emlio_fetch_all(fetch, 1, watch, &failed, err);
    if (rc == EMLIO_OK && fetch->seen.archived)
        rc = emlio_fail(err, EMLIO_EDATA, EMLIO_ARCHIVED);
    if (rc != EMLIO_OK && rc != EMLIO_ECANCELED)
        emlio_error_prefix(err, "%s", fetch->path);
    return rc;
}
