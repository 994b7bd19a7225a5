/* One bucket. Paths are s3://BUCKET/KEY, and a folder is whatever shares a prefix up to a slash. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/redact.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/util.h"
#include "http/url.h"
#include "store/aws_config.h"
#include "store/http_fetch.h"
#include "store/s3_xml.h"

#define LABEL "abcdefghijklmnopqrstuvwxyz0123456789-"
#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

static const char scheme[] = "s3://";

typedef struct s3_store {
    emlio_http_store http;
    char *root; /* s3://BUCKET */
    const char *bucket;
    emlio_http_url endpoint; /* without an origin, it is Amazon's */
    char *ca_bundle;

    pthread_rwlock_t lock; /* guards the rest */
    emlio_aws aws;
    char region[64];
    unsigned generation; /* grows when the key or the region changes */
} s3_store;

typedef struct s3_listing {
    emlio_fetch fetch;
    emlio_s3_page page;
} s3_listing;

static const char *key_of(const s3_store *self, const char *path)
{
    path += strlen(self->root);
    return path + (*path == '/');
}

/* Amazon wants the bucket in the host's name, if a certificate can cover it there. */
static bool has_bucket_in_host(const s3_store *self)
{
    return !self->endpoint.origin && !self->bucket[strspn(self->bucket, LABEL)];
}

static void add_server(const s3_store *self, emlio_bytes *url)
{
    if (self->endpoint.origin) {
        emlio_bytes_add_text(url, self->endpoint.origin);
        emlio_bytes_add_text(url, self->endpoint.path);
        return;
    }
    bool in_host = has_bucket_in_host(self);
    const char *parts[] = {"https://",
                           in_host ? self->bucket : "",
                           in_host ? "." : "",
                           self->aws.fips ? "s3-fips." : "s3.",
                           self->aws.dual_stack ? "dualstack." : "",
                           self->region,
                           ".amazonaws.com",
                           emlio_text_starts(self->region, "cn-") ? ".cn" : ""};
    for (size_t i = 0; i < EMLIO_COUNT(parts); i++)
        emlio_bytes_add_text(url, parts[i]);
}

static void s3_name_server(emlio_http_store *http, emlio_error *err)
{
    s3_store *self = (s3_store *)http;
    emlio_bytes url = {0};
    pthread_rwlock_rdlock(&self->lock);
    add_server(self, &url);
    pthread_rwlock_unlock(&self->lock);
    if (!url.failed)
        emlio_error_prefix(err, "at %s", (const char *)url.data);
    emlio_bytes_free(&url);
}

#define EMPTY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

typedef struct hex_digest {
    char text[2 * EMLIO_SHA256_SIZE + 1];
} hex_digest;

static hex_digest to_hex(const uint8_t digest[EMLIO_SHA256_SIZE])
{
    hex_digest hex = {""};
    for (size_t i = 0; i < sizeof hex.text - 1; i++)
        hex.text[i] = "0123456789abcdef"[digest[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return hex;
}

/* Of a canonical request. The key is derived from the secret through each part of the scope. */
static bool sign_request(const s3_store *self, const char *request, const char *day,
                         const char *moment, hex_digest *signature)
{
    uint8_t digest[EMLIO_SHA256_SIZE];
    emlio_sha256(emlio_span_of(request), digest);
    char text[256 + sizeof self->region], *secret = emlio_text_format("AWS4%s", self->aws.secret);
    if (!secret)
        return false;
    snprintf(text, sizeof text, "AWS4-HMAC-SHA256\n%s\n%s/%s/s3/aws4_request\n%s", moment, day,
             self->region, to_hex(digest).text);
    emlio_hmac_sha256(emlio_span_of(secret), emlio_span_of(day), digest);
    free(secret);
    const char *steps[] = {self->region, "s3", "aws4_request", text};
    for (size_t i = 0; i < EMLIO_COUNT(steps); i++)
        emlio_hmac_sha256((emlio_span){digest, sizeof digest}, emlio_span_of(steps[i]), digest);
    *signature = to_hex(digest);
    return true;
}

/* Adds the headers of AWS Signature Version 4 for a GET of the call's URL, which has no query yet.
 * libcurl's own signing gets one part or another wrong in most of its releases. */
static bool sign(const s3_store *self, const char *query, emlio_http_call *call)
{
    const char *url = (const char *)call->url.data;
    const char *host = url + emlio_http_scheme_length(url) + strlen("://");
    int host_length = (int)strcspn(host, "/");
    emlio_strvec *headers = &call->headers;
    const char *token = self->aws.token;
    const char *names = token ? "host;x-amz-content-sha256;x-amz-date;x-amz-security-token"
                              : "host;x-amz-content-sha256;x-amz-date";
    char day[sizeof "YYYYMMDD"], moment[sizeof "YYYYMMDDTHHMMSSZ"];
    struct tm parts;
    gmtime_r(&(time_t){time(NULL)}, &parts);
    strftime(day, sizeof day, "%Y%m%d", &parts);
    strftime(moment, sizeof moment, "%Y%m%dT%H%M%SZ", &parts);

    char *request = emlio_text_format("GET\n%s\n%s\nhost:%.*s\nx-amz-content-sha256:" EMPTY_SHA256
                                      "\nx-amz-date:%s\n%s%s%s\n%s\n" EMPTY_SHA256,
                                      host + host_length, query, host_length, host, moment,
                                      token ? "x-amz-security-token:" : "", token ? token : "",
                                      token ? "\n" : "", names);
    hex_digest signature;
    bool done = request && sign_request(self, request, day, moment, &signature);
    free(request);
    return done && emlio_strvec_take(headers, emlio_text_format("Host: %.*s", host_length, host)) &&
           emlio_strvec_add(headers, "x-amz-content-sha256: " EMPTY_SHA256) &&
           emlio_strvec_take(headers, emlio_text_format("x-amz-date: %s", moment)) &&
           (!token ||
            emlio_strvec_take(headers, emlio_text_format("x-amz-security-token: %s", token))) &&
           emlio_strvec_take(
               headers, emlio_text_format("Authorization: AWS4-HMAC-SHA256 Credential=%s/%s/%s/s3/"
                                          "aws4_request, SignedHeaders=%s, Signature=%s",
                                          self->aws.key, day, self->region, names, signature.text));
}

static emlio_status s3_address(emlio_http_store *http, const char *path, const char *query,
                               emlio_http_call *call, emlio_error *err)
{
    s3_store *self = (s3_store *)http;
    pthread_rwlock_rdlock(&self->lock);
    call->generation = self->generation;
    call->ca_bundle = self->ca_bundle;
    add_server(self, &call->url);
    emlio_bytes_add_text(&call->url, "/");
    emlio_bytes_add_text(&call->url, has_bucket_in_host(self) ? "" : self->bucket);
    if (!query && !call->url.failed) {
        emlio_bytes_add_text(&call->url, call->url.data[call->url.size - 1] == '/' ? "" : "/");
        emlio_http_add_encoded(&call->url, key_of(self, path), true);
    }
    bool done =
        !call->url.failed && (!self->aws.key || sign(self, query ? query + strlen("?") : "", call));
    pthread_rwlock_unlock(&self->lock);
    emlio_bytes_add_text(&call->url, query ? query : "");
    return done ? EMLIO_OK : emlio_fail_memory(err);
}

/* The files are read outside the lock, which every request needs for its signature. */
static void reload_key(s3_store *self)
{
    emlio_aws fresh;
    /* A file that is being rewritten may have no key for a moment. */
    bool loaded = emlio_aws_load(&fresh, NULL) == EMLIO_OK;
    pthread_rwlock_wrlock(&self->lock);
    if (loaded && emlio_aws_is_renewal(&fresh, &self->aws)) {
        emlio_aws stale = self->aws;
        self->aws = fresh;
        fresh = stale;
        self->generation++;
    }
    pthread_rwlock_unlock(&self->lock);
    emlio_aws_free(&fresh);
}

static void set_region(s3_store *self, const char *region)
{
    if (!*region || region[strspn(region, LABEL)] || strcmp(region, self->region) == 0)
        return;
    snprintf(self->region, sizeof self->region, "%s", region);
    self->generation++;
}

/* The server knows the key, and waiting for a newer one would not help. */
static const char *const permanent_denials[] = {
    "AccessDenied", "AllAccessDisabled", "AccountProblem",
    "InvalidPayer", "NotSignedUp",       "KMS.AccessDeniedException",
};

static void s3_classify(emlio_http_store *http, emlio_http_error *error)
{
    s3_store *self = (s3_store *)http;
    emlio_s3_page body = {0};
    emlio_s3_page_parse(error->body, &body, NULL);
    const char *code = body.code ? body.code : "";
    if (strcmp(code, "RequestTimeout") == 0 || strstr(code, "Throttl"))
        error->verdict = EMLIO_HTTP_ERROR_TRANSIENT;
    else if (strstr(code, "Token"))
        error->verdict = EMLIO_HTTP_ERROR_DENIED;
    else if (emlio_names_find((emlio_names){EMLIO_COUNT(permanent_denials), permanent_denials},
                              code) >= 0)
        error->verdict = EMLIO_HTTP_ERROR_FORBIDDEN;

    bool denied =
        error->verdict == EMLIO_HTTP_ERROR_DENIED || error->verdict == EMLIO_HTTP_ERROR_FORBIDDEN;
    pthread_rwlock_rdlock(&self->lock);
    /* Some servers quote the header that they object to. */
    const char *secrets[] = {self->aws.token, self->aws.secret, self->aws.key};
    for (size_t i = 0; i < EMLIO_COUNT(secrets) && body.message; i++)
        emlio_redact_secret(body.message, secrets[i]);
    pthread_rwlock_unlock(&self->lock);
    if (denied)
        reload_key(self);
    pthread_rwlock_wrlock(&self->lock);
    if (denied || error->verdict == EMLIO_HTTP_ERROR_PERMANENT) {
        set_region(self, body.region ? body.region : error->reply->region);
        if (self->generation != error->generation)
            error->verdict = EMLIO_HTTP_ERROR_RETRY_NOW;
    }
    snprintf(error->detail, sizeof error->detail, "%.64s%s%.300s%s%s%s", code,
             body.message ? ": " : "", body.message ? body.message : "", denied ? " (" : "",
             denied ? self->aws.origin : "", denied ? ")" : "");
    pthread_rwlock_unlock(&self->lock);
    emlio_s3_page_free(&body);
}

static emlio_status read_page(emlio_fetch *fetch, emlio_span document, emlio_error *err)
{
    emlio_s3_page *page = &EMLIO_CONTAINER(fetch, s3_listing, fetch)->page;
    emlio_s3_page_free(page);
    emlio_status rc = emlio_s3_page_parse(document, page, err);
    if (rc == EMLIO_OK && page->code)
        return emlio_fail(err, EMLIO_EDATA, "the server's listing is the error %s", page->code);
    return rc;
}

/* Replaces the page by the one after it, or by the first if it is empty. */
static emlio_status next_page(s3_listing *l, const char *prefix, const char *max_keys,
                              const emlio_watch *watch, emlio_error *err)
{
    emlio_bytes query = {0};
    emlio_http_add_parameter(&query, "continuation-token", l->page.token);
    emlio_http_add_parameter(&query, "delimiter", "/");
    emlio_http_add_parameter(&query, "encoding-type", "url");
    emlio_http_add_parameter(&query, "list-type", "2");
    emlio_http_add_parameter(&query, "max-keys", max_keys);
    emlio_http_add_parameter(&query, "prefix", prefix);
    char *token = l->page.token;
    l->page.token = NULL;
    l->fetch.query = (const char *)query.data;
    emlio_status rc =
        query.failed ? emlio_fail_memory(err) : emlio_fetch_one(&l->fetch, watch, err);
    if (rc == EMLIO_OK && l->page.truncated &&
        (!l->page.token || !*l->page.token || (token && strcmp(token, l->page.token) == 0)))
        rc = emlio_fail(err, EMLIO_ESOURCE,
                        "%s: the server cuts the listing short, and gives no way to go on",
                        l->fetch.path);
    free(token);
    emlio_bytes_free(&query);
    return rc;
}

static emlio_status visit_key(const char *folder, char *name, emlio_stat stat,
                              emlio_entry_visitor *visit, void *context, emlio_error *err)
{
    /* Some tools mark a folder with an empty object. */
    if (!*name || (stat.size == 0 && strstr(name, "_$folder$")))
        return EMLIO_OK;
    char *slash = strchr(name, '/');
    if (slash) {
        /* A doubled slash makes a folder with no name. As "/" it joins into the right key. */
        slash[slash == name] = '\0';
        char *path = emlio_text_join_path(folder, name);
        if (!path)
            return emlio_fail_memory(err);
        stat = emlio_http_folder_stat(path);
        free(path);
    }
    return visit(context, name, &stat, err);
}

/* With no visitor, it only finds out whether the folder has a key, and is EMLIO_END if not. */
static emlio_status s3_list(const emlio_store *store, const char *path, const emlio_watch *watch,
                            emlio_entry_visitor *visit, void *context, emlio_error *err)
{
    const char *folder = key_of((s3_store *)store, path);
    char *prefix = emlio_text_format("%s%s", folder, *emlio_text_basename(folder) ? "/" : "");
    if (!prefix)
        return emlio_fail_memory(err);
    s3_listing l = {.fetch = {.http = (emlio_http_store *)store, .path = path, .parse = read_page},
                    .page.truncated = true};
    emlio_status rc = EMLIO_OK;
    while (rc == EMLIO_OK && l.page.truncated && (visit || l.page.keys.count == 0)) {
        rc = next_page(&l, prefix, visit ? NULL : "2", watch, err);
        for (size_t i = 0; visit && i < l.page.keys.count && rc == EMLIO_OK; i++) {
            char *key = l.page.keys.items[i];
            rc = emlio_text_starts(key, prefix)
                     ? visit_key(path, key + strlen(prefix), l.page.stats.items[i], visit, context,
                                 err)
                     : emlio_fail(err, EMLIO_ESOURCE, "%s: the server lists %s, which is not there",
                                  path, key);
        }
    }
    if (rc == EMLIO_OK && !visit && l.page.keys.count == 0 && *prefix)
        rc = EMLIO_END;
    emlio_s3_page_free(&l.page);
    free(prefix);
    return rc;
}

/* Listing may be forbidden where reading is not, and the other way round. */
static emlio_status s3_stat(const emlio_store *store, const char *path, const emlio_watch *watch,
                            emlio_stat *stat, emlio_error *err)
{
    s3_store *self = (s3_store *)store;
    emlio_fetch probe = emlio_fetch_probe(store, path);
    emlio_error denial = {EMLIO_OK, ""};
    if (*emlio_text_basename(key_of(self, path)) &&
        emlio_fetch_one(&probe, watch, &denial) != EMLIO_OK && denial.status != EMLIO_EAUTH)
        return emlio_fail_as(err, &denial);
    *stat = probe.seen.stat;
    bool exists = probe.seen.any && stat->kind == EMLIO_ENTRY_FILE;
    if (exists && stat->size > 0)
        return EMLIO_OK;
    emlio_status rc = s3_list(store, path, watch, NULL, NULL, err);
    if (rc == EMLIO_OK)
        *stat = emlio_http_folder_stat(path);
    if (exists && (rc == EMLIO_END || rc == EMLIO_EAUTH))
        return EMLIO_OK;
    if (rc != EMLIO_END)
        return rc;
    if (denial.status != EMLIO_OK)
        return emlio_fail_as(err, &denial);
    emlio_error_set(err, EMLIO_ESOURCE, "there is no such object or folder");
    s3_name_server(&self->http, err);
    emlio_error_prefix(err, "%s", path);
    return EMLIO_ESOURCE;
}

static void s3_free(emlio_http_store *http)
{
    s3_store *self = (s3_store *)http;
    pthread_rwlock_destroy(&self->lock);
    emlio_aws_free(&self->aws);
    emlio_http_url_free(&self->endpoint);
    free(self->ca_bundle);
    free(self->root);
    free(self);
}

static emlio_status configure(s3_store *self, emlio_error *err)
{
    if (!*self->bucket || self->bucket[strspn(self->bucket, LABEL CAPITALS "._")])
        return emlio_fail(err, EMLIO_EINVAL,
                          "expected s3://BUCKET/PREFIX, with only letters, digits and . - _ in the "
                          "bucket's name; the server goes in $AWS_ENDPOINT_URL");
    emlio_status rc = emlio_aws_load(&self->aws, err);
    snprintf(self->region, sizeof self->region, "%s",
             self->aws.region ? self->aws.region : "us-east-1");
    /* Requests use it outside the lock, so it must outlive a renewal of the key. */
    self->ca_bundle = self->aws.ca_bundle;
    self->aws.ca_bundle = NULL;
    if (rc == EMLIO_OK && !self->aws.endpoint && self->region[strspn(self->region, LABEL CAPITALS)])
        return emlio_fail(err, EMLIO_EINVAL, "the AWS region '%s' is no name such as us-east-1",
                          self->region);
    if (rc != EMLIO_OK || !self->aws.endpoint)
        return rc;
    if ((rc = emlio_http_url_parse(self->aws.endpoint, &self->endpoint, err)) != EMLIO_OK) {
        emlio_error_prefix(err, "the S3 endpoint's URL cannot be used");
        return rc;
    }
    char *path = self->endpoint.path;
    for (size_t end = strlen(path); end > 0 && path[end - 1] == '/';)
        path[--end] = '\0';
    return EMLIO_OK;
}

emlio_status emlio_s3_open(void *context, const char *location, int64_t timeout,
                           const emlio_store **store, char **path, emlio_error *err)
{
    (void)context;
    static const emlio_http_store_ops ops = {.stat = s3_stat,
                                             .list = s3_list,
                                             .address = s3_address,
                                             .classify = s3_classify,
                                             .free = s3_free,
                                             .name_server = s3_name_server};
    s3_store *self = calloc(1, sizeof *self);
    if (!self)
        return emlio_fail_memory(err);
    emlio_http_store_init(&self->http, &ops, timeout);
    pthread_rwlock_init(&self->lock, NULL);
    self->root = strndup(location, strlen(scheme) + strcspn(location + strlen(scheme), "/"));
    self->bucket = self->root ? self->root + strlen(scheme) : NULL;
    emlio_status rc = self->root ? configure(self, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK && !(*path = strdup(location)))
        rc = emlio_fail_memory(err);
    if (rc != EMLIO_OK)
        emlio_store_release(&self->http.store);
    else
        *store = &self->http.store;
    return rc;
}
