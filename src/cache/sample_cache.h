/* The samples that one rank has in RAM and on its node's disk, and the choice of what goes where.
 * Any thread. */
#ifndef EMLIO_CACHE_SAMPLE_CACHE_H
#define EMLIO_CACHE_SAMPLE_CACHE_H

#include "cache/disk_tier.h"
#include "dataset/manifest.h"
#include "dataset/sample.h"
#include "format/encoding.h"
#include "plan/cache_admission.h"

typedef struct emlio_sample_cache emlio_sample_cache;

typedef struct emlio_sample_cache_setup {
    uint64_t ram, disk; /* limits in bytes; the latter as for emlio_slab_dir_open */
    const char *folder; /* NULL for no disk tier */
    uint64_t epochs;    /* as in emlio_cache_capacity */
} emlio_sample_cache_setup;

/* Borrows the manifest. `log` is as for emlio_disk_open. */
emlio_status emlio_sample_cache_new(const emlio_sample_cache_setup *setup,
                                    const emlio_manifest *manifest,
                                    const emlio_selection *selection, const emlio_watch *log,
                                    emlio_sample_cache **cache, emlio_error *err);
void emlio_sample_cache_free(emlio_sample_cache *cache);

/* Equal for selections that give the same bytes of a whole sample. */
uint64_t emlio_selection_digest(const emlio_selection *selection, const emlio_manifest *manifest);

bool emlio_sample_cache_has_disk(const emlio_sample_cache *cache);

/* So many ranks share the disk, at the least. */
void emlio_sample_cache_share(emlio_sample_cache *cache, unsigned ranks);

void emlio_sample_cache_admission(emlio_sample_cache *cache, const emlio_plan *plan, uint64_t epoch,
                                  bool alone, emlio_cache_admission *admission);

/* See emlio_disk_rescan. */
void emlio_sample_cache_rescan(emlio_sample_cache *cache);

/* `tier` is RAM or DISK. A get may fail even so; if not, it fills in the sample's answer. */
bool emlio_sample_cache_has(emlio_sample_cache *cache, emlio_tier tier, const emlio_sample *sample);
bool emlio_sample_cache_get(emlio_sample_cache *cache, emlio_tier tier, emlio_sample *sample);

/* Whether the sample would be kept, if it were fetched whole. */
bool emlio_sample_cache_wants(emlio_sample_cache *cache, const emlio_cache_admission *admission,
                              const emlio_sample *sample, bool owned);

/* A whole and valid sample has been read from a tier: keeps it, promotes it or lets it go. */
void emlio_sample_cache_offer(emlio_sample_cache *cache, const emlio_cache_admission *admission,
                              const emlio_sample *sample, bool owned, emlio_tier from);

static inline uint64_t emlio_sample_number(const emlio_sample *sample,
                                           const emlio_manifest *manifest)
{
    return manifest->shards[sample->shard].first + sample->record;
}

#endif
