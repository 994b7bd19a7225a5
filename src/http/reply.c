#include "http/reply.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "base/text.h"
#include "base/util.h"
#include "http/libcurl.h"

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

/* "bytes 0-99/1000", with a star in place of either half. */
static void note_range(emlio_http_reply *reply, const char *value)
{
    const char *slash = strchr(value, '/');
    if (!slash || strncasecmp(value, "bytes ", strlen("bytes ")) != 0)
        return;
    reply->first = number_at(value + strlen("bytes "));
    reply->total = number_at(slash + 1);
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
        note_range(reply, value);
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
