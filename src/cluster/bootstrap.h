/* Finds the daemons of a URL, and the rest of their cluster. */
#ifndef EMLIO_CLUSTER_BOOTSTRAP_H
#define EMLIO_CLUSTER_BOOTSTRAP_H

#include "rpc/peer_table.h"
#include "rpc/url.h"

typedef struct emlio_bootstrap {
    /* Set the first and, if you like, the next two before connecting. It owns them. */
    emlio_urls urls;
    emlio_credentials *credentials;
    emlio_watch log; /* told of members that fail later */

    emlio_peer_table *peers; /* a whole cluster, or else the URL's daemons */
    /* The members from `first` to before `end` have answered, and have all the files between them:
     * one of a cluster, or else all. */
    size_t first, end;
    bool unreachable; /* after a failure: it is transient, since no daemon has refused */
} emlio_bootstrap;

/* After a failure too. */
void emlio_bootstrap_free(emlio_bootstrap *bootstrap);

/* Without credentials, it makes them of `token` and `ca_file`, which may be NULL. */
emlio_status emlio_bootstrap_connect(emlio_bootstrap *bootstrap, const char *token,
                                     const char *ca_file, const emlio_watch *watch,
                                     emlio_error *err);

#endif
