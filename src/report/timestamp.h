/* Times as users write and read them. Here they are nanoseconds since 1970. */
#ifndef EMLIO_REPORT_TIMESTAMP_H
#define EMLIO_REPORT_TIMESTAMP_H

#include "base/error.h"

/* In the year 2116. Sums and differences of times up to it do not overflow. */
#define EMLIO_MAX_TIMESTAMP ((int64_t)1 << 62)

typedef struct emlio_timespan {
    int64_t start, end;
} emlio_timespan;

/* Reads RFC 3339, Unix seconds, "now" or a time before `now`, such as -12h. `key` is for errors. */
emlio_status emlio_timestamp_parse(const char *key, const char *text, int64_t now,
                                   int64_t *timestamp, emlio_error *err);

typedef struct emlio_short_text {
    char text[48];
} emlio_short_text;

/* RFC 3339 in UTC, with as many decimals as it takes. */
emlio_short_text emlio_timestamp_text(int64_t timestamp);

#endif
