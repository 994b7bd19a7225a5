/* The source that is made of several: it splits each request among the members that hold its
 * shards, and chooses between replicas. */
#ifndef EMLIO_SOURCE_ROUTER_H
#define EMLIO_SOURCE_ROUTER_H

#include "source/shard_map.h"
#include "source/source.h"

/* Takes the routes and the members on success; otherwise they stay yours. A member without a
 * manifest is admitted as a replica once it has one. So is every member of a cluster. */
emlio_status emlio_router_new(const char *name, emlio_shard_map *routes,
                              emlio_source *const *members, emlio_source **source,
                              emlio_error *err);

#endif
