/* Keeps a web store to one copy of each file. An ETag means something only on the server that made
 * it, so mirrors and the servers behind a load balancer give other versions for the same bytes. A
 * reply of another version is therefore asked for again, and the file has changed only if the
 * version that was seen first does not come back. Any thread. */
#ifndef EMLIO_STORE_MIRRORS_H
#define EMLIO_STORE_MIRRORS_H

#include "store/store.h"

typedef struct emlio_mirrors emlio_mirrors;

/* NULL if memory runs out. */
emlio_mirrors *emlio_mirrors_new(void);
/* Accepts NULL. */
void emlio_mirrors_free(emlio_mirrors *mirrors);

/* Whether to take a reply that shows `stat`, after `rejected` replies to the same request were not
 * taken. If so, that is the file's version from now on. */
bool emlio_mirrors_accept(emlio_mirrors *mirrors, const char *path, const emlio_stat *stat,
                          unsigned rejected);

/* Where redirects led to an accepted reply; NULL forgets it. Without memory nothing is kept. */
void emlio_mirrors_set_target(emlio_mirrors *mirrors, const char *path, const char *url);

/* That URL as a new string, or NULL. */
char *emlio_mirrors_target(emlio_mirrors *mirrors, const char *path);

#endif
