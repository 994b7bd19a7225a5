#include "store/sigv4.h"

#include <stdlib.h>
#include <string.h>

#include "base/sha256.h"
#include "base/text.h"
#include "base/util.h"

#define HASH_OF_NOTHING "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

typedef struct digest {
    uint8_t bytes[EMLIO_SHA256_SIZE];
    char hex[2 * EMLIO_SHA256_SIZE + 1];
} digest;

static void spell(digest *d)
{
    for (size_t i = 0; i < 2 * sizeof d->bytes; i++)
        d->hex[i] = "0123456789abcdef"[d->bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    d->hex[2 * sizeof d->bytes] = '\0';
}

/* The key is derived from the secret through each part of the scope in turn. */
static bool sign_text(const emlio_sigv4_request *signing, const char *day, const char *text,
                      digest *out)
{
    char *secret = emlio_text_format("AWS4%s", signing->aws->secret);
    if (!secret)
        return false;
    emlio_hmac_sha256(emlio_span_of(secret), emlio_span_of(day), out->bytes);
    free(secret);
    const char *steps[] = {signing->region, "s3", "aws4_request", text};
    for (size_t i = 0; i < EMLIO_COUNT(steps); i++)
        emlio_hmac_sha256((emlio_span){out->bytes, sizeof out->bytes}, emlio_span_of(steps[i]),
                          out->bytes);
    spell(out);
    return true;
}

bool emlio_sigv4_sign(const emlio_sigv4_request *signing, emlio_strvec *headers)
{
    const char *token = signing->aws->token;
    const char *names = token ? "host;x-amz-content-sha256;x-amz-date;x-amz-security-token"
                              : "host;x-amz-content-sha256;x-amz-date";
    char day[sizeof "YYYYMMDD"], moment[sizeof "YYYYMMDDTHHMMSSZ"];
    struct tm parts;
    gmtime_r(&signing->now, &parts);
    strftime(day, sizeof day, "%Y%m%d", &parts);
    strftime(moment, sizeof moment, "%Y%m%dT%H%M%SZ", &parts);

    char *request = emlio_text_format("GET\n%s\n%s\nhost:%s\nx-amz-content-sha256:" HASH_OF_NOTHING
                                      "\nx-amz-date:%s\n%s%s%s\n%s\n" HASH_OF_NOTHING,
                                      signing->path, signing->query, signing->host, moment,
                                      token ? "x-amz-security-token:" : "", token ? token : "",
                                      token ? "\n" : "", names);
    digest d;
    char *text = NULL;
    if (request) {
        emlio_sha256(emlio_span_of(request), d.bytes);
        spell(&d);
        text = emlio_text_format("AWS4-HMAC-SHA256\n%s\n%s/%s/s3/aws4_request\n%s", moment, day,
                                 signing->region, d.hex);
    }
    bool done = text && sign_text(signing, day, text, &d);
    free(request);
    free(text);
    return done && emlio_strvec_take(headers, emlio_text_format("Host: %s", signing->host)) &&
           emlio_strvec_add(headers, "x-amz-content-sha256: " HASH_OF_NOTHING) &&
           emlio_strvec_take(headers, emlio_text_format("x-amz-date: %s", moment)) &&
           (!token ||
            emlio_strvec_take(headers, emlio_text_format("x-amz-security-token: %s", token))) &&
           emlio_strvec_take(
               headers, emlio_text_format("Authorization: AWS4-HMAC-SHA256 Credential=%s/%s/%s/s3/"
                                          "aws4_request, SignedHeaders=%s, Signature=%s",
                                          signing->aws->key, day, signing->region, names, d.hex));
}
