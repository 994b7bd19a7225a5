/* One manifest made of several members', and which members hold each of its shards. No I/O. */
#ifndef EMLIO_SOURCE_SHARD_MAP_H
#define EMLIO_SOURCE_SHARD_MAP_H

#include "dataset/placement_map.h"

#define EMLIO_NOT_HELD UINT32_MAX

/* All zeros is empty. Free it after a failure too. */
typedef struct emlio_shard_map {
    emlio_manifest manifest;
    size_t members;
    uint32_t *numbers; /* see emlio_shard_map_holders */
    uint32_t *groups;  /* for each shard; equal where the holders are the same */
    /* For each shard, the first digest of checksums that a holder has shown, or 0. */
    uint64_t *checksums;
    bool in_use; /* other threads read the manifest, so it learns nothing more */

    /* In a cluster, each member's seed for its scores, or 0 while it owns nothing; else NULL. */
    uint64_t *seeds;
    emlio_placement_map placement;
} emlio_shard_map;

/* The members' shards end to end. */
emlio_status emlio_shard_map_join(emlio_shard_map *map, const emlio_manifest *const *members,
                                  size_t count, emlio_error *err);

/* Each shard name once; a name on several members is a replica, and EMLIO_EDATA if they differ.
 * Members that are NULL hold nothing so far. Messages place a replicated shard under `name`. */
emlio_status emlio_shard_map_unite(emlio_shard_map *map, const char *name,
                                   const emlio_manifest *const *members, size_t count,
                                   emlio_error *err);

/* A cluster's dataset, as one of its daemons has it. No member holds anything so far. */
emlio_status emlio_shard_map_for_cluster(emlio_shard_map *map, const char *name,
                                         const emlio_manifest *theirs, size_t count,
                                         emlio_error *err);

/* The member that should be asked for a sample first, or EMLIO_NOT_HELD if any will do. */
uint32_t emlio_shard_map_owner(const emlio_shard_map *map, uint32_t shard, uint32_t record);

/* EMLIO_EDATA unless each of the manifest's shards is a copy of one that the map has, and in a
 * cluster, of the same version. */
emlio_status emlio_shard_map_check(const emlio_shard_map *map, const emlio_manifest *manifest,
                                   emlio_error *err);

/* Makes a member a holder of the shards that it has too. False if memory runs out. */
bool emlio_shard_map_admit(emlio_shard_map *map, size_t member, const emlio_manifest *manifest);

/* The EMLIO_EDATA of two holders whose copies look alike and are not. */
emlio_status emlio_shard_map_refuse_copies(const char *shard, const char *one, const char *other,
                                           emlio_error *err);

void emlio_shard_map_free(emlio_shard_map *map);

/* For each member, the shard's number there or EMLIO_NOT_HELD. */
static inline uint32_t *emlio_shard_map_holders(const emlio_shard_map *map, size_t shard)
{
    return map->numbers + shard * map->members;
}

#endif
