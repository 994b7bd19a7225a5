/* Turns a source as typed into paths: braces, wildcards and the settings after a '#'. */
#ifndef EMLIO_DATASET_SOURCE_PATTERN_H
#define EMLIO_DATASET_SOURCE_PATTERN_H

#include "dataset/source_options.h"
#include "store/registry.h"

typedef struct emlio_pattern {
    const emlio_store *store;
    emlio_strvec paths; /* sorted */
    size_t root_length; /* shards are named by what follows this many bytes of their path */
    bool wildcard;      /* the paths were found, not named */
    emlio_source_options settings;
    char *text; /* what the settings point into */
} emlio_pattern;

/* Free the location afterwards, on failure too. `front` may be NULL. */
emlio_status emlio_pattern_expand(const char *source, const emlio_store_registry *front,
                                  int64_t timeout, const emlio_watch *watch,
                                  emlio_pattern *location, emlio_error *err);
void emlio_pattern_free(emlio_pattern *location);

/* What one of its paths is. The prefix of a Megatron corpus is replaced by its .bin file. */
emlio_status emlio_pattern_stat_path(const emlio_store *store, char **path,
                                     const emlio_watch *watch, emlio_stat *stat, emlio_error *err);

#endif
