/* Which block each sample lies in, as far as a client needs to know that: runs of samples, each
 * with the slot that decides its owner (docs/internals/protocol.md). */
#ifndef EMLIO_DATASET_PLACEMENT_MAP_H
#define EMLIO_DATASET_PLACEMENT_MAP_H

#include "dataset/catalog.h"
#include "dataset/file_list.h"

/* Fills the manifest's `placement`. */
emlio_status emlio_placement_map_build(emlio_catalog *catalog, const emlio_file_list *listing,
                                       emlio_error *err);

/* All zeros is empty. Positions count samples, or in token files tokens, over all shards. */
typedef struct emlio_placement_map {
    uint64_t *shard_starts, *ends;
    uint16_t *slots;
    size_t count;
} emlio_placement_map;

/* False if memory runs out. */
bool emlio_placement_map_read(emlio_placement_map *map, const emlio_manifest *manifest);
void emlio_placement_map_free(emlio_placement_map *map);

/* `map` is not empty. */
uint16_t emlio_placement_map_slot(const emlio_placement_map *map, const emlio_manifest *manifest,
                                  uint32_t shard, uint32_t record);

#endif
