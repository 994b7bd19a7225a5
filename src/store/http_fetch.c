/* A fetch keeps its slot from its first attempt to its last, so a server that asks for less
 * traffic gets less. An attempt asks only for the bytes that are still missing.
 *
 * Progress is a fetch ending, or a reply reaching further into its object than any before it. */
#include "store/http_fetch.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/text.h"
#include "base/util.h"
#include "base/watch.h"
#include "http/client_pool.h"
#include "http/url.h"

#define FIRST_DELAY (25 * EMLIO_MS)
#define LONGEST_DELAY (5 * EMLIO_SECOND)
#define FIRST_PATIENCE (3 * EMLIO_SECOND)
#define LONGEST_DOCUMENT EMLIO_GIB
#define LONGEST_EXCUSE (8 * EMLIO_KIB)

enum {
    MOST_DOUBLINGS = 10,
    MOST_MENDINGS = 4,
    MOST_BUSY_REPLIES = 4,
};

typedef struct errand errand;

typedef struct slot {
    emlio_http_exchange exchange;
    errand *errand;
    emlio_fetch *fetch; /* NULL if the slot is free */
    size_t number;
    uint64_t next, reached; /* the first byte still wanted; the furthest that any reply came */
    unsigned failures, stalls, mendings, rejections;
    bool distrusts_target; /* an attempt there has failed */
    int64_t due;           /* of the next attempt, or 0 while one is under way */

    /* Of the attempt. */
    int64_t began;
    unsigned edition;
    bool examined, welcome;
    bool to_target, other_copy; /* it skips the redirects; its reply is not of the known version */
    const char *flaw;
    uint64_t asked, at; /* the first byte that it asked for; that of the body's next part */
    emlio_bytes body;
} slot;

struct errand {
    emlio_http *lane;
    const emlio_watch *watch;
    bool progressed;
    emlio_error trouble; /* the latest; its status is EMLIO_OK if none */
    size_t culprit;
};

void emlio_observed_stat_add(emlio_observed_stat *seen, emlio_stat stat)
{
    if (!seen->any || stat.kind != EMLIO_ENTRY_FILE)
        seen->stat = stat;
    else if (seen->stat.version != stat.version)
        seen->stat.version = emlio_hash_number(seen->stat.version, stat.version);
    seen->any = true;
}

/* It follows a fall at once and a rise slowly, so that queues in the server count for little. */
static void note_latency(emlio_http_store *far, int64_t took)
{
    int64_t known = atomic_load(&far->latency);
    atomic_store(&far->latency, known == 0 || took < known ? took : known + (took - known) / 256);
}

static void take_version(slot *s, emlio_stat stat)
{
    emlio_fetch *fetch = s->fetch;
    emlio_http_store *far = fetch->far;
    s->other_copy =
        far->mirrors && !emlio_mirrors_accept(far->mirrors, fetch->path, &stat, s->rejections);
    if (s->other_copy)
        return;
    s->rejections = 0;
    emlio_observed_stat_add(&fetch->seen, stat);
    if (fetch->deliver)
        atomic_store_explicit(&far->has_read, true, memory_order_relaxed);
}

static void examine(slot *s)
{
    const emlio_http_reply *reply = &s->exchange.reply;
    emlio_fetch *fetch = s->fetch;
    s->examined = true;
    s->welcome = reply->status == 200 || (reply->status == 206 && !fetch->digest);
    if (!s->welcome)
        return;
    note_latency(fetch->far, emlio_now() - s->began);
    int64_t size = reply->status == 206 ? reply->total : reply->length;
    s->at = reply->status == 206 ? (uint64_t)reply->first : 0;
    if (fetch->digest)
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

static bool receive(emlio_http_exchange *exchange, emlio_span data)
{
    slot *s = EMLIO_CONTAINER(exchange, slot, exchange);
    emlio_fetch *fetch = s->fetch;
    if (!s->examined)
        examine(s);
    if (s->flaw || s->other_copy)
        return false;
    uint64_t first = s->at;
    s->at += data.size;
    if (s->welcome && s->at > s->reached) {
        s->reached = s->at;
        s->errand->progressed = true;
    }
    if (!s->welcome || fetch->digest) {
        emlio_bytes_add(&s->body, data.data, data.size);
        return !s->body.failed && s->body.size <= (s->welcome ? LONGEST_DOCUMENT : LONGEST_EXCUSE);
    }
    /* A server that ignores Range sends the object from its start. */
    uint64_t end = EMLIO_MIN(s->at, fetch->end);
    if (end > s->next) {
        if (fetch->deliver)
            fetch->deliver(fetch, s->next,
                           (emlio_span){data.data + (s->next - first), end - s->next});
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
static bool aim_at_target(const slot *s, emlio_http_call *call)
{
    const emlio_fetch *fetch = s->fetch;
    if (!fetch->far->mirrors || !fetch->deliver || s->distrusts_target || call->url.failed)
        return false;
    char *target = emlio_mirrors_target(fetch->far->mirrors, fetch->path);
    if (!target)
        return false;
    const char *own = (const char *)call->url.data;
    if (origin_length(target) != origin_length(own) ||
        strncmp(target, own, origin_length(own)) != 0)
        call->user = call->password = NULL;
    call->url.size = 0;
    emlio_bytes_add_text(&call->url, target);
    free(target);
    return true;
}

static emlio_status attempt(slot *s, emlio_error *err)
{
    const emlio_fetch *fetch = s->fetch;
    emlio_http_call call = {0};
    emlio_status rc = fetch->far->ops->address(fetch->far, fetch->path, fetch->query, &call, err);
    s->to_target = rc == EMLIO_OK && aim_at_target(s, &call);
    char range[64];
    snprintf(range, sizeof range, "Range: bytes=%" PRIu64 "-%" PRIu64, s->next, fetch->end - 1);
    if (rc == EMLIO_OK &&
        (call.url.failed || !emlio_strvec_add(&call.headers, "Accept-Encoding: identity") ||
         (!fetch->digest && !emlio_strvec_add(&call.headers, range))))
        rc = emlio_fail_memory(err);
    /* A stalled connection is soon given up for another; a slow server then gets longer. */
    int64_t stall_timeout = EMLIO_MIN(fetch->far->timeout / 4, FIRST_PATIENCE)
                            << EMLIO_MIN(s->stalls, MOST_DOUBLINGS);
    emlio_http_request request = {(const char *)call.url.data,
                                  emlio_strvec_view(&call.headers).items,
                                  call.user,
                                  call.password,
                                  .stall_timeout = stall_timeout,
                                  .follow = call.follow,
                                  .ca_bundle = call.ca_bundle};
    s->due = 0;
    s->began = emlio_now();
    s->edition = call.edition;
    s->examined = s->welcome = s->other_copy = false;
    s->flaw = NULL;
    s->asked = s->next;
    s->body.size = 0;
    if (rc == EMLIO_OK)
        rc = emlio_http_start(s->errand->lane, &request, &s->exchange, err);
    emlio_bytes_free(&call.url);
    emlio_strvec_free(&call.headers);
    return rc;
}

static emlio_status finish(slot *s)
{
    s->fetch = NULL;
    s->errand->progressed = true;
    return EMLIO_OK;
}

/* The delay doubles, and its second half is random, so that clients do not return together. */
static emlio_status retry(slot *s, emlio_status status, const char *cause)
{
    errand *e = s->errand;
    s->failures = s->next > s->asked ? 0 : s->failures + 1;
    int64_t now = emlio_now(), longest = EMLIO_MIN(LONGEST_DELAY, s->fetch->far->timeout / 8);
    int64_t delay = EMLIO_MIN(FIRST_DELAY << EMLIO_MIN(s->failures, MOST_DOUBLINGS), longest) / 2;
    delay += (int64_t)(emlio_mix((uint64_t)now) % (uint64_t)(delay + 1));
    s->due = now + (s->failures ? EMLIO_MAX(delay, s->exchange.reply.retry_after) : 0);
    emlio_error_set(&e->trouble, status, "%s", cause);
    e->culprit = s->number;
    if (s->failures > 0)
        emlio_watch_log(e->watch, EMLIO_EVENT_WARNING, "%s: %s", s->fetch->path, cause);
    return EMLIO_OK;
}

/* S3's code and Azure's, which a presigned URL gets too. */
static bool is_archived(emlio_span body)
{
    static const char *const codes[] = {"<Code>InvalidObjectState<", "<Code>BlobArchived<"};
    for (size_t i = 0; i < EMLIO_COUNT(codes) && body.size > 0; i++)
        if (memmem(body.data, body.size, codes[i], strlen(codes[i])))
            return true;
    return false;
}

static emlio_status take_refusal(slot *s, emlio_error *err)
{
    emlio_fetch *fetch = s->fetch;
    int status = s->exchange.reply.status;
    emlio_http_error refusal = {&s->exchange.reply, emlio_bytes_span(&s->body), s->edition,
                                .verdict = EMLIO_HTTP_ERROR_PERMANENT};
    if (status == 404 || status == 410)
        refusal.verdict = EMLIO_HTTP_ERROR_GONE;
    else if (!fetch->digest && is_archived(refusal.body))
        refusal.verdict = EMLIO_HTTP_ERROR_ARCHIVED;
    else if (status == 401 || status == 403)
        refusal.verdict = EMLIO_HTTP_ERROR_DENIED;
    else if (status == 408 || status == 429 || (status >= 500 && status != 501))
        refusal.verdict = EMLIO_HTTP_ERROR_TRANSIENT;
    if (fetch->far->ops->judge)
        fetch->far->ops->judge(fetch->far, &refusal);
    char cause[sizeof refusal.detail + 64];
    snprintf(cause, sizeof cause, "the server answers %d%s%s", status, *refusal.detail ? ": " : "",
             refusal.detail);

    fetch->seen.archived = refusal.verdict == EMLIO_HTTP_ERROR_ARCHIVED;
    if (fetch->seen.archived || (refusal.verdict == EMLIO_HTTP_ERROR_GONE && !fetch->digest)) {
        emlio_observed_stat_add(&fetch->seen, (emlio_stat){.kind = EMLIO_ENTRY_OTHER});
        return finish(s);
    }
    if (refusal.verdict == EMLIO_HTTP_ERROR_RETRY_NOW && s->mendings++ < MOST_MENDINGS)
        return attempt(s, err);
    if (refusal.verdict == EMLIO_HTTP_ERROR_TRANSIENT)
        return retry(s, EMLIO_ESOURCE, cause);
    bool denied = refusal.verdict == EMLIO_HTTP_ERROR_DENIED;
    if (!denied && refusal.verdict != EMLIO_HTTP_ERROR_FORBIDDEN)
        return emlio_fail(err, EMLIO_ESOURCE, "%s", cause);
    /* Reading was allowed a while ago, so a key may be being replaced. */
    if (denied && fetch->deliver && atomic_load(&fetch->far->has_read))
        return retry(s, EMLIO_EAUTH, cause);
    return emlio_fail(err, EMLIO_EAUTH, "%s", cause);
}

static emlio_status take_document(slot *s, emlio_error *err)
{
    if (s->body.size > LONGEST_DOCUMENT)
        return emlio_fail(err, EMLIO_ESOURCE, "the listing is over the 1 GiB limit");
    emlio_error failure;
    emlio_status rc = s->fetch->digest(s->fetch, emlio_bytes_span(&s->body), &failure);
    if (rc == EMLIO_EDATA)
        return retry(s, EMLIO_ESOURCE, failure.message);
    return rc == EMLIO_OK ? finish(s) : emlio_fail_as(err, &failure);
}

/* False if the attempt went to a target that has expired or gone. One that is busy is kept to. */
static bool update_target(slot *s, bool answered)
{
    const emlio_fetch *fetch = s->fetch;
    int status = s->exchange.reply.status;
    bool sound = answered && s->welcome && !s->flaw && !s->other_copy;
    if (sound && s->exchange.target)
        emlio_mirrors_set_target(fetch->far->mirrors, fetch->path, s->exchange.target);
    bool busy = (status == 429 || status == 503) && s->failures < MOST_BUSY_REPLIES;
    if (!s->to_target || sound || busy || s->next > s->asked)
        return true;
    s->distrusts_target = true;
    emlio_mirrors_set_target(fetch->far->mirrors, fetch->path, NULL);
    return false;
}

static emlio_status conclude(slot *s, emlio_error *err)
{
    const emlio_http_exchange *exchange = &s->exchange;
    const emlio_http_reply *reply = &exchange->reply;
    emlio_fetch *fetch = s->fetch;
    if (s->body.failed)
        return emlio_fail_memory(err);
    bool answered = exchange->outcome == EMLIO_HTTP_ANSWERED;
    if (answered && !s->examined)
        examine(s);
    if (fetch->far->mirrors && !update_target(s, answered))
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
    if (fetch->digest)
        return s->welcome ? take_document(s, err) : take_refusal(s, err);
    fetch->folder = s->welcome && reply->slash && reply->html;
    if (fetch->folder)
        return finish(s);
    if (s->flaw)
        return fetch->deliver ? retry(s, EMLIO_ESOURCE, s->flaw)
                              : emlio_fail(err, EMLIO_ESOURCE, "%s", s->flaw);
    /* The range begins past the object's end. */
    if (reply->status == 416) {
        emlio_observed_stat_add(&fetch->seen, emlio_http_file_stat(0, "", 0));
        return finish(s);
    }
    if (!s->welcome)
        return take_refusal(s, err);
    uint64_t size = (uint64_t)(reply->status == 206 ? reply->total : reply->length);
    return s->next >= EMLIO_MIN(fetch->end, size)
               ? finish(s)
               : retry(s, EMLIO_ESOURCE, "the reply ends before the range does");
}

/* Tells the watch, and gives up a little before the caller's own timeout would hide the cause. */
static emlio_status check_progress(errand *e, int64_t timeout, int64_t *since, emlio_error *err)
{
    int64_t now = emlio_now();
    if (e->progressed) {
        e->progressed = false;
        *since = now;
        return emlio_watch_progress(e->watch, "fetching", 0, 0, err);
    }
    if (now - *since < timeout - timeout / 16)
        return emlio_watch_waiting(e->watch, err);
    emlio_status status = e->trouble.status == EMLIO_OK ? EMLIO_ESOURCE : e->trouble.status;
    return emlio_fail(err, status, "no progress for %g s: %s", emlio_seconds(timeout),
                      e->trouble.status == EMLIO_OK ? "the server does not answer"
                                                    : e->trouble.message);
}

static emlio_status run_slots(errand *e, slot *slots, size_t width, emlio_fetch *const *fetches,
                              size_t count, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    int64_t since = emlio_now(), check_at = since + EMLIO_WATCH_PERIOD;
    for (size_t begun = 0; rc == EMLIO_OK;) {
        int64_t now = emlio_now(), wake_at = check_at;
        bool busy = false;
        for (slot *s = slots; s < slots + width && rc == EMLIO_OK; s++) {
            if (!s->fetch && begun < count) {
                *s = (slot){{.receive = receive},  e,          fetches[begun], begun,
                            fetches[begun]->first, .due = now, .body = s->body};
                begun++;
            }
            busy |= s->fetch != NULL;
            if (s->fetch && s->due > now)
                wake_at = EMLIO_MIN(wake_at, s->due);
            else if (s->fetch && s->due != 0 && (rc = attempt(s, err)) != EMLIO_OK)
                e->culprit = s->number;
        }
        if (!busy || rc != EMLIO_OK)
            break;
        emlio_http_exchange *ended = emlio_http_wait(e->lane, wake_at);
        slot *s = ended ? EMLIO_CONTAINER(ended, slot, exchange) : NULL;
        if (s && (rc = conclude(s, err)) != EMLIO_OK)
            e->culprit = s->number;
        if (rc == EMLIO_OK && emlio_now() >= check_at) {
            rc = check_progress(e, fetches[0]->far->timeout, &since, err);
            check_at = emlio_now() + EMLIO_WATCH_PERIOD;
        }
    }
    return rc;
}

emlio_status emlio_fetch_all(emlio_fetch *const *fetches, size_t count, const emlio_watch *watch,
                             size_t *failed, emlio_error *err)
{
    if (count == 0)
        return EMLIO_OK;
    size_t width = emlio_http_pool_concurrency();
    width = EMLIO_MIN(width, count);
    slot *slots = calloc(width, sizeof *slots);
    errand e = {.watch = watch};
    emlio_status rc = slots ? emlio_http_pool_take(&e.lane, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK) {
        rc = run_slots(&e, slots, width, fetches, count, err);
        emlio_http_pool_return(e.lane);
    }
    for (size_t i = 0; slots && i < width; i++)
        emlio_bytes_free(&slots[i].body);
    free(slots);
    *failed = e.culprit;
    emlio_http_store *far = fetches[e.culprit]->far;
    if ((rc == EMLIO_ESOURCE || rc == EMLIO_EAUTH) && far->ops->name_server)
        far->ops->name_server(far, err);
    return rc == EMLIO_OK ? emlio_watch_progress(watch, "fetching", 0, 0, err) : rc;
}

emlio_status emlio_fetch_one(emlio_fetch *fetch, const emlio_watch *watch, emlio_error *err)
{
    size_t failed;
    emlio_status rc = emlio_fetch_all(&fetch, 1, watch, &failed, err);
    if (rc == EMLIO_OK && fetch->seen.archived)
        rc = emlio_fail(err, EMLIO_EDATA, EMLIO_ARCHIVED);
    if (rc != EMLIO_OK && rc != EMLIO_ECANCELED)
        emlio_error_prefix(err, "%s", fetch->path);
    return rc;
}
