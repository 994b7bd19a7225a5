/* Small TFRecords without a copy. A sendfile for each would make a packet of each; instead their
 * pages are collected in a few pipes, which are spliced to the socket whole. */
#ifndef EMLIO_SOURCE_ZERO_COPY_H
#define EMLIO_SOURCE_ZERO_COPY_H

#include "source/fd_cache.h"
#include "source/source.h"

/* Answers a forwarding request in full, or returns false and leaves it to be read another way. */
bool emlio_zero_copy_fill(const emlio_catalog *catalog, emlio_fd_cache *fds,
                          emlio_request *request);

/* Closes whatever pipes an answer holds. */
void emlio_zero_copy_close(emlio_request *request);

#endif
