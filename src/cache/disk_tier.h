/* The disk tier: one namespace of slabs, which other processes read and add to as well. No fault of
 * the disk is an error: an entry is merely absent, or not stored. Any thread. */
#ifndef EMLIO_CACHE_DISK_TIER_H
#define EMLIO_CACHE_DISK_TIER_H

#include "cache/slab.h"
#include "cache/slab_dir.h"

typedef struct emlio_disk_tier emlio_disk_tier;

/* See emlio_slab_dir_open. `log` is copied, and is warned of faults on any thread. */
emlio_status emlio_disk_open(const char *folder, uint64_t limit, uint64_t namespace_id,
                             const emlio_watch *log, emlio_disk_tier **disk, emlio_error *err);
void emlio_disk_close(emlio_disk_tier *disk);

uint64_t emlio_disk_limit(const emlio_disk_tier *disk);

/* Learns what earlier and other processes have stored. It takes at most a fiftieth of the time, so
 * call it freely. The first call reads all the slabs' rows. */
void emlio_disk_rescan(emlio_disk_tier *disk);

/* Without I/O. A get may still fail. */
bool emlio_disk_has(emlio_disk_tier *disk, emlio_cache_key key);

bool emlio_disk_get(emlio_disk_tier *disk, emlio_cache_key key, emlio_buffer_pool *pool,
                    emlio_cache_entry *entry);

/* Whether a put of about this size is worth trying. */
bool emlio_disk_has_room(emlio_disk_tier *disk, uint64_t size);

/* False if it is not stored. */
bool emlio_disk_put(emlio_disk_tier *disk, emlio_cache_key key, const emlio_cache_entry *entry);

/* The rest is for a user that has the namespace to itself, and evicts. */

/* Reads a range of an entry, unchecked. */
bool emlio_disk_peek(emlio_disk_tier *disk, emlio_cache_key key, uint32_t offset, uint32_t size,
                     uint8_t *into);

void emlio_disk_each(emlio_disk_tier *disk, emlio_slab_visitor *visit, void *context);

/* Its space is freed once its whole slab has been dropped or reclaimed. */
void emlio_disk_drop(emlio_disk_tier *disk, emlio_cache_key key);

/* How many bytes have been dropped in the slab that has the most of those. */
uint64_t emlio_disk_worst_waste(emlio_disk_tier *disk);

/* Deletes that slab, and puts again those of its entries that survive. */
void emlio_disk_reclaim(emlio_disk_tier *disk, emlio_buffer_pool *pool,
                        bool (*survives)(void *context, emlio_cache_key key), void *context);

/* Looks for slabs that have been deleted. The result grows whenever entries vanish undropped. */
uint64_t emlio_disk_count_losses(emlio_disk_tier *disk);

/* Room may have been made, so the next put is to look for it. */
void emlio_disk_clear_full(emlio_disk_tier *disk);

#endif
