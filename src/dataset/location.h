/* Turns a source as typed into paths: braces, wildcards and the settings after a '#'. */
#ifndef EMLIO_DATASET_LOCATION_H
#define EMLIO_DATASET_LOCATION_H

#include "format/index.h"

typedef struct emlio_location {
    emlio_strings paths; /* sorted */
    size_t root_length;  /* shards are named by what follows this many bytes of their path */
    bool wildcard;       /* the paths were found, not named */
    emlio_format format; /* EMLIO_FORMAT_UNKNOWN unless one was asked for */
} emlio_location;

/* Free `location->paths` afterwards, on failure too. */
emlio_status emlio_location_parse(const char *source, emlio_location *location, emlio_error *err);

#endif
