/* Finds the daemons of a URL, and the rest of their cluster. */
#ifndef EMLIO_CLUSTER_BOOTSTRAP_H
#define EMLIO_CLUSTER_BOOTSTRAP_H

#include "rpc/peer_table.h"
#include "rpc/url.h"

typedef struct emlio_bootstrap {
    emlio_peer_table *peers; /* a whole cluster, or else the URL's daemons; yours to release */
    /* The members from `first` to before `end` have answered, and have all the files between them:
     * one of a cluster, or else all. */
    size_t first, end;
} emlio_bootstrap;

/* The table tells `log` of members that fail later. */
emlio_status emlio_bootstrap_connect(const emlio_urls *urls, emlio_credentials *credentials,
                                     emlio_watch log, const emlio_watch *watch,
                                     emlio_bootstrap *bootstrap, emlio_error *err);

#endif
