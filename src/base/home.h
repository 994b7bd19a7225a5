/* Paths that begin with ~ or ~USER, where no shell has expanded them. */
#ifndef EMLIO_BASE_HOME_H
#define EMLIO_BASE_HOME_H

#include "base/strvec.h"

/* A new string, or NULL if memory runs out. Without such a user, the path stays as it is. */
char *emlio_expand_home(const char *path);

/* Copies a NULL-terminated list of "key=value", and expands the values of the NULL-terminated
 * `keys`. False if memory runs out. Free the copy either way. */
bool emlio_expand_home_in_options(const char *const *options, const char *const *keys,
                                  emlio_strvec *copy);

#endif
