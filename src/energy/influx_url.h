/* What a user's InfluxDB URL stands for (docs/reference/energy-logs.md). No I/O. */
#ifndef EMLIO_ENERGY_INFLUX_URL_H
#define EMLIO_ENERGY_INFLUX_URL_H

#include "base/error.h"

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

#endif
