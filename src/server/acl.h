/* Who may read which dataset. Constant once loaded. */
#ifndef EMLIO_SERVER_ACL_H
#define EMLIO_SERVER_ACL_H

#include "wire/control.h"

typedef struct emlio_access emlio_access;

/* Reads lines of `TOKEN [dataset,...] [admin]`. Messages never quote the file. */
emlio_status emlio_access_load(const char *path, emlio_access **access, emlio_error *err);
/* One token, for every dataset. NULL if memory runs out. */
emlio_access *emlio_access_for(const char *token);
void emlio_access_free(emlio_access *access);

emlio_names emlio_access_tokens(const emlio_access *access);

/* How many tokens are short enough to be guessed. A heading in the file would be one. */
size_t emlio_access_weak_tokens(const emlio_access *access);

/* The first token for the dataset that is, or is not, an admin's; failing that, any for it; or
 * NULL.
 */
const char *emlio_access_token(const emlio_access *access, const char *dataset, bool admin);

/* Adds to `granted` those of `datasets` that the proof's token may read. EMLIO_EAUTH if it is no
 * token's proof, or if that token may not read the dataset asked for. A NULL `access` grants all,
 * but makes nobody an admin. */
emlio_status emlio_access_check(const emlio_access *access, const uint8_t nonce[EMLIO_NONCE_SIZE],
                                const emlio_open *open, emlio_names datasets,
                                emlio_strings *granted, bool *admin, emlio_error *err);

#endif
