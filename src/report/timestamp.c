#include "report/timestamp.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"

#define LAST_SECOND (EMLIO_MAX_TIMESTAMP / EMLIO_SECOND - 1)

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool take(const char **text, const char *one_of)
{
    bool found = **text && strchr(one_of, **text);
    *text += found;
    return found;
}

static bool take_digits(const char **text, int count, int max, int *value)
{
    for (*value = 0; count > 0 && is_digit(**text); count--)
        *value = *value * 10 + *(*text)++ - '0';
    return count == 0 && *value <= max;
}

static int64_t take_fraction(const char **text)
{
    int64_t nanoseconds = 0;
    if (**text == '.' && is_digit((*text)[1]) && take(text, "."))
        for (int64_t worth = EMLIO_SECOND / 10; is_digit(**text); worth /= 10)
            nanoseconds += (*(*text)++ - '0') * worth;
    return nanoseconds;
}

/* A double would lose the nanoseconds of a Unix time. */
static bool take_seconds(const char **text, int64_t *nanoseconds)
{
    int64_t whole = 0;
    const char *start = *text;
    while (is_digit(**text) && whole <= LAST_SECOND)
        whole = whole * 10 + *(*text)++ - '0';
    if (*text == start || whole > LAST_SECOND)
        return false;
    *nanoseconds = whole * EMLIO_SECOND + take_fraction(text);
    return true;
}

static bool read_relative(const char *text, int64_t now, int64_t *timestamp)
{
    static const struct {
        const char *suffix;
        double seconds;
    } units[] = {{"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}, {"w", 604800}};
    int64_t amount;
    if (!take(&text, "-") || !take_seconds(&text, &amount))
        return false;
    for (size_t i = 0; i < EMLIO_COUNT(units); i++) {
        if (strcmp(text, units[i].suffix) == 0) {
            double ago = (double)amount * units[i].seconds;
            *timestamp = ago < (double)now ? now - (int64_t)ago : 0;
            return true;
        }
    }
    return false;
}

static bool take_date(const char **text, struct tm *tm)
{
    if (!take_digits(text, 4, 9999, &tm->tm_year) || !take(text, "-") ||
        !take_digits(text, 2, 12, &tm->tm_mon) || !take(text, "-") ||
        !take_digits(text, 2, 31, &tm->tm_mday))
        return false;
    tm->tm_year -= 1900;
    tm->tm_mon--;
    struct tm normal = *tm;
    timegm(&normal);
    return normal.tm_mon == tm->tm_mon;
}

static bool read_date(const char *text, int64_t *timestamp)
{
    struct tm tm = {.tm_isdst = -1};
    int64_t fraction = 0, seconds;
    if (!take_date(&text, &tm))
        return false;
    if (take(&text, "Tt ")) {
        if (!take_digits(&text, 2, 23, &tm.tm_hour) || !take(&text, ":") ||
            !take_digits(&text, 2, 59, &tm.tm_min))
            return false;
        if (take(&text, ":")) {
            if (!take_digits(&text, 2, 60, &tm.tm_sec))
                return false;
            fraction = take_fraction(&text);
        }
    }
    int sign = *text == '-' ? -1 : 1, hours = 0, minutes = 0;
    if (!*text)
        seconds = mktime(&tm);
    else if (take(&text, "Zz") ||
             (take(&text, "+-") && take_digits(&text, 2, 23, &hours) &&
              (!*text || (take(&text, ":"), take_digits(&text, 2, 59, &minutes)))))
        seconds = timegm(&tm) - sign * (hours * 3600 + minutes * 60);
    else
        return false;
    *timestamp = EMLIO_CLAMP(seconds, 0, LAST_SECOND) * EMLIO_SECOND + fraction;
    return !*text;
}

emlio_status emlio_timestamp_parse(const char *key, const char *text, int64_t now,
                                   int64_t *timestamp, emlio_error *err)
{
    const char *rest = text;
    *timestamp = now;
    if (strcmp(text, "now") == 0 || read_relative(text, now, timestamp) ||
        read_date(text, timestamp) || (take_seconds(&rest, timestamp) && !*rest))
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EINVAL,
                      "%s must be a time such as 2026-03-01T14:00:00Z, 1772373600 (Unix seconds) "
                      "or -12h, not '%s'",
                      key, text);
}

emlio_short_text emlio_timestamp_text(int64_t timestamp)
{
    emlio_short_text text;
    struct tm tm;
    gmtime_r(&(time_t){timestamp / EMLIO_SECOND}, &tm);
    char *end = text.text + strftime(text.text, 32, "%Y-%m-%dT%H:%M:%S", &tm);
    end += snprintf(end, 12, ".%09d", (int)(timestamp % EMLIO_SECOND));
    while (end[-1] == '0')
        end--;
    memcpy(end - (end[-1] == '.'), "Z", 2);
    return text;
}
