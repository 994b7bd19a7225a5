/* Secrets travel in a header, never in a URL, so that neither an error nor a proxy's log has them.
 * Lines are given up only when InfluxDB itself has judged them; any other failure keeps them. */
#include "energy/influx.h"

#include <jansson.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <strings.h>

#include "base/redact.h"
#include "base/text.h"
#include "base/util.h"
#include "base/watch.h"
#include "energy/influx_url.h"
#include "energy/line_protocol.h"
#include "http/client.h"
#include "http/url.h"

/* InfluxDB gives up on a write after ten seconds, and says so. */
#define WRITE_PATIENCE (15 * EMLIO_SECOND)
#define QUERY_PATIENCE (120 * EMLIO_SECOND)
/* 1.x quotes every line that it cannot parse. */
#define LONGEST_COMPLAINT (16 * EMLIO_MIB)

enum {
    OK = 200,
    NO_CONTENT = 204,
    BAD_REQUEST = 400,
    UNAUTHORIZED = 401,
    FORBIDDEN = 403,
    NOT_FOUND = 404,
    TIMED_OUT = 408,
    TOO_LARGE = 413,
    UNPROCESSABLE = 422,
    TOO_MANY_REQUESTS = 429,
    SERVER_ERROR = 500
};

struct emlio_influx {
    emlio_influx_url url;
    char name[512];
    char *authorization; /* the header, if there is a token */
    emlio_http *http;
};

/* A reply that is not data. */
typedef struct verdict {
    emlio_http_reply reply;
    bool empty;
    bool from_influx; /* it is worded as InfluxDB's errors are, and not as a proxy's */
    char *words;      /* never NULL */
} verdict;

bool emlio_influx_is_url(const char *where)
{
    /* Mistyped URLs count too: as paths they would be quoted in errors, passwords and all. */
    const char *port = strstr(where, ":8086"), *at = memchr(where, '@', strcspn(where, "/"));
    return emlio_http_scheme_length(where) > 0 || strncasecmp(where, "http:", 5) == 0 ||
           strncasecmp(where, "https:", 6) == 0 ||
           (at && memchr(where, ':', (size_t)(at - where))) ||
           (port && !memchr(where, '/', (size_t)(port - where))) ||
           (strchr(where, '?') && (strstr(where, "db=") || strstr(where, "bucket=")));
}

emlio_status emlio_influx_open(const char *url, emlio_influx **out, emlio_error *err)
{
    emlio_influx *influx = calloc(1, sizeof *influx);
    if (!influx)
        return emlio_fail_memory(err);
    emlio_status rc = emlio_influx_url_parse(url, &influx->url, err);
    if (rc == EMLIO_OK && influx->url.password && !influx->url.user) {
        influx->authorization = emlio_text_format("Authorization: Token %s", influx->url.password);
        rc = influx->authorization ? EMLIO_OK : emlio_fail_memory(err);
    }
    if (rc == EMLIO_OK)
        rc = emlio_http_new(1, &influx->http, err);
    if (rc != EMLIO_OK) {
        emlio_influx_close(influx);
        return rc;
    }
    emlio_text_printable(influx->name, sizeof influx->name, influx->url.write);
    *out = influx;
    return EMLIO_OK;
}

void emlio_influx_close(emlio_influx *influx)
{
    if (!influx)
        return;
    emlio_http_free(influx->http);
    emlio_influx_url_free(&influx->url);
    free(influx->authorization);
    free(influx);
}

const char *emlio_influx_name(const emlio_influx *influx)
{
    return influx->name;
}

/* `body` is NULL for a query. */
static emlio_status ask(emlio_influx *influx, const char *url, const emlio_span *body,
                        const emlio_watch *watch, emlio_http_reply *reply, emlio_bytes *answer,
                        emlio_error *err)
{
    const char *const headers[] = {"Content-Type: text/plain; charset=utf-8", influx->authorization,
                                   NULL};
    const emlio_http_request request = {
        .url = url,
        .headers = body ? headers : headers + 1,
        .user = influx->url.user,
        .password = influx->url.user ? influx->url.password : NULL,
        .body = body,
        .stall_timeout = body ? WRITE_PATIENCE : QUERY_PATIENCE,
        .max_answer = body ? LONGEST_COMPLAINT : SIZE_MAX,
    };
    return emlio_http_send(influx->http, &request, watch, reply, answer, err);
}

static emlio_status read_verdict(emlio_span answer, verdict *v, emlio_error *err)
{
    json_t *json = answer.size ? json_loadb((const char *)answer.data, answer.size, 0, NULL) : NULL;
    const json_t *result = json_array_get(json_object_get(json, "results"), 0);
    const char *words = json_string_value(json_object_get(result ? result : json, "error"));
    if (!words)
        words = json_string_value(json_object_get(json, "message"));
    v->empty = answer.size == 0;
    v->from_influx = words != NULL;
    v->words = words ? strdup(words) : emlio_span_to_text(answer);
    json_decref(json);
    return v->words ? EMLIO_OK : emlio_fail_memory(err);
}

/* On success, the words are yours to free. */
static emlio_status post(emlio_influx *influx, const char *url, emlio_span body,
                         const emlio_watch *watch, verdict *v, emlio_error *err)
{
    emlio_bytes answer = {0};
    emlio_status rc = ask(influx, url, &body, watch, &v->reply, &answer, err);
    if (rc == EMLIO_OK)
        rc = read_verdict(emlio_bytes_span(&answer), v, err);
    emlio_bytes_free(&answer);
    return rc;
}

static const char *advice(const emlio_influx *influx, const verdict *v)
{
    int status = v->reply.status;
    if (status == UNAUTHORIZED && !influx->url.password)
        return " (put user:password@ in the URL, or set $INFLUX_TOKEN)";
    if (status == NOT_FOUND && !v->from_influx && !influx->url.database)
        return " (before 1.8, InfluxDB has only /write?db=NAME)";
    if (status / 100 == 3)
        return " (a redirect, which is not followed)";
    return status / 100 == 2 && !v->from_influx ? " (this is not how InfluxDB answers)" : "";
}

/* A proxy may quote the header, in which a password is only encoded. */
static void redact_login(char *words, const emlio_influx_url *url)
{
    char *login = url->user ? emlio_text_format("%s:%s", url->user, url->password) : NULL;
    unsigned char *coded = login ? malloc(4 * (strlen(login) / 3 + 1) + 1) : NULL;
    if (coded) {
        EVP_EncodeBlock(coded, (const unsigned char *)login, (int)strlen(login));
        emlio_redact_secret(words, (const char *)coded);
    }
    emlio_redact_secret(words, url->password);
    free(coded);
    free(login);
}

/* Spoils the words. */
static emlio_status complain(const emlio_influx *influx, verdict *v, emlio_error *err)
{
    redact_login(v->words, &influx->url);
    if (!v->from_influx)
        v->words[strcspn(v->words, "<\r\n")] = '\0';
    int status = v->reply.status;
    emlio_status rc = status == UNAUTHORIZED || status == FORBIDDEN ? EMLIO_EAUTH : EMLIO_ESOURCE;
    return emlio_fail(err, rc, "status %d%s%.240s%s", status, *v->words ? ": " : "", v->words,
                      advice(influx, v));
}

/* NULL if memory runs out. */
static char *query_url(const emlio_influx *influx, const char *query)
{
    emlio_bytes url = {0};
    emlio_bytes_add_text(&url, influx->url.query);
    emlio_http_add_parameter(&url, "q", query);
    if (url.failed)
        emlio_bytes_free(&url);
    return (char *)url.data;
}

emlio_status emlio_influx_query(emlio_influx *influx, const char *query, const emlio_watch *watch,
                                emlio_bytes *answer, emlio_error *err)
{
    char *url = query_url(influx, query);
    if (!url)
        return emlio_fail_memory(err);
    size_t before = answer->size;
    verdict v = {0};
    emlio_status rc = ask(influx, url, NULL, watch, &v.reply, answer, err);
    if (rc == EMLIO_OK && v.reply.status != OK) {
        emlio_span rest = emlio_bytes_span(answer), earlier;
        emlio_span_take(&rest, before, &earlier);
        if ((rc = read_verdict(rest, &v, err)) == EMLIO_OK)
            rc = complain(influx, &v, err);
    }
    free(v.words);
    free(url);
    if (rc != EMLIO_OK)
        answer->size = before;
    if (rc != EMLIO_OK && rc != EMLIO_ECANCELED)
        emlio_error_prefix(err, "%s", influx->name);
    return rc;
}

static char *creation_url(const emlio_influx *influx)
{
    emlio_bytes query = {0};
    emlio_bytes_add_text(&query, "CREATE DATABASE \"");
    for (const char *p = influx->url.database; *p; p++) {
        if (*p == '"' || *p == '\\')
            emlio_bytes_add(&query, "\\", 1);
        emlio_bytes_add(&query, p, 1);
    }
    emlio_bytes_add_text(&query, "\"");
    char *url = query.failed ? NULL : query_url(influx, (const char *)query.data);
    emlio_bytes_free(&query);
    return url;
}

static emlio_status create_database(emlio_influx *influx, const emlio_watch *watch,
                                    emlio_influx_result *receipt, emlio_error *err)
{
    verdict v = {0};
    char *url = creation_url(influx);
    emlio_status rc =
        url ? post(influx, url, (emlio_span){0}, watch, &v, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK && (v.reply.status != OK || v.from_influx)) {
        receipt->refused = v.reply.status < SERVER_ERROR;
        rc = complain(influx, &v, err);
        emlio_error_prefix(err, "the database does not exist, and could not be created");
    }
    free(v.words);
    free(url);
    return rc;
}

/* After a partial write, InfluxDB quotes each malformed line and counts the others that it left
 * out; newer servers then name the database. Where it does not count, all must be taken as lost. */
static uint64_t count_rejected(const char *words, uint64_t sent)
{
    static const char label[] = " dropped=";
    uint64_t count = 0;
    if (!strstr(words, "partial write"))
        return sent;
    for (const char *p = words; (p = strstr(p, "unable to parse '")); p++)
        count++;
    uint64_t dropped = 0;
    for (const char *p = words; (p = strstr(p, label)); p++)
        dropped = strtoull(p + strlen(label), NULL, 10);
    count += EMLIO_MIN(dropped, sent);
    return count > 0 ? EMLIO_MIN(count, sent) : sent;
}

static emlio_status settle(const emlio_influx *influx, emlio_span part, verdict *v,
                           emlio_influx_result *receipt, emlio_error *err)
{
    int status = v->reply.status;
    uint64_t sent = emlio_lp_count(part), rejected = 0;
    if (status == TOO_LARGE ||
        (v->from_influx && (status == BAD_REQUEST || status == UNPROCESSABLE))) {
        rejected = count_rejected(v->words, sent);
        complain(influx, v, &receipt->rejection);
    } else if (status != NO_CONTENT && !(status / 100 == 2 && v->empty)) {
        receipt->retry_after = v->reply.retry_after;
        receipt->refused =
            status < SERVER_ERROR && status != TOO_MANY_REQUESTS && status != TIMED_OUT;
        return complain(influx, v, err);
    }
    receipt->settled += part.size;
    receipt->written += sent - rejected;
    receipt->rejected += rejected;
    return EMLIO_OK;
}

emlio_status emlio_influx_write(emlio_influx *influx, emlio_span lines, const emlio_watch *watch,
                                emlio_influx_result *receipt, emlio_error *err)
{
    *receipt = (emlio_influx_result){0};
    bool may_create = influx->url.database != NULL;
    emlio_status rc = EMLIO_OK;
    for (size_t most = lines.size; rc == EMLIO_OK && receipt->settled < lines.size;) {
        emlio_span rest = {lines.data + receipt->settled, lines.size - receipt->settled};
        emlio_span part = emlio_lp_front(rest, most);
        verdict v;
        if ((rc = post(influx, influx->url.write, part, watch, &v, err)) != EMLIO_OK)
            return rc;
        if (v.reply.status == TOO_LARGE && emlio_lp_count(part) > 1) {
            most = part.size / 2;
        } else if (v.reply.status == NOT_FOUND && may_create &&
                   strstr(v.words, "database not found")) {
            may_create = false;
            rc = create_database(influx, watch, receipt, err);
        } else {
            rc = settle(influx, part, &v, receipt, err);
            /* One overlong line is no reason to send the others one by one. */
            most = v.reply.status == TOO_LARGE ? lines.size : most;
        }
        free(v.words);
        /* The client tells the watch only of slow requests, and there may be many quick ones. */
        if (rc == EMLIO_OK && receipt->settled < lines.size)
            rc = emlio_watch_waiting(watch, err);
    }
    return rc;
}
