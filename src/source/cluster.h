/* A dataset that a cluster of daemons caches. Any of them can serve every sample, so one manifest
 * is enough to begin; asking each sample's owner only saves a hop. */
#ifndef EMLIO_SOURCE_CLUSTER_H
#define EMLIO_SOURCE_CLUSTER_H

#include "rpc/url.h"
#include "source/source.h"

/* Whether the manifest is from a cluster that lists this daemon's address. */
bool emlio_cluster_lists(const emlio_manifest *manifest, const emlio_url *url);

/* Whether both are from daemons of one cluster. */
bool emlio_cluster_is_same(const emlio_manifest *a, const emlio_manifest *b);

/* `remotes` are those of the URL's daemons, and are taken on success. `first` is one's manifest. */
emlio_status emlio_cluster_open(const emlio_urls *urls, emlio_source *const *remotes,
                                const emlio_manifest *first, emlio_credentials *credentials,
                                int64_t timeout, emlio_source **source, emlio_error *err);

#endif
