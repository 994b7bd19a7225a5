/* Chooses the source for what a user typed. */
#ifndef EMLIO_SOURCE_OPEN_H
#define EMLIO_SOURCE_OPEN_H

#include "source/source.h"

/* How to connect to one source's daemons. Each text may be NULL. */
typedef struct emlio_login {
    const char *token, *ca_file;
    bool plaintext; /* a token need not bring TLS */
} emlio_login;

typedef struct emlio_source_settings {
    const emlio_login *logins; /* one for each name */
    const char *index_dir;     /* or NULL */
    int64_t timeout;
    /* Some of a URL's daemons may be left out. The manifest then lists them as absent. */
    bool partial;
    /* As in emlio_catalog_setup, and only for sources that are all read in this process. */
    const char *import, *export;
    bool salvage, explain;
    bool check_counts;    /* false if the sources are only a part of the dataset */
    bool build_crops;     /* the seek indexes of images, before it is open */
    bool build_checksums; /* likewise */
} emlio_source_settings;

/* Several names are joined in the order given. The reasons not to read them go to `verdict`. */
emlio_status emlio_source_open(emlio_names names, const emlio_source_settings *settings,
                               const emlio_watch *watch, emlio_source **source,
                               emlio_findings *verdict, emlio_error *err);

#endif
