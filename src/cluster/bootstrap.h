/* A client's way to the daemons of a URL, and to the rest of their cluster. */
#ifndef EMLIO_CLUSTER_BOOTSTRAP_H
#define EMLIO_CLUSTER_BOOTSTRAP_H

#include "rpc/peer_table.h"
#include "rpc/url.h"

typedef struct emlio_bootstrap {
    emlio_peer_table *roster;
    /* The roster is the whole cluster, and this member has answered. Otherwise this is
     * EMLIO_NO_MEMBER, and the roster is the URL's daemons, who have all answered. */
    size_t spokesman;
} emlio_bootstrap;

/* `token` and `ca_file` may be NULL. The roster tells `log`, which is copied, of members that fail
 * later. */
emlio_status emlio_bootstrap_connect(const emlio_urls *urls, const char *token, const char *ca_file,
                                     emlio_watch log, const emlio_watch *watch,
                                     emlio_bootstrap *meeting, emlio_error *err);

#endif
