/* The source that reads a daemon's dataset over TCP. */
#ifndef EMLIO_SOURCE_REMOTE_H
#define EMLIO_SOURCE_REMOTE_H

#include "source/source.h"
#include "source/url.h"

/* Returns once it has the manifest, or after `timeout` without progress. `token` may be NULL or
 * empty. With an empty dataset name, the manifest has only the daemon's list of datasets. */
emlio_status emlio_remote_open(const emlio_url *url, const char *token, int64_t timeout,
                               const emlio_watch *watch, emlio_source **source, emlio_error *err);

#endif
