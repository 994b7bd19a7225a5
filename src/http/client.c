/* Uses libcurl's multi interface even for one transfer, because the easy one looks up from a silent
 * server only once a second. */
#include "http/client.h"

#include <ctype.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/resource.h>

#include "base/ca_bundle.h"
#include "base/list.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "base/util.h"
#include "base/watch.h"
#include "http/libcurl.h"

enum {
    CONNECT_SECONDS = 10,
    MAX_RETRY_SECONDS = 3600,
    MAX_REDIRECTS = 8,
    MAX_IDLE = 64,
    MAX_CONCURRENCY = 16,
    RECEIVE_BYTES = 128 << 10,
};

typedef struct http_transfer {
    emlio_link link;
    CURL *easy;
    struct curl_slist *headers;
    emlio_http_exchange *exchange;
    int64_t stall_timeout, moved_at;
    curl_off_t sent;
    bool moved, enough;
    char failure[CURL_ERROR_SIZE];
} http_transfer;

struct emlio_http {
    CURLM *multi;
    unsigned connections;
    emlio_link busy, spare;
};

/* It is never undone, since the program may use libcurl too. */
struct emlio_curl emlio_curl;
EMLIO_LIBRARY(library, EMLIO_SONAME_CURL, EMLIO_CURL_FUNCTIONS, emlio_curl);

emlio_status emlio_curl_load(emlio_error *err)
{
    return emlio_library_load(&library, err);
}

static void start_library(void)
{
    emlio_curl.global_init(CURL_GLOBAL_DEFAULT);
}

emlio_status emlio_http_new(unsigned connections, emlio_http **out, emlio_error *err)
{
    emlio_status rc = emlio_curl_load(err);
    if (rc != EMLIO_OK)
        return rc;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
    emlio_http *http = calloc(1, sizeof *http);
    if (!http)
        return emlio_fail_memory(err);
    http->connections = connections;
    emlio_list_init(&http->busy);
    emlio_list_init(&http->spare);
    *out = http;
    return EMLIO_OK;
}

static void recycle(emlio_http *http, http_transfer *t)
{
    emlio_curl.multi_remove_handle(http->multi, t->easy);
    emlio_curl.slist_free_all(t->headers);
    t->headers = NULL;
    emlio_list_remove(&t->link);
    emlio_list_insert_after(&http->spare, &t->link);
}

/* Drops every exchange that is under way. */
static void abandon(emlio_http *http)
{
    EMLIO_LIST_EACH (link, &http->busy)
        recycle(http, EMLIO_CONTAINER(link, http_transfer, link));
}

void emlio_http_free(emlio_http *http)
{
    if (!http)
        return;
    abandon(http);
    EMLIO_LIST_EACH (link, &http->spare) {
        http_transfer *t = EMLIO_CONTAINER(link, http_transfer, link);
        emlio_curl.easy_cleanup(t->easy);
        free(t);
    }
    if (http->multi)
        emlio_curl.multi_cleanup(http->multi);
    free(http);
}

void emlio_http_reply_clear(emlio_http_reply *reply)
{
    *reply = (emlio_http_reply){.length = -1, .first = -1, .total = -1, .modified = -1};
}

static int64_t number_at(const char *text)
{
    emlio_span digits = emlio_span_of(text);
    uint64_t number;
    return emlio_span_take_decimal(&digits, &number) ? (int64_t)number : -1;
}

void emlio_http_reply_note(emlio_http_reply *reply, emlio_span line)
{
    char name[256];
    size_t size = EMLIO_MIN(line.size, sizeof name - 1);
    while (size > 0 && isspace(line.data[size - 1]))
        size--;
    *(char *)mempcpy(name, line.data, size) = '\0';
    char *value = name + strcspn(name, ": ");
    if (!*value)
        return;
    *value++ = '\0';
    value += strspn(value, " \t");
    if (emlio_text_starts(name, "HTTP/")) {
        emlio_http_reply_clear(reply);
        reply->status = (int)(number_at(value) % 1000);
    } else if (strcasecmp(name, "Content-Length") == 0) {
        reply->length = number_at(value);
    } else if (strcasecmp(name, "Content-Range") == 0) {
        /* "bytes 0-99/1000", with a star in place of either half. */
        const char *slash = strchr(value, '/');
        if (slash && strncasecmp(value, "bytes ", strlen("bytes ")) == 0) {
            reply->first = number_at(value + strlen("bytes "));
            reply->total = number_at(slash + 1);
        }
        /* rclone's S3 gateway sends a range under the status for a whole file. */
        reply->status = reply->status == 200 ? 206 : reply->status;
    } else if (strcasecmp(name, "Content-Type") == 0) {
        reply->html = strcasestr(value, "html") != NULL;
    } else if (strcasecmp(name, "Last-Modified") == 0) {
        reply->modified = emlio_curl.getdate(value, NULL);
    } else if (strcasecmp(name, "ETag") == 0) {
        snprintf(reply->etag, sizeof reply->etag, "%s", value);
    } else if (strcasecmp(name, "x-amz-bucket-region") == 0) {
        snprintf(reply->region, sizeof reply->region, "%s", value);
    }
}

static size_t receive_header(char *data, size_t size, size_t count, void *context)
{
    http_transfer *t = context;
    t->moved = true;
    emlio_http_reply_note(&t->exchange->reply, (emlio_span){(uint8_t *)data, size * count});
    return size * count;
}

static size_t receive_body(char *data, size_t size, size_t count, void *context)
{
    http_transfer *t = context;
    t->moved = true;
    t->enough = !t->exchange->receive(t->exchange, (emlio_span){(uint8_t *)data, size * count});
    return t->enough ? 0 : size * count;
}

static int close_on_exec(void *context, curl_socket_t fd, curlsocktype purpose)
{
    (void)context;
    (void)purpose;
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return CURL_SOCKOPT_OK;
}

static void set_ca_bundle(CURL *easy, const char *bundle)
{
    emlio_ca_bundle trust = bundle ? (emlio_ca_bundle){.file = bundle} : emlio_ca_bundle_find();
    if (trust.file)
        emlio_curl.easy_setopt(easy, CURLOPT_CAINFO, trust.file);
    if (trust.folder || bundle)
        emlio_curl.easy_setopt(easy, CURLOPT_CAPATH, trust.folder);
}

static bool prepare(http_transfer *t, const emlio_http_request *request)
{
    for (const char *const *header = request->headers; header && *header; header++) {
        struct curl_slist *longer = emlio_curl.slist_append(t->headers, *header);
        if (!longer)
            return false;
        t->headers = longer;
    }
    CURL *easy = t->easy;
    emlio_curl.easy_reset(easy);
    emlio_curl.easy_setopt(easy, CURLOPT_PRIVATE, t);
    emlio_curl.easy_setopt(easy, CURLOPT_ERRORBUFFER, t->failure);
    emlio_curl.easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Otherwise a cancelled request waits for a name lookup that hangs. */
    emlio_curl.easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#endif
    emlio_curl.easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    emlio_curl.easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, close_on_exec);
    emlio_curl.easy_setopt(easy, CURLOPT_HEADERFUNCTION, receive_header);
    emlio_curl.easy_setopt(easy, CURLOPT_HEADERDATA, t);
    emlio_curl.easy_setopt(easy, CURLOPT_WRITEFUNCTION, receive_body);
    emlio_curl.easy_setopt(easy, CURLOPT_WRITEDATA, t);
    emlio_curl.easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES);
    emlio_curl.easy_setopt(easy, CURLOPT_USERAGENT, "emlio/" EMLIO_VERSION);
    emlio_curl.easy_setopt(easy, CURLOPT_HTTPHEADER, t->headers);
    emlio_curl.easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    emlio_curl.easy_setopt(easy, CURLOPT_FOLLOWLOCATION, (long)request->follow);
    emlio_curl.easy_setopt(easy, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    /* HTTP/2 would put every exchange on one connection, under one congestion window. */
    emlio_curl.easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    set_ca_bundle(easy, request->ca_bundle);
    if (request->body) {
        const char *data = request->body->size ? (const char *)request->body->data : "";
        emlio_curl.easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body->size);
        emlio_curl.easy_setopt(easy, CURLOPT_POSTFIELDS, data);
    }
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    CURLcode rc = emlio_curl.easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
#else
    CURLcode rc =
        emlio_curl.easy_setopt(easy, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
    return rc == CURLE_OK && emlio_curl.easy_setopt(easy, CURLOPT_URL, request->url) == CURLE_OK &&
           emlio_curl.easy_setopt(easy, CURLOPT_USERNAME, request->user) == CURLE_OK &&
           emlio_curl.easy_setopt(easy, CURLOPT_PASSWORD, request->password) == CURLE_OK;
}

static http_transfer *take_spare(emlio_http *http)
{
    if (!http->multi && (http->multi = emlio_curl.multi_init()))
        emlio_curl.multi_setopt(http->multi, CURLMOPT_MAXCONNECTS, (long)http->connections);
    emlio_link *link = emlio_list_pop(&http->spare);
    if (link)
        return EMLIO_CONTAINER(link, http_transfer, link);
    http_transfer *t = http->multi ? calloc(1, sizeof *t) : NULL;
    if (t && (t->easy = emlio_curl.easy_init()))
        return t;
    free(t);
    return NULL;
}

emlio_status emlio_http_start(emlio_http *http, const emlio_http_request *request,
                              emlio_http_exchange *exchange, emlio_error *err)
{
    http_transfer *t = take_spare(http);
    if (!t)
        return emlio_fail_memory(err);
    *t = (http_transfer){.easy = t->easy,
                         .exchange = exchange,
                         .stall_timeout = request->stall_timeout,
                         .moved_at = emlio_now()};
    emlio_list_append(&http->busy, &t->link);
    emlio_http_reply_clear(&exchange->reply);
    if (prepare(t, request) && emlio_curl.multi_add_handle(http->multi, t->easy) == CURLM_OK)
        return EMLIO_OK;
    recycle(http, t);
    return emlio_fail_memory(err);
}

static bool is_permanent(CURLcode result)
{
    return result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE ||
           result == CURLE_UNSUPPORTED_PROTOCOL || result == CURLE_URL_MALFORMAT ||
           result == CURLE_TOO_MANY_REDIRECTS;
}

static emlio_http_exchange *take_finished(emlio_http *http)
{
    int queued;
    const CURLMsg *message = emlio_curl.multi_info_read(http->multi, &queued);
    char *owner = NULL;
    if (message)
        emlio_curl.easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &owner);
    if (!owner)
        return NULL;
    http_transfer *t = (void *)owner;
    CURLcode result = message->data.result;
    emlio_http_exchange *exchange = t->exchange;
    curl_off_t seconds = 0;
    const char *url = NULL;
    long redirects = 0;
    emlio_curl.easy_getinfo(t->easy, CURLINFO_REDIRECT_COUNT, &redirects);
    emlio_curl.easy_getinfo(t->easy, CURLINFO_RETRY_AFTER, &seconds);
    emlio_curl.easy_getinfo(t->easy, CURLINFO_EFFECTIVE_URL, &url);
    exchange->reply.retry_after = EMLIO_CLAMP(seconds, 0, MAX_RETRY_SECONDS) * EMLIO_SECOND;
    exchange->target = redirects > 0 ? url : NULL;
    exchange->reply.slash = url && *url && url[strcspn(url + 1, "?")] == '/';
    /* A server that refuses a body may hang up before all of it is sent. */
    bool answered = result == CURLE_OK || t->enough ||
                    (result == CURLE_SEND_ERROR && exchange->reply.status >= 400);
    emlio_http_outcome failure = is_permanent(result) ? EMLIO_HTTP_PERMANENT : EMLIO_HTTP_BROKEN;
    exchange->outcome = answered ? EMLIO_HTTP_ANSWERED : failure;
    snprintf(exchange->failure, sizeof exchange->failure, "%s",
             *t->failure ? t->failure : emlio_curl.easy_strerror(result));
    recycle(http, t);
    return exchange;
}

static emlio_http_exchange *take_stalled(emlio_http *http, int64_t now)
{
    EMLIO_LIST_EACH (link, &http->busy) {
        http_transfer *t = EMLIO_CONTAINER(link, http_transfer, link);
        curl_off_t sent = 0;
        emlio_curl.easy_getinfo(t->easy, CURLINFO_SIZE_UPLOAD_T, &sent);
        if (t->moved || sent != t->sent)
            t->moved_at = now;
        t->moved = false;
        t->sent = sent;
        if (now - t->moved_at <= t->stall_timeout)
            continue;
        emlio_http_exchange *exchange = t->exchange;
        exchange->outcome = EMLIO_HTTP_STALLED;
        snprintf(exchange->failure, sizeof exchange->failure, "no answer for %.3g s",
                 emlio_seconds(t->stall_timeout));
        recycle(http, t);
        return exchange;
    }
    return NULL;
}

emlio_http_exchange *emlio_http_wait(emlio_http *http, int64_t deadline)
{
    /* A failure of the multi interface itself shows as exchanges that stall. */
    emlio_http_exchange *ended = take_finished(http);
    while (!ended) {
        int running;
        emlio_curl.multi_perform(http->multi, &running);
        int64_t now = emlio_now();
        if ((ended = take_finished(http)) || (ended = take_stalled(http, now)) || now >= deadline)
            break;
        int64_t left = EMLIO_MIN(deadline - now, EMLIO_WATCH_PERIOD);
        emlio_curl.multi_poll(http->multi, NULL, 0, (int)(left / EMLIO_MS) + 1, NULL);
    }
    return ended;
}

typedef struct whole_answer {
    emlio_http_exchange exchange;
    emlio_bytes *answer;
    size_t room;
    bool too_long;
} whole_answer;

static bool collect(emlio_http_exchange *exchange, emlio_span data)
{
    whole_answer *c = EMLIO_CONTAINER(exchange, whole_answer, exchange);
    c->too_long = data.size > c->room;
    if (c->too_long)
        return false;
    c->room -= data.size;
    emlio_bytes_add(c->answer, data.data, data.size);
    return !c->answer->failed;
}

emlio_status emlio_http_send(emlio_http *http, const emlio_http_request *request,
                             const emlio_watch *watch, emlio_http_reply *reply, emlio_bytes *answer,
                             emlio_error *err)
{
    whole_answer c = {{.receive = collect}, answer, request->max_answer, false};
    emlio_status rc = emlio_http_start(http, request, &c.exchange, err);
    while (rc == EMLIO_OK && !emlio_http_wait(http, emlio_now() + EMLIO_WATCH_PERIOD))
        rc = emlio_watch_waiting(watch, err);
    abandon(http);
    *reply = c.exchange.reply;
    if (rc != EMLIO_OK)
        return rc;
    if (answer->failed)
        return emlio_fail_memory(err);
    if (c.too_long)
        return emlio_fail(err, EMLIO_ESOURCE, "the answer, of status %d, is too long",
                          reply->status);
    return c.exchange.outcome == EMLIO_HTTP_ANSWERED
               ? EMLIO_OK
               : emlio_fail(err, EMLIO_ESOURCE, "%s", c.exchange.failure);
}

static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static emlio_http *idle[MAX_IDLE]; /* the latest last, since its connections are the warmest */
static size_t idle_count, users;
static unsigned concurrency;

static void lock_pool(void)
{
    pthread_mutex_lock(&pool_lock);
}

static void unlock_pool(void)
{
    pthread_mutex_unlock(&pool_lock);
}

/* The connections are the parent's: even closing one would write to it. */
static void forget_in_child(void)
{
    idle_count = 0;
    unlock_pool();
}

static void start_pool(void)
{
    pthread_atfork(lock_pool, unlock_pool, forget_in_child);
    /* A quarter of the process's descriptors, if every storage thread has a busy client. */
    struct rlimit descriptors = {0};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    rlim_t each = descriptors.rlim_cur / 4 / emlio_storage_threads();
    concurrency = (unsigned)EMLIO_CLAMP(each, 1, MAX_CONCURRENCY);
}

void emlio_http_pool_retain(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_pool);
    lock_pool();
    users++;
    unlock_pool();
}

void emlio_http_pool_release(void)
{
    lock_pool();
    for (users--; users == 0 && idle_count > 0;)
        emlio_http_free(idle[--idle_count]);
    unlock_pool();
}

emlio_status emlio_http_pool_take(emlio_http **client, emlio_error *err)
{
    lock_pool();
    *client = idle_count > 0 ? idle[--idle_count] : NULL;
    unlock_pool();
    return *client ? EMLIO_OK : emlio_http_new(concurrency, client, err);
}

void emlio_http_pool_return(emlio_http *client)
{
    abandon(client);
    lock_pool();
    bool kept = idle_count < MAX_IDLE;
    if (kept)
        idle[idle_count++] = client;
    unlock_pool();
    if (!kept)
        emlio_http_free(client);
}

unsigned emlio_http_pool_concurrency(void)
{
    return concurrency;
}
