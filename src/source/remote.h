/* The source that reads a daemon's dataset over TCP. */
#ifndef EMLIO_SOURCE_REMOTE_H
#define EMLIO_SOURCE_REMOTE_H

#include "rpc/url.h"
#include "source/source.h"

/* Starts to connect, and keeps trying until it is freed. It receives
 * on up to `lanes` threads. It takes no requests until emlio_remote_poll has returned true. */
emlio_status emlio_remote_start(const emlio_url *url, emlio_credentials *credentials,
                                int64_t timeout, unsigned lanes, emlio_source **source,
                                emlio_error *err);

typedef struct emlio_remote_opening {
    bool down;     /* the latest attempt ended in `failure` */
    bool hopeless; /* and so will the next, unless somebody mends something */
    emlio_error failure;
    uint64_t done, total; /* of the daemon's indexing */
} emlio_remote_opening;

/* Waits up to `wait` for news since `opening`, which starts as zeros. Once the manifest has come,
 * sets the source's and returns true. One thread at a time. */
bool emlio_remote_poll(emlio_source *source, int64_t wait, emlio_remote_opening *opening);

#endif
