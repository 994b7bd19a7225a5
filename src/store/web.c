/* Files on a web server. A folder is a page of links, as nginx, Apache and rclone make them. */
#include <stdlib.h>
#include <strings.h>

#include "base/text.h"
#include "base/util.h"
#include "http/url.h"
#include "store/http_fetch.h"

enum {
    PROBES_AT_ONCE = 1024
};

typedef struct web_store {
    emlio_http_store http;
    emlio_http_url url;
    char *pattern; /* the URL's path with its escapes undone */
} web_store;

typedef struct index_page {
    emlio_fetch fetch;
    const char *own_path; /* on its server, with a slash at the end */
    emlio_strvec names;   /* a folder's ends in a slash */
} index_page;

static emlio_status web_address(emlio_http_store *http, const char *path, const char *query,
                                emlio_http_call *call, emlio_error *err)
{
    (void)query;
    (void)err;
    const emlio_http_url *url = &((web_store *)http)->url;
    emlio_bytes_add_text(&call->url, url->origin);
    emlio_http_add_path(&call->url, path + strlen(url->origin), url->path,
                        ((web_store *)http)->pattern);
    if (url->query) {
        emlio_bytes_add_text(&call->url, "?");
        emlio_bytes_add_text(&call->url, url->query);
    }
    call->user = url->user;
    call->password = url->password;
    call->follow = true;
    return EMLIO_OK;
}

static emlio_status web_stat(const emlio_store *store, const char *path, const emlio_watch *watch,
                             emlio_stat *stat, emlio_error *err)
{
    emlio_fetch probe = emlio_fetch_probe(store, path);
    emlio_status rc = emlio_fetch_one(&probe, watch, err);
    /* Not every server leads from a folder's name to the same with a slash. */
    if (rc == EMLIO_OK && !probe.folder && probe.seen.stat.kind == EMLIO_ENTRY_OTHER &&
        *emlio_text_basename(path)) {
        char *slashed = emlio_text_format("%s/", path);
        emlio_fetch second = emlio_fetch_probe(store, slashed);
        probe.folder =
            slashed && emlio_fetch_one(&second, watch, NULL) == EMLIO_OK && second.folder;
        free(slashed);
    }
    *stat = probe.folder ? emlio_http_folder_stat(path) : probe.seen.stat;
    if (rc == EMLIO_OK && stat->kind == EMLIO_ENTRY_OTHER)
        return emlio_fail(err, EMLIO_ESOURCE, "%s: the server has no such file or folder", path);
    return rc;
}

/* Undoes the escapes that listings use within an attribute. */
static void unescape(char *text)
{
    static const char *const known[][2] = {{"&amp;", "&"},   {"&#39;", "'"},  {"&#x27;", "'"},
                                           {"&quot;", "\""}, {"&#34;", "\""}, {"&#43;", "+"},
                                           {"&lt;", "<"},    {"&gt;", ">"}};
    char *out = text;
    for (const char *in = text; *in;) {
        size_t i = 0;
        while (i < EMLIO_COUNT(known) && !emlio_text_starts(in, known[i][0]))
            i++;
        *out++ = *(i < EMLIO_COUNT(known) ? known[i][1] : in);
        in += i < EMLIO_COUNT(known) ? strlen(known[i][0]) : 1;
    }
    *out = '\0';
}

/* The entry that a link leads to, within `link`; NULL if it leads anywhere else. */
static const char *entry_of(char *link, const char *own_path)
{
    unescape(link);
    if (strpbrk(link, "?#") || strstr(link, "://") || emlio_text_starts(link, "mailto:") ||
        emlio_text_starts(link, "javascript:") || !emlio_http_decode(link, false))
        return NULL;
    if (emlio_text_starts(link, own_path))
        link += strlen(own_path);
    else if (emlio_text_starts(link, "./"))
        link += strlen("./");
    size_t length = strcspn(link, "/");
    bool dots = length <= 2 && strspn(link, ".") == length;
    return dots || (link[length] && link[length + 1]) ? NULL : link;
}

static emlio_status read_links(emlio_fetch *fetch, emlio_span document, emlio_error *err)
{
    index_page *p = EMLIO_CONTAINER(fetch, index_page, fetch);
    char *html = emlio_span_to_text(document);
    bool kept = html != NULL;
    for (char *at = html; kept && at && (at = strchr(at, '<'));) {
        if (strncasecmp(++at, "a ", strlen("a ")) != 0)
            continue;
        char *tag = strsep(&at, ">"), *link = strcasestr(tag, " href=");
        link = link ? link + strlen(" href=") : NULL;
        char *end = link && (*link == '"' || *link == '\'') ? strchr(link + 1, *link) : NULL;
        if (end)
            *end = '\0';
        const char *name = end ? entry_of(link + 1, p->own_path) : NULL;
        kept = !name || emlio_strvec_add(&p->names, name);
    }
    free(html);
    emlio_strvec_sort_unique(&p->names);
    return kept ? EMLIO_OK : emlio_fail_memory(err);
}

/* A page tells neither exact sizes nor versions, so each file is asked for them. */
static emlio_status visit_files(const emlio_store *store, char *const *paths, size_t count,
                                const emlio_watch *watch, emlio_entry_visitor *visit, void *context,
                                emlio_error *err)
{
    emlio_fetch *probes = calloc(count, sizeof *probes);
    if (!probes)
        return emlio_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        probes[i] = emlio_fetch_probe(store, paths[i]);
    size_t failed;
    emlio_status rc = emlio_fetch_all(probes, count, watch, &failed, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "%s", paths[failed]);
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++) {
        emlio_stat stat = probes[i].folder ? emlio_http_folder_stat(paths[i]) : probes[i].seen.stat;
        rc = visit(context, emlio_text_basename(paths[i]), &stat, err);
    }
    free(probes);
    return rc;
}

static emlio_status web_list(const emlio_store *store, const char *path, const emlio_watch *watch,
                             emlio_entry_visitor *visit, void *context, emlio_error *err)
{
    char *folder = emlio_text_format("%s%s", path, *emlio_text_basename(path) ? "/" : "");
    if (!folder)
        return emlio_fail_memory(err);
    index_page page = {
        .fetch = {.http = (emlio_http_store *)store, .path = folder, .parse = read_links},
        .own_path = folder + strlen(((web_store *)store)->url.origin)};
    emlio_status rc = emlio_fetch_one(&page.fetch, watch, err);
    emlio_strvec files = {0};
    for (size_t i = 0; i < page.names.count && rc == EMLIO_OK; i++) {
        char *after_slash = page.names.items[i], *name = strsep(&after_slash, "/");
        char *whole = emlio_text_join_path(folder, name);
        if (whole && after_slash) {
            emlio_stat stat = emlio_http_folder_stat(whole);
            free(whole);
            rc = visit(context, name, &stat, err);
        } else if (!emlio_strvec_take(&files, whole)) {
            rc = emlio_fail_memory(err);
        }
    }
    for (size_t i = 0; i < files.count && rc == EMLIO_OK; i += PROBES_AT_ONCE)
        rc = visit_files(store, files.items + i, EMLIO_MIN(files.count - i, PROBES_AT_ONCE), watch,
                         visit, context, err);
    emlio_strvec_free(&files);
    emlio_strvec_free(&page.names);
    free(folder);
    return rc;
}

static void web_free(emlio_http_store *http)
{
    emlio_http_url_free(&((web_store *)http)->url);
    free(((web_store *)http)->pattern);
    free(http);
}

emlio_status emlio_web_open(void *context, const char *location, int64_t timeout,
                            const emlio_store **store, char **path, emlio_error *err)
{
    (void)context;
    static const emlio_http_store_ops ops = {.stat = web_stat,
                                             .list = web_list,
                                             .address = web_address,
                                             .free = web_free,
                                             .has_mirrors = true};
    web_store *self = calloc(1, sizeof *self);
    if (!self)
        return emlio_fail_memory(err);
    emlio_http_store_init(&self->http, &ops, timeout);
    emlio_status rc = emlio_http_url_parse(location, &self->url, err);
    if (rc == EMLIO_OK && !(self->pattern = strdup(self->url.path)))
        rc = emlio_fail_memory(err);
    if (rc == EMLIO_OK && !emlio_http_decode(self->pattern, false))
        rc = emlio_fail(err, EMLIO_EINVAL, "it holds %%00");
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "the source's URL cannot be used");
    else if (!(*path = emlio_text_format("%s%s", self->url.origin, self->pattern)))
        rc = emlio_fail_memory(err);
    if (rc != EMLIO_OK)
        emlio_store_release(&self->http.store);
    else
        *store = &self->http.store;
    return rc;
}
