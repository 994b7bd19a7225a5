/* What a server's sessions share. */
#ifndef EMLIO_SERVER_SERVER_STATE_H
#define EMLIO_SERVER_SERVER_STATE_H

#include "server/client_table.h"
#include "server/cpu_meter.h"
#include "server/dataset_watcher.h"
#include "server/memory_budget.h"
#include "server/server_options.h"

typedef struct emlio_server_state {
    emlio_strvec names;
    emlio_dataset_watcher **keepers; /* one for each name */
    emlio_cached_dataset **shares;   /* likewise, or NULL if it takes no calls */
    emlio_cache_node *commons;       /* the shares', or NULL */
    emlio_thread_pool *readers;      /* or NULL */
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

/* NULL unless that dataset is cached. */
emlio_cached_dataset *emlio_server_state_cache(const emlio_server_state *service, size_t dataset);

/* How a daemon's latest look at a dataset, or with a cache its first listing, went. It has no
 * edition. */
emlio_rescan emlio_server_state_rescan(const emlio_server_state *service, size_t dataset,
                                       emlio_error *err);

/* A daemon's statistics as JSON (docs/reference/monitoring.md), with the rows of the `shown`
 * datasets. For free(), or NULL if memory runs out. */
char *emlio_server_state_stats(emlio_server_state *service, emlio_names shown);

#endif
