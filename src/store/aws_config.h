/* Where S3 is and who we are to it, from the environment and the files of the AWS tools, as
 * botocore reads them. Nothing here asks a metadata service or runs a program. */
#ifndef EMLIO_STORE_AWS_CONFIG_H
#define EMLIO_STORE_AWS_CONFIG_H

#include <jansson.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/strvec.h"

/* Each string may be NULL. Without a key, requests go unsigned. */
typedef struct emlio_aws {
    char *key, *secret, *token;
    char *region, *endpoint, *ca_bundle;
    bool fips, dual_stack; /* which of Amazon's own endpoints */
    char *origin;          /* where the key came from, or why there is none; for messages */
} emlio_aws;

/* Free it on failure too. */
emlio_status emlio_aws_load(emlio_aws *aws, emlio_error *err);
void emlio_aws_free(emlio_aws *aws);

/* Adds the paths of the files that keys are read from. False if memory runs out. */
bool emlio_aws_add_files(emlio_strvec *paths);

/* Whether `fresh` has another key, and for the same server. */
bool emlio_aws_is_renewal(const emlio_aws *fresh, const emlio_aws *old);

/* Parses one of those files, without I/O. Gives an object of sections, in order. Each is an object
 * of settings by their names in lower case: a string, or for a nested block an object of strings.
 * EMLIO_EINVAL names a line and never quotes it. `*sections` is NULL after a failure. */
emlio_status emlio_aws_parse_file(emlio_span text, json_t **sections, emlio_error *err);

/* Finds the last section whose title is `kind` and `name`, quoted as for a shell; or NULL.
 * [default] stands for [profile default]. */
json_t *emlio_aws_find_section(json_t *sections, const char *kind, const char *name);

#endif
