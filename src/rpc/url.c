#include "rpc/url.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "dataset/source_options.h"

enum {
    HOSTS_SHOWN = 200 /* bytes */
};

static const char *const schemes[] = {"emlio://", "emlios://"};

bool emlio_is_secure_url(const char *source)
{
    return emlio_text_starts(source, schemes[true]);
}

bool emlio_is_url(const char *source)
{
    return emlio_text_starts(source, schemes[false]) || emlio_is_secure_url(source);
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
    snprintf(url->text, sizeof url->text, "%s%s/%s", schemes[url->secure], address, url->dataset);
    return EMLIO_OK;
}

emlio_status emlio_url_move(emlio_url *url, const char *address, emlio_error *err)
{
    emlio_url old = *url;
    return parse_daemon(emlio_span_of(address), emlio_span_of(old.dataset), url, err);
}

/* Cuts the options off `rest`. */
static emlio_status parse_options(char *rest, emlio_source_options *options, emlio_error *err)
{
    char *text = emlio_source_options_cut(rest);
    bool foreign = strchr(rest, '#') != NULL;
    for (const char *at = text; at && !foreign; at = strchr(at, '&'), at = at ? at + 1 : NULL)
        foreign = !emlio_text_starts(at, "length=") && !emlio_text_starts(at, "stride=") &&
                  !emlio_text_starts(at, "partial=");
    if (foreign)
        return emlio_fail(err, EMLIO_EINVAL,
                          "settings after # belong on the daemon's source, except length and "
                          "stride, and partial");
    return emlio_source_options_parse(text, options, err);
}

static emlio_status parse(const char *rest, bool secure, emlio_urls *urls, emlio_error *err)
{
    size_t hosts = strcspn(rest, "/"), count = 1;
    emlio_span name = emlio_span_of(rest + hosts + (rest[hosts] == '/'));
    name.size -= name.size > 0 && name.data[name.size - 1] == '/';
    if (name.size > EMLIO_MAX_NAME)
        return emlio_fail(err, EMLIO_EINVAL, "a dataset's name has at most %d bytes",
                          EMLIO_MAX_NAME);
    urls->named = name.size > 0;
    if (!urls->named)
        name = emlio_span_of("default");
    snprintf(urls->text, sizeof urls->text, "%s%.*s%s/%.*s", schemes[secure],
             (int)EMLIO_MIN(hosts, HOSTS_SHOWN), rest, hosts > HOSTS_SHOWN ? "..." : "",
             (int)name.size, (const char *)name.data);

    for (size_t i = 0; i < hosts; i++)
        count += rest[i] == ',';
    urls->items = calloc(count, sizeof *urls->items);
    emlio_status rc = urls->items ? EMLIO_OK : emlio_fail_memory(err);
    while (urls->count < count && rc == EMLIO_OK) {
        emlio_span host = {(const uint8_t *)rest, strcspn(rest, ",/")};
        urls->items[urls->count].secure = secure;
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
    bool secure = emlio_is_secure_url(source);
    char *rest = strdup(source + strlen(schemes[secure]));
    emlio_source_options options = {0};
    emlio_status rc = rest ? parse_options(rest, &options, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = parse(rest, secure, urls, err);
    for (size_t i = 0; i < urls->count; i++)
        urls->items[i].windows = options.hints.windows;
    urls->partial = options.partial;
    free(rest);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "%s", source);
    return rc;
}

emlio_status emlio_urls_addresses(const emlio_urls *urls, emlio_strvec *addresses, emlio_error *err)
{
    for (size_t i = 0; i < urls->count; i++) {
        char address[EMLIO_ADDRESS_TEXT];
        emlio_address_format(&urls->items[i].address, address);
        if (!emlio_strvec_add(addresses, address))
            return emlio_fail_memory(err);
    }
    return EMLIO_OK;
}

emlio_status emlio_urls_credentials(const emlio_urls *urls, const char *token, const char *ca_file,
                                    const emlio_watch *log, emlio_credentials **credentials,
                                    emlio_error *err)
{
    emlio_tls *tls = NULL;
    emlio_tls_verify verify = {.ca_file = ca_file, .cluster = urls->items[0].address.host};
    emlio_status rc =
        urls->items[0].secure ? emlio_tls_for_client(&verify, log, &tls, err) : EMLIO_OK;
    if (rc == EMLIO_OK && !(*credentials = emlio_credentials_new(token, tls)))
        rc = emlio_fail_memory(err);
    emlio_tls_release(tls);
    return rc;
}

void emlio_urls_free(emlio_urls *urls)
{
    free(urls->items);
}
