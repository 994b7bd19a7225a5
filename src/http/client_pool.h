/* The process's idle HTTP clients, with their open connections. Each is lent to one thread at a
 * time. All stores share the pool, so that a list of many URLs needs no more than one does. */
#ifndef EMLIO_HTTP_CLIENT_POOL_H
#define EMLIO_HTTP_CLIENT_POOL_H

#include "http/client.h"

/* The connections close with the last release. */
void emlio_http_pool_retain(void);
void emlio_http_pool_release(void);

emlio_status emlio_http_pool_take(emlio_http **client, emlio_error *err);
void emlio_http_pool_return(emlio_http *client);

/* How many requests one client may have under way. */
unsigned emlio_http_pool_concurrency(void);

#endif
