/* Servers: the daemon, as a library. */
#ifndef EMLIO_SERVER_API_H
#define EMLIO_SERVER_API_H

#include "common.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct emlio_server emlio_server;

typedef struct emlio_export {
    const char *name;
    const char *const *sources; /* NULL-terminated paths and patterns */
} emlio_export;

/* Listens at once and indexes in the background. `log` is copied, and receives info and warning
 * events from any of the server's threads until it stops. */
EMLIO_API emlio_status emlio_server_start(const emlio_export *exports, size_t export_count,
                                          const char *const *options, const emlio_watch *log,
                                          emlio_server **server, emlio_error *err);
/* Waits until every dataset is indexed, or with a cache listed, or one of them has failed. */
EMLIO_API emlio_status emlio_server_wait_ready(emlio_server *server, const emlio_watch *watch,
                                               emlio_error *err);
/* "HOST:PORT", with the port that was bound. */
EMLIO_API const char *emlio_server_address(const emlio_server *server);
/* Reads the token file and the certificate again, and disconnects the clients whose token has gone.
 * On failure the earlier ones stay in force. Any thread. */
EMLIO_API emlio_status emlio_server_reload(emlio_server *server, emlio_error *err);
/* A JSON object of its state, counters and clients (docs/reference/monitoring.md). Any thread. */
EMLIO_API emlio_status emlio_server_stats(emlio_server *server, char **json, emlio_error *err);
/* Stops listening and taking requests, and waits until those that it has taken are answered.
 * EMLIO_ESTATE if drain_timeout passes first. Stop it afterwards in any case. */
EMLIO_API emlio_status emlio_server_drain(emlio_server *server, const emlio_watch *watch,
                                          emlio_error *err);
/* Closes every connection, joins the threads and frees the server. */
EMLIO_API void emlio_server_stop(emlio_server *server);

#ifdef __cplusplus
}
#endif

#endif
