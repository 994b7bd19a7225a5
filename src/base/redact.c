#include "base/redact.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"

/* Returns where the rest now begins. */
static char *blot(char *start, size_t length)
{
    size_t stars = EMLIO_MIN(length, 3);
    memset(start, '*', stars);
    return memmove(start + stars, start + length, strlen(start + length) + 1);
}

void emlio_redact_secret(char *text, const char *secret)
{
    while (secret && *secret && (text = strstr(text, secret)))
        text = blot(text, strlen(secret));
}

/* The length of a scheme and its slashes, also with the colon or a slash left out; or 0. */
static size_t scheme_length(const char *text)
{
    size_t name = strspn(text, LETTERS DIGITS "+"), colon = text[name] == ':';
    size_t slashes = strspn(text + name + colon, "/");
    bool web = strncasecmp(text, "http", 4) == 0 && name <= strlen("https");
    return name > 0 && slashes > 0 && (colon || (web && slashes > 1)) ? name + colon + slashes : 0;
}

/* The length of what comes before the @ that a host follows, or 0. */
static size_t login_length(const char *text, bool after_scheme)
{
    size_t word = strcspn(text, " "), authority = strcspn(text, "/ ");
    const char *colon = *text == '[' ? NULL : memchr(text, ':', authority);
    /* What follows a colon is a port, or else a password, which may have a slash in it. */
    bool password = colon && !strchr("/,: ", colon[1 + strspn(colon + 1, DIGITS)]);
    password |= colon && after_scheme && colon[1] == '/';
    const char *at = password || after_scheme ? memrchr(text, '@', authority) : NULL;
    if (!at && password)
        at = memrchr(text, '@', word);
    return at && at + 1 < text + word && (after_scheme || at > colon) ? (size_t)(at - text) : 0;
}

static bool names_secret(const char *key, size_t length)
{
    static const char *const signs[] = {"sig",    "token", "key",  "pass", "pwd",
                                        "secret", "cred",  "auth", "hmac", "jwt"};
    for (size_t i = 0; i < EMLIO_COUNT(signs); i++)
        for (size_t at = 0; at + strlen(signs[i]) <= length; at++)
            if (strncasecmp(key + at, signs[i], strlen(signs[i])) == 0)
                return true;
    return length == 1 && *key == 'p'; /* InfluxDB's */
}

/* An & in a plain path begins no query. */
static bool lies_in_url(const char *start, const char *mark)
{
    for (const char *at = mark + 1; at > start; at--)
        if (strchr("?#", at[-1]) || strncmp(at - 1, "://", 3) == 0)
            return true;
    return false;
}

static void redact_queries(char *start)
{
    for (char *text = start; (text = strpbrk(text, "?&#"));) {
        size_t key = strspn(++text, LETTERS DIGITS "-_.");
        if (text[key] != '=' || !names_secret(text, key) || !lies_in_url(start, text - 1))
            continue;
        text += key + 1;
        size_t value = strcspn(text, "& ");
        /* The message's own punctuation stays. */
        while (value > 0 && text[value] != '&' && strchr(":,;')", text[value - 1]))
            value--;
        text = blot(text, value);
    }
}

void emlio_redact_urls(char *text)
{
    for (char *at = text; *at && strchr(at, '@'); at++) {
        if (at > text && isalnum((unsigned char)at[-1]))
            continue;
        size_t scheme = scheme_length(at), login = 0;
        if (scheme > 0 || at == text || strchr(" '=", at[-1]))
            login = login_length(at + scheme, scheme > 0);
        if (login > 0)
            at = blot(at + scheme, login);
    }
    redact_queries(text);
}
