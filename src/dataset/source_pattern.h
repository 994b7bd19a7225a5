/* Turns a source as typed into paths: braces, wildcards and the options after a '#'. */
#ifndef EMLIO_DATASET_SOURCE_PATTERN_H
#define EMLIO_DATASET_SOURCE_PATTERN_H

#include "base/vec.h"
#include "dataset/source_options.h"
#include "store/registry.h"

typedef struct emlio_pattern {
    const emlio_store *store;
    emlio_strvec paths; /* sorted */
    size_t root_length; /* shards are named by what follows this many bytes of their path */
    bool wildcard;      /* the paths were found, not named */
    emlio_source_options options;
    char *text; /* what the options point into */
} emlio_pattern;

/* Free the pattern afterwards, on failure too. `registry` may be NULL. */
emlio_status emlio_pattern_expand(const char *source, const emlio_store_registry *registry,
                                  int64_t timeout, const emlio_watch *watch, emlio_pattern *pattern,
                                  emlio_error *err);
void emlio_pattern_free(emlio_pattern *pattern);

/* Also drops the slashes at the paths' ends. False if memory runs out. */
bool emlio_pattern_make_absolute(emlio_pattern *pattern);

/* One of the paths that a source stands for. */
typedef struct emlio_source_path {
    const emlio_pattern *pattern;
    char **path; /* its place in the pattern */
    emlio_stat stat;
} emlio_source_path;

typedef EMLIO_VEC(emlio_source_path) emlio_source_paths;

/* Finds out what each is, many at once. The prefix of a Megatron corpus is replaced by its .bin
 * file. */
emlio_status emlio_source_paths_stat(emlio_source_paths *paths, const emlio_watch *watch,
                                     emlio_error *err);

#endif
