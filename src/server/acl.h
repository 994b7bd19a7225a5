/* Who may read which dataset. Constant once loaded. */
#ifndef EMLIO_SERVER_ACL_H
#define EMLIO_SERVER_ACL_H

#include "wire/control.h"

typedef struct emlio_acl emlio_acl;

/* Reads lines of `TOKEN [dataset,...] [admin]`. Messages never quote the file. */
emlio_status emlio_acl_load(const char *path, emlio_acl **acl, emlio_error *err);
/* One token, for every dataset. NULL if memory runs out. */
emlio_acl *emlio_acl_for_token(const char *token);
void emlio_acl_free(emlio_acl *acl);

emlio_names emlio_acl_tokens(const emlio_acl *acl);

/* The first token for the dataset that is, or is not, an admin's; failing that, any for it; or
 * NULL. */
const char *emlio_acl_token(const emlio_acl *acl, const char *dataset, bool admin);

/* Adds to `granted` those of `datasets` that the proof's token may read. EMLIO_EAUTH if it is no
 * token's proof, or if that token may not read the dataset asked for. A NULL `acl` grants all,
 * but makes nobody an admin. */
emlio_status emlio_acl_check(const emlio_acl *acl, const uint8_t nonce[EMLIO_NONCE_SIZE],
                             const emlio_open *open, emlio_names datasets, emlio_strvec *granted,
                             bool *admin, emlio_error *err);

#endif
