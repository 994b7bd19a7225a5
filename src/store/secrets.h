/* Recognises a daemon's own secret files under any name: as the files that are now at their paths,
 * and by all the contents that have been seen there. Any thread. */
#ifndef EMLIO_STORE_SECRETS_H
#define EMLIO_STORE_SECRETS_H

#include <sys/stat.h>

#include "emlio.h"

typedef struct emlio_secrets emlio_secrets;

/* The files need not exist. It adds those that hold the keys of object stores. NULL if memory runs
 * out. */
emlio_secrets *emlio_secrets_new(emlio_names paths);
/* Accepts NULL. */
void emlio_secrets_free(emlio_secrets *secrets);

/* Looks at the paths again. It fails only for want of memory or descriptors. */
emlio_status emlio_secrets_refresh(emlio_secrets *secrets, emlio_error *err);

/* Whether there is any to recognise. */
bool emlio_secrets_exist(emlio_secrets *secrets);

/* The file is `name` in the folder `fd`, as openat takes them; or if `name` is NULL, `fd` itself.
 */
bool emlio_secrets_include(emlio_secrets *secrets, const struct stat *info, int fd,
                           const char *name);

#endif
