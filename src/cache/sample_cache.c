#include "cache/sample_cache.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/watch.h"
#include "cache/ram_tier.h"
#include "cache/slab.h"
#include "dataset/identity.h"
#include "source/source.h"

/* Changes whenever a payload's layout does, since disks hold payloads from earlier releases. */
#define PAYLOAD_VERSION 1
enum {
    SAMPLES_FOR_A_MEAN = 64
};

struct emlio_sample_cache {
    emlio_sample_cache_setup setup;
    const emlio_manifest *manifest;
    uint64_t space;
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
    emlio_sample_cache *stock = malloc(sizeof *stock);
    if (!stock)
        return emlio_fail_memory(err);
    uint64_t version = emlio_manifest_cache_version(manifest);
    *stock = (emlio_sample_cache){
        *setup,
        manifest,
        emlio_hash_number(version, emlio_selection_digest(selection, manifest)),
        emlio_ram_new(setup->ram),
        .pool = emlio_buffer_pool_new(EMLIO_SOURCE_IDLE_BYTES),
        .sharers = 1};
    emlio_status rc = stock->ram && stock->pool ? EMLIO_OK : emlio_fail_memory(err);
    emlio_error fault;
    if (rc == EMLIO_OK && setup->folder &&
        emlio_disk_open(setup->folder, setup->disk, stock->space, log, &stock->disk, &fault) !=
            EMLIO_OK)
        emlio_watch_log(log, EMLIO_EVENT_WARNING, "%s; it is not used", fault.message);
    if (rc != EMLIO_OK) {
        emlio_sample_cache_free(stock);
        return rc;
    }
    *out = stock;
    return EMLIO_OK;
}

void emlio_sample_cache_free(emlio_sample_cache *stock)
{
    if (!stock)
        return;
    emlio_disk_close(stock->disk);
    emlio_ram_free(stock->ram);
    emlio_buffer_pool_close(stock->pool);
    free(stock);
}

bool emlio_sample_cache_has_disk(const emlio_sample_cache *stock)
{
    return stock->disk != NULL;
}

void emlio_sample_cache_share(emlio_sample_cache *stock, unsigned ranks)
{
    if (ranks > atomic_load(&stock->sharers))
        atomic_store(&stock->sharers, ranks);
}

/* The fields that are asked for may be a small part of what is stored. */
static uint64_t mean_size(emlio_sample_cache *stock)
{
    uint64_t seen = atomic_load(&stock->seen);
    return seen >= SAMPLES_FOR_A_MEAN ? atomic_load(&stock->seen_bytes) / seen
                                      : stock->manifest->bytes / stock->manifest->samples;
}

void emlio_sample_cache_admission(emlio_sample_cache *stock, const emlio_plan *plan, uint64_t epoch,
                                  bool alone, emlio_cache_admission *outlook)
{
    double size = (double)mean_size(stock);
    double disk = stock->disk ? (double)emlio_disk_limit(stock->disk) : 0;
    emlio_cache_admission_init(
        outlook, plan, epoch,
        (emlio_cache_capacity){(double)stock->setup.ram / (size + EMLIO_RAM_OVERHEAD),
                               disk / atomic_load(&stock->sharers) / (size + EMLIO_SLAB_ROW),
                               stock->setup.epochs, alone});
}

void emlio_sample_cache_rescan(emlio_sample_cache *stock)
{
    if (stock->disk)
        emlio_disk_rescan(stock->disk);
}

static emlio_cache_key key_of(const emlio_sample_cache *stock, const emlio_sample *item)
{
    return (emlio_cache_key){stock->space, emlio_sample_number(item, stock->manifest)};
}

bool emlio_sample_cache_has(emlio_sample_cache *stock, emlio_tier tier, const emlio_sample *item)
{
    return tier == EMLIO_TIER_RAM ? emlio_ram_has(stock->ram, key_of(stock, item))
                                  : stock->disk && emlio_disk_has(stock->disk, key_of(stock, item));
}

bool emlio_sample_cache_get(emlio_sample_cache *stock, emlio_tier tier, emlio_sample *item)
{
    emlio_cache_key key = key_of(stock, item);
    emlio_cache_entry entry;
    if (tier == EMLIO_TIER_RAM ? !emlio_ram_get(stock->ram, key, stock->pool, &entry)
                               : !emlio_disk_get(stock->disk, key, stock->pool, &entry))
        return false;
    *item = (emlio_sample){item->shard,  item->record, entry.note,
                           entry.size,   entry.crc,    entry.data,
                           entry.buffer, .fd = -1,     .draw_key = item->draw_key};
    return true;
}

bool emlio_sample_cache_wants(emlio_sample_cache *stock, const emlio_cache_admission *outlook,
                              const emlio_sample *item, bool at_home)
{
    uint64_t size = mean_size(stock);
    bool in_ram = emlio_ram_used(stock->ram) + size + EMLIO_RAM_OVERHEAD <= stock->setup.ram;
    bool on_disk = stock->disk && emlio_disk_has_room(stock->disk, size);
    if (at_home || outlook->owns_all || (!in_ram && !on_disk))
        return in_ram || on_disk;
    emlio_tier tier = emlio_cache_admission_tier(outlook, key_of(stock, item).number, false);
    return tier == EMLIO_TIER_RAM ? in_ram : tier == EMLIO_TIER_DISK && on_disk;
}

static bool put_on_disk(emlio_sample_cache *stock, emlio_cache_key key,
                        const emlio_cache_entry *entry)
{
    return stock->disk && emlio_disk_put(stock->disk, key, entry);
}

void emlio_sample_cache_offer(emlio_sample_cache *stock, const emlio_cache_admission *outlook,
                              const emlio_sample *item, bool at_home, emlio_tier from)
{
    at_home |= outlook->owns_all;
    if (from == EMLIO_TIER_RAM && (at_home || outlook->duplicates_in_ram >= 1))
        return;
    emlio_cache_key key = key_of(stock, item);
    emlio_cache_entry entry = {item->data, item->size, item->crc, item->offset, NULL};
    emlio_tier tier = emlio_cache_admission_tier(outlook, key.number, at_home);
    if (from == EMLIO_TIER_RAM) {
        /* The horizon has moved on, and other duplicates have become more useful. */
        if (tier == EMLIO_TIER_ORIGIN)
            emlio_ram_drop(stock->ram, key);
        return;
    }
    atomic_fetch_add(&stock->seen_bytes, item->size);
    atomic_fetch_add(&stock->seen, 1);
    /* A copy in RAM of what the disk has would take the place of a sample that is nowhere. */
    if (from == EMLIO_TIER_DISK && !outlook->inclusive)
        return;
    bool in_ram = tier == EMLIO_TIER_RAM && emlio_ram_put(stock->ram, key, &entry);
    if (from == EMLIO_TIER_DISK)
        return;
    bool for_disk = tier == EMLIO_TIER_DISK || (at_home && (!in_ram || outlook->inclusive));
    if (for_disk && !put_on_disk(stock, key, &entry) && at_home && !in_ram)
        emlio_ram_put(stock->ram, key, &entry);
}
