/* How a daemon sees local files: without its own secrets, and not through links that others have
 * planted (docs/reference/security.md). A secret is left out of listings. A link that is refused
 * fails the listing, since leaving it out would change the dataset. Any thread. */
#ifndef EMLIO_STORE_GUARDED_H
#define EMLIO_STORE_GUARDED_H

#include "store/registry.h"

typedef struct emlio_guard emlio_guard;

emlio_status emlio_guard_new(emlio_names secret_paths, bool follow_links, emlio_guard **guard,
                             emlio_error *err);
/* Accepts NULL. The stores that it has given end with it. */
void emlio_guard_free(emlio_guard *guard);

/* The row of a registry that opens local paths through it. */
emlio_store_scheme emlio_guard_scheme(emlio_guard *guard);

/* Takes note of what the secret files hold now. So does each opening of a source. */
emlio_status emlio_guard_refresh(emlio_guard *guard, emlio_error *err);

#endif
