/* A server as a process: signals, and what systemd and monitors are told
 * (docs/reference/daemon.md). */
#ifndef EMLIO_CLI_DAEMON_H
#define EMLIO_CLI_DAEMON_H

#include "emlio.h"

/* Returns when a signal has stopped it. `metrics` is an address, or NULL. */
emlio_status cli_daemon_run(const emlio_export *exports, size_t count, const char *const *options,
                            const char *metrics, emlio_error *err);

#endif
