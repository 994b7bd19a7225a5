/* How a daemon sees local files: without its own secrets, and not through links that others have
 * planted (docs/reference/security.md). A secret is left out of listings. A link that is refused
 * fails the listing, since leaving it out would change the dataset. Any thread. */
#ifndef EMLIO_STORE_GUARDED_H
#define EMLIO_STORE_GUARDED_H

#include "store/store.h"

typedef struct emlio_guard emlio_guard;

emlio_status emlio_guard_new(emlio_names secret_files, bool follow_links, emlio_guard **guard,
                             emlio_error *err);
/* Accepts NULL. The stores that it has given end with it. */
void emlio_guard_free(emlio_guard *guard);

/* It replaces emlio_file_store by a guarded store for that source, and leaves others as they are.
 */
const emlio_store_registry *emlio_guard_registry(const emlio_guard *guard);

/* Takes note of what the secret files hold now. So does each opening of a source. */
emlio_status emlio_guard_refresh(emlio_guard *guard, emlio_error *err);

#endif
