/* Which extent each sample lies in, as far as a client needs to know that: runs of samples, each
 * with the slot that decides its owner (docs/internals/protocol.md). */
#ifndef EMLIO_DATASET_PLACEMENT_MAP_H
#define EMLIO_DATASET_PLACEMENT_MAP_H

#include "dataset/catalog.h"
#include "dataset/file_list.h"

/* Fills the manifest's `extents`. */
emlio_status emlio_extents_describe(emlio_catalog *catalog, const emlio_file_list *inventory,
                                    emlio_error *err);

/* All zeros is empty. Positions count samples, or in token files tokens, over all shards. */
typedef struct emlio_extents {
    uint64_t *shard_starts, *ends;
    uint16_t *slots;
    size_t count;
} emlio_extents;

/* False if memory runs out. */
bool emlio_extents_read(emlio_extents *extents, const emlio_manifest *manifest);
void emlio_extents_free(emlio_extents *extents);

/* `extents` is not empty. */
uint16_t emlio_extents_slot(const emlio_extents *extents, const emlio_manifest *manifest,
                            uint32_t shard, uint32_t record);

#endif
