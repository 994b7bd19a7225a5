#include "source/url.h"

#include <stdio.h>

#include "base/text.h"

static const char scheme[] = "emlio://";

bool emlio_is_url(const char *source)
{
    return emlio_text_starts(source, scheme);
}

static emlio_status parse(const char *rest, emlio_url *url, emlio_error *err)
{
    size_t host = strcspn(rest, "/");
    if (strchr(rest, '#'))
        return emlio_fail(err, EMLIO_EINVAL, "settings after # belong on the daemon's source");
    if (memchr(rest, ',', host))
        return emlio_fail(err, EMLIO_EINVAL, "a URL names one daemon");
    emlio_status rc =
        emlio_address_parse((emlio_span){(const uint8_t *)rest, host}, &url->address, err);
    if (rc != EMLIO_OK)
        return rc;
    if (!*url->address.host || url->address.port == 0)
        return emlio_fail(err, EMLIO_EINVAL, "expected emlio://HOST[:PORT][/NAME]");

    const char *name = rest + host + (rest[host] == '/');
    size_t length = strlen(name);
    if (length > 0 && name[length - 1] == '/')
        length--;
    if (length > EMLIO_MAX_NAME)
        return emlio_fail(err, EMLIO_EINVAL, "a dataset's name has at most %d bytes",
                          EMLIO_MAX_NAME);
    url->named = length > 0;
    snprintf(url->dataset, sizeof url->dataset, "%.*s", length ? (int)length : EMLIO_MAX_NAME,
             length ? name : "default");
    char address[EMLIO_ADDRESS_TEXT];
    emlio_address_format(&url->address, address);
    snprintf(url->text, sizeof url->text, "%s%s/%s", scheme, address, url->dataset);
    return EMLIO_OK;
}

emlio_status emlio_url_parse(const char *source, emlio_url *url, emlio_error *err)
{
    if (!emlio_is_url(source))
        return emlio_fail(err, EMLIO_EINVAL, "%s is not an emlio:// URL", source);
    emlio_status rc = parse(source + strlen(scheme), url, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "%s", source);
    return rc;
}
