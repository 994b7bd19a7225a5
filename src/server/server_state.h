/* What a server's sessions share. */
#ifndef EMLIO_SERVER_SERVER_STATE_H
#define EMLIO_SERVER_SERVER_STATE_H

#include "server/client_table.h"
#include "server/cpu_meter.h"
#include "server/dataset_watcher.h"
#include "server/memory_budget.h"
#include "server/server_options.h"

typedef struct emlio_served_dataset {
    emlio_watcher *watcher;
    emlio_cached_dataset *files; /* NULL if the server takes no calls */
} emlio_served_dataset;

typedef struct emlio_server_state {
    emlio_strvec names;
    emlio_served_dataset *datasets; /* one for each name */
    emlio_cache_node *cache_node;   /* or NULL */
    emlio_thread_pool *readers;     /* or NULL */
    emlio_auth *auth;
    emlio_clients *clients;
    emlio_budget *budget;
    emlio_server_limits limits;
    emlio_cpu_meter cpu_meter;
    emlio_monitor *monitor;      /* or NULL */
    int64_t started, start_date; /* by emlio_now; in microseconds since 1970 */
    atomic_int_fast64_t read_at; /* the latest request for samples */
    atomic_bool draining, reload_failed;
} emlio_server_state;

/* A daemon's statistics as JSON (docs/reference/monitoring.md), with the rows of the `shown`
 * datasets. For free(), or NULL if memory runs out. */
char *emlio_server_state_stats(emlio_server_state *state, emlio_names shown);

#endif
