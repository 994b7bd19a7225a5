#include "source/url.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

enum {
    HOSTS_SHOWN = 200 /* bytes */
};

static const char scheme[] = "emlio://";

bool emlio_is_url(const char *source)
{
    return emlio_text_starts(source, scheme);
}

static emlio_status parse_daemon(emlio_span host, emlio_span name, emlio_url *url, emlio_error *err)
{
    emlio_status rc = emlio_address_parse(host, &url->address, err);
    if (rc != EMLIO_OK)
        return rc;
    if (!*url->address.host || url->address.port == 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "expected emlio://HOST[:PORT][,HOST[:PORT]...][/NAME]");
    char address[EMLIO_ADDRESS_TEXT];
    emlio_address_format(&url->address, address);
    snprintf(url->dataset, sizeof url->dataset, "%.*s", (int)name.size, (const char *)name.data);
    snprintf(url->text, sizeof url->text, "%s%s/%s", scheme, address, url->dataset);
    return EMLIO_OK;
}

static emlio_status parse(const char *rest, emlio_urls *urls, emlio_error *err)
{
    if (strchr(rest, '#'))
        return emlio_fail(err, EMLIO_EINVAL, "settings after # belong on the daemon's source");
    size_t hosts = strcspn(rest, "/"), count = 1;
    emlio_span name = emlio_span_of(rest + hosts + (rest[hosts] == '/'));
    name.size -= name.size > 0 && name.data[name.size - 1] == '/';
    if (name.size > EMLIO_MAX_NAME)
        return emlio_fail(err, EMLIO_EINVAL, "a dataset's name has at most %d bytes",
                          EMLIO_MAX_NAME);
    urls->named = name.size > 0;
    if (!urls->named)
        name = emlio_span_of("default");
    snprintf(urls->text, sizeof urls->text, "%s%.*s%s/%.*s", scheme,
             (int)EMLIO_MIN(hosts, HOSTS_SHOWN), rest, hosts > HOSTS_SHOWN ? "..." : "",
             (int)name.size, (const char *)name.data);

    for (size_t i = 0; i < hosts; i++)
        count += rest[i] == ',';
    urls->items = calloc(count, sizeof *urls->items);
    emlio_status rc = urls->items ? EMLIO_OK : emlio_fail_memory(err);
    while (urls->count < count && rc == EMLIO_OK) {
        emlio_span host = {(const uint8_t *)rest, strcspn(rest, ",/")};
        rc = parse_daemon(host, name, &urls->items[urls->count++], err);
        rest += host.size + 1;
    }
    return rc;
}

emlio_status emlio_urls_parse(const char *source, emlio_urls *urls, emlio_error *err)
{
    *urls = (emlio_urls){0};
    if (!emlio_is_url(source))
        return emlio_fail(err, EMLIO_EINVAL, "%s is not an emlio:// URL", source);
    emlio_status rc = parse(source + strlen(scheme), urls, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "%s", source);
    return rc;
}

void emlio_urls_free(emlio_urls *urls)
{
    free(urls->items);
}
