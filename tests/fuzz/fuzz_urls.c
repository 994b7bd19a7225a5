/* Sources and sinks as users type them, and what web servers and S3 answer. Nothing connects. */
#include <ctype.h>

#include "base/redact.h"
#include "base/text.h"
#include "dataset/source_pattern.h"
#include "energy/influx_client.h"
#include "fuzz/fuzz.h"
#include "http/client.h"
#include "http/libcurl.h"
#include "http/url.h"
#include "rpc/url.h"
#include "store/aws_config.h"
#include "store/s3_xml.h"

static bool parse_daemons(emlio_span bytes)
{
    char *text = emlio_span_to_text(bytes);
    emlio_urls urls, again;
    emlio_error err = {0};
    bool sound = fuzz_ok(emlio_urls_parse(text, &urls, &err), &err);
    for (size_t i = 0; sound && i < urls.count; i++) {
        const emlio_url *url = &urls.items[i];
        REQUIRE(*url->address.host && url->address.port > 0 && url->address.port <= UINT16_MAX &&
                *url->dataset);
        /* Peers are given to each other in this form. */
        REQUIRE(emlio_urls_parse(url->text, &again, NULL) == EMLIO_OK && again.count == 1 &&
                strcmp(again.items->address.host, url->address.host) == 0 &&
                again.items->address.port == url->address.port);
        emlio_urls_free(&again);
    }
    emlio_urls_free(&urls);
    free(text);
    return sound;
}

static emlio_status list_two(const emlio_store *store, const char *path, const emlio_watch *watch,
                             emlio_entry_visitor *visit, void *context, emlio_error *err)
{
    (void)store;
    (void)path;
    (void)watch;
    emlio_status rc = visit(context, "a", &(emlio_stat){.kind = EMLIO_ENTRY_FOLDER}, err);
    return rc == EMLIO_OK ? visit(context, "0.tar", &(emlio_stat){.kind = EMLIO_ENTRY_FILE}, err)
                          : rc;
}

static emlio_status find_nothing(const emlio_store *store, const char *path,
                                 const emlio_watch *watch, emlio_stat *stat, emlio_error *err)
{
    (void)store;
    (void)watch;
    (void)stat;
    return emlio_fail(err, EMLIO_ESOURCE, "%s is not there", path);
}

/* Wildcards then meet neither the network nor this machine's files. */
static emlio_status use_stand_in(void *context, const emlio_store **store, char **path,
                                 emlio_error *err)
{
    (void)context;
    (void)err;
    static const emlio_store_ops ops = {.stat = find_nothing, .list = list_two};
    static const emlio_store stand_in = {.ops = &ops, .caps.high_latency = true};
    char *moved = emlio_text_format("stand-in://host/%s", *path);
    emlio_store_release(*store);
    free(*path);
    *store = &stand_in;
    *path = moved;
    return EMLIO_OK;
}

/* A pattern may rightly give a million paths, but that takes seconds. */
static bool may_give_many(const char *text)
{
    double paths = 1;
    for (const char *at = strchr(text, '{'); at && *at; at++) {
        bool bound = at[0] == '{' || (at[0] == '.' && at[-1] == '.');
        if (bound && isdigit((unsigned char)at[1]))
            paths *= 1 + (double)strtoull(at + 1, NULL, 10);
        paths *= *at == ',' ? 2 : 1;
    }
    return paths > 500;
}

static bool parse_location(emlio_span bytes)
{
    char *text = emlio_span_to_text(bytes);
    emlio_pattern location = {0};
    emlio_error err = {0};
    bool sound = !may_give_many(text) &&
                 fuzz_ok(emlio_pattern_expand(text, &(emlio_store_registry){.wrap = use_stand_in},
                                              1, NULL, &location, &err),
                         &err);
    REQUIRE(!sound || location.paths.count > 0);
    for (size_t i = 0; sound && i < location.paths.count; i++) {
        char **paths = location.paths.items;
        REQUIRE(strlen(paths[i]) >= location.root_length &&
                memcmp(paths[i], paths[0], location.root_length) == 0);
        REQUIRE(i == 0 || strcmp(paths[i - 1], paths[i]) < 0);
    }
    emlio_pattern_free(&location);
    free(text);
    return sound;
}

static bool parse_influx(emlio_span bytes)
{
    char *text = emlio_span_to_text(bytes);
    emlio_influx_url url;
    emlio_error err = {0};
    bool sound = fuzz_ok(emlio_influx_url_parse(text, &url, &err), &err);
    /* They go into a request's head. */
    REQUIRE(!sound || (!strpbrk(url.write, "\r\n ") && !strpbrk(url.query, "\r\n ")));
    REQUIRE(!sound || url.user || !url.password || !strpbrk(url.password, "\r\n"));
    emlio_influx_url_free(&url);

    emlio_bytes coded = {0};
    emlio_http_add_encoded(&coded, text, false);
    REQUIRE(emlio_http_decode((char *)coded.data, true) && strcmp((char *)coded.data, text) == 0);
    emlio_bytes_free(&coded);
    free(text);
    return sound;
}

/* In an allocation of the text's own size, since it must never grow. */
static bool redact(emlio_span bytes)
{
    char *text = emlio_span_to_text(bytes);
    size_t length = strlen(text);
    emlio_redact_urls(text);
    emlio_redact_secret(text, "word");
    REQUIRE(strlen(text) <= length && !strstr(text, "word"));
    free(text);
    return true;
}

static bool read_aws_file(emlio_span content)
{
    const char *path;
    fuzz_file(content, &path);
    setenv("AWS_CONFIG_FILE", path, true);
    emlio_aws aws;
    emlio_error err = {0};
    bool keyed = fuzz_ok(emlio_aws_load(&aws, &err), &err) && aws.key;
    REQUIRE(!keyed || (aws.secret && !strchr(aws.key, '\n')));
    emlio_aws_free(&aws);
    setenv("AWS_CONFIG_FILE", "/dev/null", true);
    return keyed;
}

static bool read_ini(emlio_span text)
{
    json_t *sections;
    emlio_error err = {0};
    bool sound = fuzz_ok(emlio_aws_parse_file(text, &sections, &err), &err);
    REQUIRE(sound == (sections != NULL));
    const json_t *profile = emlio_aws_find_section(sections, "profile", "my lab");
    REQUIRE(!profile || json_is_object(profile));
    json_decref(sections);
    return profile != NULL;
}

/* A typed path, a line feed, and a file's path. However that is spelled, it decodes to itself. */
static bool spell_path(emlio_span input)
{
    char *text = emlio_span_to_text(input), *path = text, *typed = strsep(&path, "\n");
    char *pattern = strdup(typed);
    bool sound = path && emlio_http_decode(pattern, false);
    emlio_bytes url = {0};
    if (sound) {
        emlio_http_add_path(&url, path, typed, pattern);
        char *sent = (char *)url.data;
        REQUIRE(!strpbrk(sent, " ?#\r\n"));
        REQUIRE(emlio_http_decode(sent, false) && strcmp(sent, path) == 0);
    }
    emlio_bytes_free(&url);
    free(pattern);
    free(text);
    return sound;
}

static bool read_head(emlio_span head)
{
    emlio_http_reply reply;
    REQUIRE(emlio_curl_load(NULL) == EMLIO_OK);
    emlio_http_reply_clear(&reply);
    for (emlio_span line = head; head.size > 0; emlio_http_reply_note(&reply, line)) {
        const uint8_t *end = memchr(head.data, '\n', head.size);
        emlio_span_take(&head, end ? (size_t)(end + 1 - head.data) : head.size, &line);
    }
    REQUIRE(reply.length >= -1 && reply.first >= -1 && reply.total >= -1 &&
            strlen(reply.etag) < sizeof reply.etag);
    return reply.status > 0;
}

static bool read_listing(emlio_span document)
{
    emlio_s3_page page = {0};
    emlio_error err = {0};
    bool sound = fuzz_ok(emlio_s3_page_parse(document, &page, &err), &err);
    REQUIRE(!sound || page.stats.count == page.keys.count);
    emlio_s3_page_free(&page);
    return sound;
}

const fuzz_parser fuzz_urls[] = {{'e', parse_daemons}, {'l', parse_location},
                                 {'i', parse_influx},  {'r', redact},
                                 {'a', read_aws_file}, {'h', read_head},
                                 {'x', read_listing},  {'c', read_ini},
                                 {'p', spell_path},    {0}};
