/* Uses libcurl's multi interface for one transfer at a time, because the easy one looks up from a
 * silent server only once a second. */
#include "http/client.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/util.h"
#include "base/watch.h"

enum {
    CONNECT_SECONDS = 10,
    LONGEST_RETRY_SECONDS = 3600
};

struct emlio_http {
    CURL *easy;
    CURLM *multi;
    char failure[CURL_ERROR_SIZE];
    emlio_bytes *answer;
    size_t room;
    bool too_long;
};

/* It is never undone, since the program may use libcurl too. */
static void start_library(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

emlio_status emlio_http_new(emlio_http **out, emlio_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
    emlio_http *http = calloc(1, sizeof *http);
    if (!http || !(http->easy = curl_easy_init())) {
        free(http);
        return emlio_fail_memory(err);
    }
    *out = http;
    return EMLIO_OK;
}

void emlio_http_free(emlio_http *http)
{
    if (!http)
        return;
    curl_easy_cleanup(http->easy);
    if (http->multi)
        curl_multi_cleanup(http->multi);
    free(http);
}

static size_t receive(char *data, size_t size, size_t count, void *context)
{
    emlio_http *http = context;
    size *= count;
    http->too_long = size > http->room;
    if (http->too_long)
        return 0;
    http->room -= size;
    emlio_bytes_add(http->answer, data, size);
    return http->answer->failed ? 0 : size;
}

static int close_on_exec(void *context, curl_socket_t fd, curlsocktype purpose)
{
    (void)context;
    (void)purpose;
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return CURL_SOCKOPT_OK;
}

/* The curl command reads these variables, but its library does not. */
static void choose_authorities(CURL *easy)
{
    const char *file = getenv("CURL_CA_BUNDLE"), *folder = getenv("SSL_CERT_DIR");
    if (!file || !*file)
        file = getenv("SSL_CERT_FILE");
    if (file && *file)
        curl_easy_setopt(easy, CURLOPT_CAINFO, file);
    if (folder && *folder)
        curl_easy_setopt(easy, CURLOPT_CAPATH, folder);
}

static bool prepare(emlio_http *http, const emlio_http_request *request, struct curl_slist *headers)
{
    CURL *easy = http->easy;
    curl_easy_reset(easy);
    http->failure[0] = '\0';
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, http->failure);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Otherwise a cancelled request waits for a name lookup that hangs. */
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#endif
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, close_on_exec);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, http);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "emlio/" EMLIO_VERSION);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    choose_authorities(easy);
    if (request->body) {
        const char *data = request->body->size ? (const char *)request->body->data : "";
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body->size);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, data);
    }
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    CURLcode rc = curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
#else
    CURLcode rc =
        curl_easy_setopt(easy, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
    return rc == CURLE_OK && curl_easy_setopt(easy, CURLOPT_URL, request->url) == CURLE_OK &&
           curl_easy_setopt(easy, CURLOPT_USERNAME, request->user) == CURLE_OK &&
           curl_easy_setopt(easy, CURLOPT_PASSWORD, request->password) == CURLE_OK;
}

static curl_off_t bytes_moved(CURL *easy)
{
    curl_off_t up = 0, down = 0;
    curl_easy_getinfo(easy, CURLINFO_SIZE_UPLOAD_T, &up);
    curl_easy_getinfo(easy, CURLINFO_SIZE_DOWNLOAD_T, &down);
    return up + down;
}

static emlio_status transfer(emlio_http *http, int64_t patience, const emlio_watch *watch,
                             emlio_error *err)
{
    int64_t moved_at = emlio_now(), told_at = moved_at;
    for (curl_off_t moved = 0;;) {
        int running;
        CURLMcode rc = curl_multi_perform(http->multi, &running);
        if (rc == CURLM_OK && !running)
            return EMLIO_OK;
        int64_t now = emlio_now();
        if (bytes_moved(http->easy) != moved) {
            moved = bytes_moved(http->easy);
            moved_at = now;
        }
        if (now - moved_at > patience)
            return emlio_fail(err, EMLIO_ESOURCE, "no answer for %.0f s", emlio_seconds(patience));
        if (now - told_at >= EMLIO_WATCH_PERIOD) {
            told_at = now;
            if (emlio_watch_waiting(watch, err) != EMLIO_OK)
                return EMLIO_ECANCELED;
        }
        if (rc == CURLM_OK)
            rc = curl_multi_poll(http->multi, NULL, 0, (int)(EMLIO_WATCH_PERIOD / EMLIO_MS), NULL);
        if (rc != CURLM_OK)
            return emlio_fail(err, EMLIO_ESOURCE, "%s", curl_multi_strerror(rc));
    }
}

static emlio_status conclude(emlio_http *http, emlio_http_reply *reply, emlio_error *err)
{
    int queued;
    long status = 0;
    curl_off_t seconds = 0;
    const CURLMsg *message = curl_multi_info_read(http->multi, &queued);
    CURLcode result = message ? message->data.result : CURLE_GOT_NOTHING;
    curl_easy_getinfo(http->easy, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(http->easy, CURLINFO_RETRY_AFTER, &seconds);
    *reply = (emlio_http_reply){(int)status,
                                EMLIO_CLAMP(seconds, 0, LONGEST_RETRY_SECONDS) * EMLIO_SECOND};
    if (http->answer->failed)
        return emlio_fail_memory(err);
    if (http->too_long)
        return emlio_fail(err, EMLIO_ESOURCE, "the answer, of status %ld, is too long", status);
    /* A server that refuses a body may hang up before all of it is sent. */
    if (result == CURLE_OK || (result == CURLE_SEND_ERROR && status >= 400))
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_ESOURCE, "%s",
                      *http->failure ? http->failure : curl_easy_strerror(result));
}

static bool list_headers(const char *const *headers, struct curl_slist **list)
{
    for (; headers && *headers; headers++) {
        struct curl_slist *longer = curl_slist_append(*list, *headers);
        if (!longer)
            return false;
        *list = longer;
    }
    return true;
}

emlio_status emlio_http_send(emlio_http *http, const emlio_http_request *request,
                             const emlio_watch *watch, emlio_http_reply *reply, emlio_bytes *answer,
                             emlio_error *err)
{
    if (!http->multi && !(http->multi = curl_multi_init()))
        return emlio_fail_memory(err);
    http->answer = answer;
    http->room = request->longest_answer;
    http->too_long = false;
    struct curl_slist *headers = NULL;
    if (!list_headers(request->headers, &headers) || !prepare(http, request, headers) ||
        curl_multi_add_handle(http->multi, http->easy) != CURLM_OK) {
        curl_slist_free_all(headers);
        return emlio_fail_memory(err);
    }
    emlio_status rc = transfer(http, request->patience, watch, err);
    if (rc == EMLIO_OK)
        rc = conclude(http, reply, err);
    curl_multi_remove_handle(http->multi, http->easy);
    curl_slist_free_all(headers);
    return rc;
}
