/* A daemon's /metrics and /healthz, on a thread of their own. */
#ifndef EMLIO_CLI_METRICS_H
#define EMLIO_CLI_METRICS_H

#include <stdio.h>

#include "base/jansson_io.h"
#include "emlio.h"

typedef struct cli_metrics cli_metrics;

/* It logs the address that it has bound. Stop it before the server. */
emlio_status cli_metrics_start(const char *listen, emlio_server *server, cli_metrics **metrics,
                               emlio_error *err);
/* Accepts NULL. */
void cli_metrics_stop(cli_metrics *metrics);

/* A server's statistics in Prometheus's text format. */
void cli_prometheus_write(FILE *out, const json_t *stats);

#endif
