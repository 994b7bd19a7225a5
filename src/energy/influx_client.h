/* An InfluxDB as a user names it, and the two requests that we make of it. One thread at a time. */
#ifndef EMLIO_ENERGY_INFLUX_CLIENT_H
#define EMLIO_ENERGY_INFLUX_CLIENT_H

#include "base/bytes.h"
#include "base/error.h"

typedef struct emlio_influx emlio_influx;

/* Whether a sink's name is meant as a URL, if perhaps a wrong one, and not as a path. */
bool emlio_influx_is_url(const char *where);

/* What a user's URL stands for (docs/reference/energy-logs.md). */
typedef struct emlio_influx_url {
    /* These hold no secret, and are the same however the URL was spelled. */
    char *write;    /* where lines are posted */
    char *query;    /* lacks only its q */
    char *database; /* of the 1.x API; NULL for the 2.x API */

    char *user, *password; /* without a user, the password is a token; either may be NULL */
} emlio_influx_url;

/* Takes $INFLUX_TOKEN if the URL has no password. Free it on failure too. */
emlio_status emlio_influx_url_parse(const char *text, emlio_influx_url *url, emlio_error *err);
void emlio_influx_url_free(emlio_influx_url *url);

/* Checks the URL, and makes no request. */
emlio_status emlio_influx_open(const char *url, emlio_influx **influx, emlio_error *err);
void emlio_influx_close(emlio_influx *influx);

/* Printable, and without secrets. */
const char *emlio_influx_name(const emlio_influx *influx);

/* Runs an InfluxQL query through /query, with times in nanoseconds, and adds the JSON of the answer
 * to `answer`. The errors name the database. */
emlio_status emlio_influx_query(emlio_influx *influx, const char *query, const emlio_watch *watch,
                                emlio_bytes *answer, emlio_error *err);

typedef struct emlio_influx_result {
    size_t consumed;            /* bytes at the front, which must not be sent again */
    uint64_t written, rejected; /* their lines */
    emlio_error rejection;      /* why, if any was rejected */
    int64_t retry_after;        /* nanoseconds that the database asked us to wait, or 0 */
    bool refused;               /* it answered, and will answer the same until someone acts */
} emlio_influx_result;

/* Writes whole lines, in parts if they are too many, and creates a missing 1.x database. On failure
 * the lines after `consumed` are still to be sent. The errors do not name the database. */
emlio_status emlio_influx_write(emlio_influx *influx, emlio_span lines, const emlio_watch *watch,
                                emlio_influx_result *result, emlio_error *err);

#endif
