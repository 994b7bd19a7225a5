/* Paths that begin with ~ or ~USER, where no shell has expanded them. */
#ifndef EMLIO_BASE_HOME_H
#define EMLIO_BASE_HOME_H

/* A new string, or NULL if memory runs out. Without such a user, the path stays as it is. */
char *emlio_expand_home(const char *path);

#endif
