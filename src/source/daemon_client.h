/* The source that reads one daemon's dataset, over several streams. */
#ifndef EMLIO_SOURCE_DAEMON_CLIENT_H
#define EMLIO_SOURCE_DAEMON_CLIENT_H

#include "rpc/url.h"
#include "source/source.h"

enum {
    EMLIO_MAX_RECEIVERS = 4
};

/* Starts to connect, and keeps trying until it is freed. It receives on up to `receivers` threads.
 * It takes no requests until emlio_source_wait_open, which one thread at a time may call, has
 * returned true. */
emlio_status emlio_daemon_client_start(const emlio_url *url, emlio_credentials *credentials,
                                       int64_t timeout, unsigned receivers, emlio_source **source,
                                       emlio_error *err);

#endif
