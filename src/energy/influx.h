/* An InfluxDB as a user names it, and the two requests that we make of it. One thread at a time. */
#ifndef EMLIO_ENERGY_INFLUX_H
#define EMLIO_ENERGY_INFLUX_H

#include "base/bytes.h"
#include "base/error.h"

typedef struct emlio_influx emlio_influx;

/* Whether a sink's name is a URL, not a path. */
bool emlio_influx_is_url(const char *where);

/* Checks the URL, and makes no request. */
emlio_status emlio_influx_open(const char *url, emlio_influx **influx, emlio_error *err);
void emlio_influx_close(emlio_influx *influx);

/* Printable, and without secrets. */
const char *emlio_influx_name(const emlio_influx *influx);

/* Runs an InfluxQL query through /query, with times in nanoseconds, and adds the JSON of the answer
 * to `answer`. The errors name the database. */
emlio_status emlio_influx_query(emlio_influx *influx, const char *query, const emlio_watch *watch,
                                emlio_bytes *answer, emlio_error *err);

#endif
