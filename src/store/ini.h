/* The syntax of the AWS config and credentials files. It is that of Python's configparser, in which
 * a line that is indented further continues a value, with botocore's one level of nesting. */
#ifndef EMLIO_STORE_INI_H
#define EMLIO_STORE_INI_H

#include <jansson.h>

#include "base/bytes.h"
#include "base/error.h"

/* Gives an object of sections, in order. Each is an object of settings by their names in lower
 * case: a string, or for a nested block an object of strings. EMLIO_EINVAL names a line and never
 * quotes it. `*sections` is NULL after a failure. */
emlio_status emlio_ini_parse(emlio_span text, json_t **sections, emlio_error *err);

/* Finds the last section whose title is `kind` and `name`, quoted as for a shell; or NULL.
 * [default] stands for [profile default]. */
json_t *emlio_ini_find(json_t *sections, const char *kind, const char *name);

#endif
