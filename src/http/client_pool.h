/* The process's kept connections to far stores. A lane is an HTTP client, lent to one thread at a
 * time; all stores share the lanes, so that a list of many URLs needs no more than one does. */
#ifndef EMLIO_HTTP_CLIENT_POOL_H
#define EMLIO_HTTP_CLIENT_POOL_H

#include "http/client.h"

/* The connections close when the last store that joined has left. */
void emlio_http_pool_retain(void);
void emlio_http_pool_release(void);

emlio_status emlio_http_pool_take(emlio_http **lane, emlio_error *err);
void emlio_http_pool_return(emlio_http *lane);

/* How many requests one lane may have under way. */
unsigned emlio_http_pool_concurrency(void);

#endif
