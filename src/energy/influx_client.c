/* Secrets travel in a header, never in a URL, so that neither an error nor a proxy's log has them.
 * Lines are given up only when InfluxDB itself has rejected them; any other failure keeps them. */
#include "energy/influx_client.h"

#include <jansson.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <strings.h>

#include "base/redact.h"
#include "base/strvec.h"
#include "base/text.h"
#include "base/util.h"
#include "base/watch.h"
#include "energy/line_protocol.h"
#include "http/client.h"
#include "http/url.h"

/* InfluxDB gives up on a write after ten seconds, and says so. */
#define WRITE_TIMEOUT (15 * EMLIO_SECOND)
#define QUERY_TIMEOUT (120 * EMLIO_SECOND)
/* 1.x quotes every line that it cannot parse. */
#define MAX_ERROR_BODY (16 * EMLIO_MIB)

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
typedef struct server_reply {
    emlio_http_reply http;
    bool empty;
    bool from_influx; /* it is worded as InfluxDB's errors are, and not as a proxy's */
    char *message;    /* never NULL */
} server_reply;

enum {
    DB,
    RP,
    CONSISTENCY,
    ORG,
    ORG_ID,
    BUCKET,
    USER,
    PASSWORD,
    TOKEN,
    PRECISION, /* is ignored: our times are nanoseconds, the default of both APIs */
    PARAMETERS
};

static const char *const keys[] = {"db", "rp", "consistency", "org",       "orgID", "bucket",
                                   "u",  "p",  "token",       "precision", NULL};

/* Cuts `query` up. An unknown key is not quoted: it may be the rest of a password. */
static emlio_status read_parameters(char *query, char *values[PARAMETERS], emlio_error *err)
{
    for (char *value; (value = strsep(&query, "&"));) {
        const char *key = strsep(&value, "=");
        if (!*key && !value)
            continue;
        ptrdiff_t place = emlio_names_find(emlio_names_of(keys), key);
        if (place < 0 || !value)
            return emlio_fail(err, EMLIO_EINVAL,
                              "its parameters can be db, rp, consistency, org, orgID, bucket, u, p "
                              "and token, each with a value (in which & is written as %%26)");
        /* Tokens are base64, so a + in a secret is meant as one. */
        if (!emlio_http_decode(value, place != PASSWORD && place != TOKEN))
            return emlio_fail(err, EMLIO_EINVAL, "it holds %%00");
        values[place] = *value ? value : NULL;
    }
    return EMLIO_OK;
}

static bool cut_end(char *path, const char *end)
{
    size_t length = strlen(path), tail = strlen(end);
    bool found = tail <= length && strcmp(path + length - tail, end) == 0;
    if (found)
        path[length - tail] = '\0';
    return found;
}

/* Leaves in `path` only what a proxy has put before InfluxDB's own paths. */
static emlio_status read_path(char *path, char *values[PARAMETERS], emlio_error *err)
{
    if (strchr(path, '@'))
        return emlio_fail(err, EMLIO_EINVAL,
                          "in a password, write / as %%2F; in a path, @ as %%40");
    while (cut_end(path, "/"))
        continue;
    bool is_v2 = cut_end(path, "/api/v2/write") || cut_end(path, "/api/v2");
    bool is_v1 = !is_v2 && (cut_end(path, "/write") || cut_end(path, "/query"));
    char *last = strrchr(path, '/');
    if (!is_v1 && !is_v2 && !values[DB] && !values[BUCKET] && last) {
        *last = '\0';
        values[values[ORG] || values[ORG_ID] ? BUCKET : DB] = last + 1;
        if (!emlio_http_decode(last + 1, false))
            return emlio_fail(err, EMLIO_EINVAL, "it holds %%00");
    }
    if (strchr(path, ' '))
        return emlio_fail(err, EMLIO_EINVAL, "a space in its path must be written as %%20");
    if (values[DB] ? is_v2 || values[BUCKET] : is_v1 || !values[BUCKET])
        return emlio_fail(err, EMLIO_EINVAL,
                          "it must name one database, as in http://host:8086/write?db=NAME or "
                          "http://host:8086/api/v2/write?org=ORG&bucket=NAME");
    return EMLIO_OK;
}

/* `parameters` holds keys and values in turn, up to a NULL key. */
static char *compose(const emlio_http_url *parts, const char *path, const char *const *parameters)
{
    emlio_bytes url = {0};
    emlio_bytes_add_text(&url, parts->origin);
    emlio_bytes_add_text(&url, parts->path);
    emlio_bytes_add_text(&url, path);
    for (; *parameters; parameters += 2)
        emlio_http_add_parameter(&url, parameters[0], parameters[1]);
    if (url.failed)
        emlio_bytes_free(&url);
    return (char *)url.data;
}

static bool compose_all(const emlio_http_url *parts, char *values[PARAMETERS],
                        emlio_influx_url *url)
{
    char *database = values[DB], *policy = values[RP];
    if (database) {
        url->write = compose(parts, "/write",
                             (const char *const[]){"db", database, "rp", policy, "consistency",
                                                   values[CONSISTENCY], NULL});
        if (!(url->database = strdup(database)))
            return false;
    } else {
        url->write = compose(parts, "/api/v2/write",
                             (const char *const[]){"org", values[ORG], "orgID", values[ORG_ID],
                                                   "bucket", values[BUCKET], NULL});
        /* InfluxQL knows the bucket a/b as the retention policy b of the database a. */
        policy = values[BUCKET];
        database = strsep(&policy, "/");
    }
    url->query = compose(parts, "/query",
                         (const char *const[]){"db", database, "rp", policy, "epoch", "ns", NULL});
    return url->write && url->query;
}

static emlio_status choose_credentials(const emlio_http_url *parts, char *values[PARAMETERS],
                                       emlio_influx_url *url, emlio_error *err)
{
    const char *user = values[USER] ? values[USER] : parts->user;
    const char *password = values[PASSWORD] ? values[PASSWORD] : parts->password;
    if (values[TOKEN]) {
        user = NULL;
        password = values[TOKEN];
    } else if (!password) {
        password = getenv("INFLUX_TOKEN");
    }
    if (user && (!password || !*password))
        return emlio_fail(err, EMLIO_EINVAL, "it has a user, but no password or $INFLUX_TOKEN");
    if (!password || !*password)
        return EMLIO_OK;
    for (const char *p = password; !user && *p; p++)
        if ((unsigned char)*p < ' ')
            return emlio_fail(err, EMLIO_EINVAL,
                              "its token, or $INFLUX_TOKEN, holds a newline or another control "
                              "character");
    url->user = user ? strdup(user) : NULL;
    url->password = strdup(password);
    return url->password && (url->user || !user) ? EMLIO_OK : emlio_fail_memory(err);
}

emlio_status emlio_influx_url_parse(const char *text, emlio_influx_url *url, emlio_error *err)
{
    *url = (emlio_influx_url){0};
    char *values[PARAMETERS] = {0};
    emlio_http_url parts;
    emlio_status rc = emlio_http_url_parse(text, &parts, err);
    if (rc == EMLIO_OK)
        rc = read_parameters(parts.query, values, err);
    if (rc == EMLIO_OK)
        rc = read_path(parts.path, values, err);
    if (rc == EMLIO_OK)
        rc = choose_credentials(&parts, values, url, err);
    if (rc == EMLIO_OK && !compose_all(&parts, values, url))
        rc = emlio_fail_memory(err);
    emlio_http_url_free(&parts);
    if (rc == EMLIO_EINVAL)
        emlio_error_prefix(err, "the InfluxDB URL is wrong");
    return rc;
}

void emlio_influx_url_free(emlio_influx_url *url)
{
    free(url->write);
    free(url->query);
    free(url->database);
    free(url->user);
    free(url->password);
    *url = (emlio_influx_url){0};
}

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
static emlio_status send_request(emlio_influx *influx, const char *url, const emlio_span *body,
                                 const emlio_watch *watch, emlio_http_reply *reply,
                                 emlio_bytes *answer, emlio_error *err)
{
    const char *const headers[] = {"Content-Type: text/plain; charset=utf-8", influx->authorization,
                                   NULL};
    const emlio_http_request request = {
        .url = url,
        .headers = body ? headers : headers + 1,
        .user = influx->url.user,
        .password = influx->url.user ? influx->url.password : NULL,
        .body = body,
        .stall_timeout = body ? WRITE_TIMEOUT : QUERY_TIMEOUT,
        .max_answer = body ? MAX_ERROR_BODY : SIZE_MAX,
    };
    return emlio_http_send(influx->http, &request, watch, reply, answer, err);
}

static emlio_status read_reply(emlio_span answer, server_reply *r, emlio_error *err)
{
    json_t *json = answer.size ? json_loadb((const char *)answer.data, answer.size, 0, NULL) : NULL;
    const json_t *result = json_array_get(json_object_get(json, "results"), 0);
    const char *message = json_string_value(json_object_get(result ? result : json, "error"));
    if (!message)
        message = json_string_value(json_object_get(json, "message"));
    r->empty = answer.size == 0;
    r->from_influx = message != NULL;
    r->message = message ? strdup(message) : emlio_span_to_text(answer);
    json_decref(json);
    return r->message ? EMLIO_OK : emlio_fail_memory(err);
}

/* On success, the message is yours to free. */
static emlio_status post(emlio_influx *influx, const char *url, emlio_span body,
                         const emlio_watch *watch, server_reply *r, emlio_error *err)
{
    emlio_bytes answer = {0};
    emlio_status rc = send_request(influx, url, &body, watch, &r->http, &answer, err);
    if (rc == EMLIO_OK)
        rc = read_reply(emlio_bytes_span(&answer), r, err);
    emlio_bytes_free(&answer);
    return rc;
}

static const char *hint_for(const emlio_influx *influx, const server_reply *r)
{
    int status = r->http.status;
    if (status == UNAUTHORIZED && !influx->url.password)
        return " (put user:password@ in the URL, or set $INFLUX_TOKEN)";
    if (status == NOT_FOUND && !r->from_influx && !influx->url.database)
        return " (before 1.8, InfluxDB has only /write?db=NAME)";
    if (status / 100 == 3)
        return " (a redirect, which is not followed)";
    return status / 100 == 2 && !r->from_influx ? " (this is not how InfluxDB answers)" : "";
}

/* A proxy may quote the header, in which a password is only encoded. */
static void redact_login(char *message, const emlio_influx_url *url)
{
    char *login = url->user ? emlio_text_format("%s:%s", url->user, url->password) : NULL;
    unsigned char *coded = login ? malloc(4 * (strlen(login) / 3 + 1) + 1) : NULL;
    if (coded) {
        EVP_EncodeBlock(coded, (const unsigned char *)login, (int)strlen(login));
        emlio_redact_secret(message, (const char *)coded);
    }
    emlio_redact_secret(message, url->password);
    free(coded);
    free(login);
}

/* Alters the message. */
static emlio_status fail_with_reply(const emlio_influx *influx, server_reply *r, emlio_error *err)
{
    redact_login(r->message, &influx->url);
    if (!r->from_influx)
        r->message[strcspn(r->message, "<\r\n")] = '\0';
    int status = r->http.status;
    emlio_status rc = status == UNAUTHORIZED || status == FORBIDDEN ? EMLIO_EAUTH : EMLIO_ESOURCE;
    return emlio_fail(err, rc, "status %d%s%.240s%s", status, *r->message ? ": " : "", r->message,
                      hint_for(influx, r));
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
    server_reply r = {0};
    emlio_status rc = send_request(influx, url, NULL, watch, &r.http, answer, err);
    if (rc == EMLIO_OK && r.http.status != OK) {
        emlio_span rest = emlio_bytes_span(answer), earlier;
        emlio_span_take(&rest, before, &earlier);
        if ((rc = read_reply(rest, &r, err)) == EMLIO_OK)
            rc = fail_with_reply(influx, &r, err);
    }
    free(r.message);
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
                                    emlio_influx_result *result, emlio_error *err)
{
    server_reply r = {0};
    char *url = creation_url(influx);
    emlio_status rc =
        url ? post(influx, url, (emlio_span){0}, watch, &r, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK && (r.http.status != OK || r.from_influx)) {
        result->refused = r.http.status < SERVER_ERROR;
        rc = fail_with_reply(influx, &r, err);
        emlio_error_prefix(err, "the database does not exist, and could not be created");
    }
    free(r.message);
    free(url);
    return rc;
}

/* After a partial write, InfluxDB quotes each malformed line and counts the others that it left
 * out; newer servers then name the database. Where it does not count, all must be taken as lost. */
static uint64_t count_rejected(const char *message, uint64_t sent)
{
    static const char label[] = " dropped=";
    uint64_t count = 0;
    if (!strstr(message, "partial write"))
        return sent;
    for (const char *p = message; (p = strstr(p, "unable to parse '")); p++)
        count++;
    uint64_t dropped = 0;
    for (const char *p = message; (p = strstr(p, label)); p++)
        dropped = strtoull(p + strlen(label), NULL, 10);
    count += EMLIO_MIN(dropped, sent);
    return count > 0 ? EMLIO_MIN(count, sent) : sent;
}

static emlio_status record_outcome(const emlio_influx *influx, emlio_span part, server_reply *r,
                                   emlio_influx_result *result, emlio_error *err)
{
    int status = r->http.status;
    uint64_t sent = emlio_lp_count(part), rejected = 0;
    if (status == TOO_LARGE ||
        (r->from_influx && (status == BAD_REQUEST || status == UNPROCESSABLE))) {
        rejected = count_rejected(r->message, sent);
        fail_with_reply(influx, r, &result->rejection);
    } else if (status != NO_CONTENT && !(status / 100 == 2 && r->empty)) {
        result->retry_after = r->http.retry_after;
        result->refused =
            status < SERVER_ERROR && status != TOO_MANY_REQUESTS && status != TIMED_OUT;
        return fail_with_reply(influx, r, err);
    }
    result->consumed += part.size;
    result->written += sent - rejected;
    result->rejected += rejected;
    return EMLIO_OK;
}

emlio_status emlio_influx_write(emlio_influx *influx, emlio_span lines, const emlio_watch *watch,
                                emlio_influx_result *result, emlio_error *err)
{
    *result = (emlio_influx_result){0};
    bool may_create = influx->url.database != NULL;
    emlio_status rc = EMLIO_OK;
    for (size_t max_size = lines.size; rc == EMLIO_OK && result->consumed < lines.size;) {
        emlio_span rest = {lines.data + result->consumed, lines.size - result->consumed};
        emlio_span part = emlio_lp_front(rest, max_size);
        server_reply r;
        if ((rc = post(influx, influx->url.write, part, watch, &r, err)) != EMLIO_OK)
            return rc;
        if (r.http.status == TOO_LARGE && emlio_lp_count(part) > 1) {
            max_size = part.size / 2;
        } else if (r.http.status == NOT_FOUND && may_create &&
                   strstr(r.message, "database not found")) {
            may_create = false;
            rc = create_database(influx, watch, result, err);
        } else {
            rc = record_outcome(influx, part, &r, result, err);
            /* One overlong line is no reason to send the others one by one. */
            max_size = r.http.status == TOO_LARGE ? lines.size : max_size;
        }
        free(r.message);
        /* The client tells the watch only of slow requests, and there may be many quick ones. */
        if (rc == EMLIO_OK && result->consumed < lines.size)
            rc = emlio_watch_waiting(watch, err);
    }
    return rc;
}
