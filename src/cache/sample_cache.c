#include "cache/sample_cache.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/watch.h"
#include "cache/ram_tier.h"
#include "dataset/identity.h"

/* Changes whenever a payload's layout does, since disks hold payloads from earlier releases. */
#define PAYLOAD_VERSION 1
enum {
    SAMPLES_FOR_A_MEAN = 64
};

struct emlio_sample_cache {
    emlio_sample_cache_setup setup;
    const emlio_manifest *manifest;
    uint64_t space, expected_size;
    emlio_ram_tier *ram;
    emlio_disk_tier *disk;
    emlio_buffer_pool *pool;
    atomic_uint sharers;
    atomic_uint_fast64_t seen, seen_bytes;
};

uint64_t emlio_selection_digest(const emlio_selection *selection, const emlio_manifest *manifest)
{
    bool members = false;
    for (size_t i = 0; i < manifest->shard_count; i++)
        members |= manifest->shards[i].encoding->has_members;
    uint64_t hash = emlio_hash_number(PAYLOAD_VERSION, selection->whole);
    for (size_t i = 0; (members || !selection->whole) && i < selection->names.count; i++)
        hash = emlio_hash_bytes(hash, selection->names.items[i], strlen(selection->names.items[i]));
    return hash;
}

emlio_status emlio_sample_cache_new(const emlio_sample_cache_setup *setup,
                                    const emlio_manifest *manifest,
                                    const emlio_selection *selection, const emlio_watch *log,
                                    emlio_sample_cache **out, emlio_error *err)
{
    emlio_sample_cache *cache = malloc(sizeof *cache);
    if (!cache)
        return emlio_fail_memory(err);
    uint64_t version = emlio_manifest_cache_version(manifest);
    *cache = (emlio_sample_cache){
        .setup = *setup,
        .manifest = manifest,
        .space = emlio_hash_number(version, emlio_selection_digest(selection, manifest)),
        .ram = emlio_ram_new(setup->ram),
        .pool = emlio_buffer_pool_new(EMLIO_SOURCE_IDLE_BYTES),
        .expected_size = emlio_expected_mean(manifest, selection),
        .sharers = 1};
    if (!cache->ram || !cache->pool) {
        emlio_sample_cache_free(cache);
        return emlio_fail_memory(err);
    }
    emlio_error failure;
    if (setup->folder && emlio_disk_open(setup->folder, setup->disk, cache->space, log,
                                         &cache->disk, &failure) != EMLIO_OK)
        emlio_watch_log(log, EMLIO_EVENT_WARNING, "%s; it is not used", failure.message);
    *out = cache;
    return EMLIO_OK;
}

void emlio_sample_cache_free(emlio_sample_cache *cache)
{
    if (!cache)
        return;
    emlio_disk_close(cache->disk);
    emlio_ram_free(cache->ram);
    emlio_buffer_pool_close(cache->pool);
    free(cache);
}

bool emlio_sample_cache_has_disk(const emlio_sample_cache *cache)
{
    return cache->disk != NULL;
}

void emlio_sample_cache_share(emlio_sample_cache *cache, unsigned ranks)
{
    if (ranks > atomic_load(&cache->sharers))
        atomic_store(&cache->sharers, ranks);
}

/* A record that is cut down turns out smaller than was expected. */
static uint64_t mean_size(emlio_sample_cache *cache)
{
    uint64_t seen = atomic_load(&cache->seen);
    return seen >= SAMPLES_FOR_A_MEAN ? atomic_load(&cache->seen_bytes) / seen
                                      : cache->expected_size;
}

void emlio_sample_cache_admission(emlio_sample_cache *cache, const emlio_plan *plan, uint64_t epoch,
                                  bool alone, emlio_cache_admission *admission)
{
    double size = (double)mean_size(cache);
    double disk = cache->disk ? (double)emlio_disk_limit(cache->disk) : 0;
    emlio_cache_admission_init(
        admission, plan, epoch,
        (emlio_cache_capacity){(double)cache->setup.ram / (size + EMLIO_RAM_OVERHEAD),
                               disk / atomic_load(&cache->sharers) / (size + EMLIO_SLAB_ROW),
                               cache->setup.epochs, alone});
}

void emlio_sample_cache_rescan(emlio_sample_cache *cache)
{
    if (cache->disk)
        emlio_disk_rescan(cache->disk);
}

static emlio_cache_key key_of(const emlio_sample_cache *cache, const emlio_sample *sample)
{
    return (emlio_cache_key){cache->space, emlio_sample_number(sample, cache->manifest)};
}

bool emlio_sample_cache_has(emlio_sample_cache *cache, emlio_tier tier, const emlio_sample *sample)
{
    return tier == EMLIO_TIER_RAM
               ? emlio_ram_has(cache->ram, key_of(cache, sample))
               : cache->disk && emlio_disk_has(cache->disk, key_of(cache, sample));
}

bool emlio_sample_cache_get(emlio_sample_cache *cache, emlio_tier tier, emlio_sample *sample)
{
    emlio_cache_key key = key_of(cache, sample);
    emlio_cache_entry entry;
    if (tier == EMLIO_TIER_RAM ? !emlio_ram_get(cache->ram, key, cache->pool, &entry)
                               : !emlio_disk_get(cache->disk, key, cache->pool, &entry))
        return false;
    *sample = (emlio_sample){.shard = sample->shard,
                             .record = sample->record,
                             .offset = entry.note,
                             .size = entry.size,
                             .crc = entry.crc,
                             .data = entry.data,
                             .buffer = entry.buffer,
                             .fd = -1,
                             .draw_key = sample->draw_key};
    return true;
}

bool emlio_sample_cache_wants(emlio_sample_cache *cache, const emlio_cache_admission *admission,
                              const emlio_sample *sample, bool owned)
{
    uint64_t size = mean_size(cache);
    bool in_ram = emlio_ram_used(cache->ram) + size + EMLIO_RAM_OVERHEAD <= cache->setup.ram;
    bool on_disk = cache->disk && emlio_disk_has_room(cache->disk, size);
    if (owned || admission->owns_all || (!in_ram && !on_disk))
        return in_ram || on_disk;
    emlio_tier tier = emlio_cache_admission_tier(admission, key_of(cache, sample).number, false);
    return tier == EMLIO_TIER_RAM ? in_ram : tier == EMLIO_TIER_DISK && on_disk;
}

void emlio_sample_cache_offer(emlio_sample_cache *cache, const emlio_cache_admission *admission,
                              const emlio_sample *sample, bool owned, emlio_tier from)
{
    owned |= admission->owns_all;
    if (from == EMLIO_TIER_RAM && (owned || admission->duplicates_in_ram >= 1))
        return;
    emlio_cache_key key = key_of(cache, sample);
    emlio_cache_entry entry = {sample->data, sample->size, sample->crc, sample->offset, NULL};
    emlio_tier tier = emlio_cache_admission_tier(admission, key.number, owned);
    if (from == EMLIO_TIER_RAM) {
        /* The horizon has moved on, and other duplicates have become more useful. */
        if (tier == EMLIO_TIER_ORIGIN)
            emlio_ram_drop(cache->ram, key);
        return;
    }
    atomic_fetch_add(&cache->seen_bytes, sample->size);
    atomic_fetch_add(&cache->seen, 1);
    /* A copy in RAM of what the disk has would take the place of a sample that is nowhere. */
    if (from == EMLIO_TIER_DISK && !admission->inclusive)
        return;
    bool in_ram = tier == EMLIO_TIER_RAM && emlio_ram_put(cache->ram, key, &entry);
    if (from == EMLIO_TIER_DISK)
        return;
    bool for_disk = tier == EMLIO_TIER_DISK || (owned && (!in_ram || admission->inclusive));
    bool on_disk = for_disk && cache->disk && emlio_disk_put(cache->disk, key, &entry);
    if (owned && !in_ram && !on_disk)
        emlio_ram_put(cache->ram, key, &entry);
}
