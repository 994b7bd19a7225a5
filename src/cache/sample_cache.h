/* The samples that one rank has in RAM and on its node's disk, and the choice of what goes where.
 * Any thread. */
#ifndef EMLIO_CACHE_SAMPLE_CACHE_H
#define EMLIO_CACHE_SAMPLE_CACHE_H

#include "cache/disk_tier.h"
#include "dataset/manifest.h"
#include "dataset/sample.h"
#include "format/encoding.h"
#include "plan/cache_admission.h"

typedef struct emlio_stock emlio_stock;

typedef struct emlio_stock_setup {
    uint64_t ram, disk; /* limits in bytes; the latter as for emlio_slab_dir_open */
    const char *folder; /* NULL for no disk tier */
    uint64_t epochs;    /* as in emlio_cache_capacity */
} emlio_stock_setup;

/* Borrows the manifest. `log` is as for emlio_disk_open. */
emlio_status emlio_stock_new(const emlio_stock_setup *setup, const emlio_manifest *manifest,
                             const emlio_selection *selection, const emlio_watch *log,
                             emlio_stock **stock, emlio_error *err);
void emlio_stock_free(emlio_stock *stock);

/* Equal for selections that give the same bytes of a whole sample. */
uint64_t emlio_selection_digest(const emlio_selection *selection, const emlio_manifest *manifest);

bool emlio_stock_has_disk(const emlio_stock *stock);

/* So many ranks share the disk, at the least. */
void emlio_stock_share(emlio_stock *stock, unsigned ranks);

void emlio_stock_outlook(emlio_stock *stock, const emlio_plan *plan, uint64_t epoch, bool alone,
                         emlio_cache_admission *outlook);

/* See emlio_disk_rescan. */
void emlio_stock_catch_up(emlio_stock *stock);

/* `tier` is RAM or DISK. A get may fail even so; if not, it fills in the item's answer. */
bool emlio_stock_has(emlio_stock *stock, emlio_tier tier, const emlio_sample *item);
bool emlio_stock_get(emlio_stock *stock, emlio_tier tier, emlio_sample *item);

/* Whether the sample would be kept, if it were fetched whole. */
bool emlio_stock_wants(emlio_stock *stock, const emlio_cache_admission *outlook,
                       const emlio_sample *item, bool at_home);

/* A whole and sound sample has been read from a tier: keeps it, promotes it or lets it go. */
void emlio_stock_settle(emlio_stock *stock, const emlio_cache_admission *outlook,
                        const emlio_sample *item, bool at_home, emlio_tier from);

static inline uint64_t emlio_item_sample(const emlio_sample *item, const emlio_manifest *manifest)
{
    return manifest->shards[item->shard].first + item->record;
}

#endif
