/* A daemon's /metrics in Prometheus's text format and its /healthz, on a thread of their own. */
#ifndef EMLIO_CLI_METRICS_H
#define EMLIO_CLI_METRICS_H

#include "emlio.h"

typedef struct cli_metrics cli_metrics;

/* It logs the address that it has bound. Stop it before the server. */
emlio_status cli_metrics_start(const char *listen, emlio_server *server, cli_metrics **metrics,
                               emlio_error *err);
/* Accepts NULL. */
void cli_metrics_stop(cli_metrics *metrics);

#endif
