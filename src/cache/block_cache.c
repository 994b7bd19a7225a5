/* The tiers hold the bytes, and the lock guards only the index: which blocks there are, where, and
 * in what order they were used. No I/O happens under it. The index is a hint: a block that its tier
 * cannot produce is removed from it.
 *
 * Blocks go to the disk first, where they outlive the process and the page cache keeps the busy
 * ones in memory. */
#include "cache/block_cache.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/hashmap.h"
#include "base/list.h"
#include "base/thread.h"
#include "base/watch.h"
#include "cache/ram_tier.h"

#define DISK_FULL_PERIOD (5 * EMLIO_SECOND)
#define IDLE_BYTES (16 * EMLIO_MIB)
#define NEVER INT64_MAX
enum {
    TIERS = EMLIO_BLOCK_ON_DISK + 1,
    INDEX_COST = 256, /* bytes for each block */
    PAGE = 4096,
    DISK_MARGIN = 25, /* one part in so many goes to the unfilled ends of slabs */
    MAX_RECLAIMS = 8,
    /* A ghost is a time in milliseconds, above a count of reads in these units. */
    MAX_GHOSTS = 1 << 18,
    READ_BITS = 24,
    WHOLE_READ = 1024,
    /* On disk, each chunk of a block is followed by its CRC, so that a sample can be read and
     * checked without the rest of its block. */
    CHUNK = 16384,
    CRC_SIZE = 4,
    STRIDE = CHUNK + CRC_SIZE
};

typedef struct cached_block {
    emlio_cache_key key;
    emlio_link link; /* in its partition's `lru`, or in a list of blocks to drop */
    emlio_cache_partition *partition;
    int64_t used_at, stored_at, expires_at;
    uint32_t size;
    emlio_block_tier tier;
    bool claimed, pinned, stale;
} cached_block;

struct emlio_cache_partition {
    emlio_block_cache *cache;
    emlio_link link;
    emlio_disk_tier *disk;
    emlio_retention_fn *retention;
    void *context;
    emlio_hashmap blocks;
    emlio_link lru; /* those that may be evicted, the least recently used first */
    uint64_t used;
    int64_t next_expiry;
    uint64_t losses; /* the disk's count, when the index was last checked against it */
    bool lost_pinned;
};

struct emlio_block_cache {
    emlio_block_cache_setup setup;
    emlio_ram_tier *ram;
    emlio_buffer_pool *pool;
    int64_t created_at;
    /* Held alone while a slab is rewritten: its blocks are missing, and its room is theirs. */
    pthread_rwlock_t reclaiming;

    pthread_mutex_t lock;
    pthread_cond_t filled;
    emlio_link partitions, evicted;
    uint64_t capacity[TIERS], used[TIERS];
    /* A disk that took no more counts as only this large, for a while. */
    uint64_t disk_ceiling;
    int64_t disk_full_until;
    emlio_hashmap ghosts; /* for a refused block: since when, and how much of it has been read */
};

/* malloc rounds a large allocation up to whole pages. */
uint64_t emlio_block_cache_cost(uint32_t size)
{
    return (uint64_t)size + INDEX_COST + EMLIO_MIN(size / 32, PAGE);
}

static emlio_cache_partition *partition_at(emlio_link *link)
{
    return EMLIO_CONTAINER(link, emlio_cache_partition, link);
}

static cached_block *find(const emlio_cache_partition *p, emlio_cache_key key)
{
    cached_block *b = emlio_hashmap_get(&p->blocks, emlio_cache_key_hash(key)).pointer;
    return b && emlio_cache_key_equal(b->key, key) ? b : NULL;
}

static void move_to(emlio_link *list, cached_block *b)
{
    emlio_list_remove(&b->link);
    emlio_list_append(list, &b->link);
}

static void touch(cached_block *b, int64_t now)
{
    b->used_at = now;
    if (!b->pinned && !b->claimed && !b->stale)
        move_to(&b->partition->lru, b);
}

/* NULL if memory runs out, or another key has the same hash. */
static cached_block *insert(emlio_cache_partition *p, emlio_cache_key key, uint32_t size,
                            emlio_block_tier tier)
{
    uint64_t hash = emlio_cache_key_hash(key);
    cached_block *b = emlio_hashmap_get(&p->blocks, hash).pointer ? NULL : malloc(sizeof *b);
    if (!b || !emlio_hashmap_put(&p->blocks, hash, emlio_hashmap_pointer(b))) {
        free(b);
        return NULL;
    }
    *b =
        (cached_block){.key = key, .partition = p, .expires_at = NEVER, .size = size, .tier = tier};
    emlio_list_init(&b->link);
    p->used += emlio_block_cache_cost(size);
    p->cache->used[tier] += emlio_block_cache_cost(size);
    return b;
}

/* A block that is `stored` on disk is left for unlock() to drop, since that takes I/O. */
static void evict(cached_block *b, bool stored)
{
    emlio_cache_partition *p = b->partition;
    emlio_hashmap_remove(&p->blocks, emlio_cache_key_hash(b->key));
    emlio_list_remove(&b->link);
    p->lost_pinned |= b->pinned;
    p->used -= emlio_block_cache_cost(b->size);
    p->cache->used[b->tier] -= emlio_block_cache_cost(b->size);
    if (b->tier == EMLIO_BLOCK_ON_DISK && stored) {
        emlio_list_append(&p->cache->evicted, &b->link);
        return;
    }
    emlio_ram_drop(p->cache->ram, b->key);
    free(b);
}

/* For walks over the hash map, which must not lose entries meanwhile. */
static void evict_all(emlio_link *list)
{
    for (emlio_link *link; (link = emlio_list_pop(list));)
        evict(EMLIO_CONTAINER(link, cached_block, link), true);
}

static void unlock(emlio_block_cache *cache)
{
    emlio_link evicted = {&evicted, &evicted};
    emlio_list_move(&evicted, &cache->evicted);
    pthread_mutex_unlock(&cache->lock);
    for (emlio_link *link; (link = emlio_list_pop(&evicted));) {
        cached_block *b = EMLIO_CONTAINER(link, cached_block, link);
        emlio_disk_drop(b->partition->disk, b->key);
        free(b);
    }
}

static emlio_retention retention_of(const emlio_cache_partition *p, emlio_cache_key key)
{
    return p->retention ? p->retention(p->context, key) : (emlio_retention){0};
}

static void apply_retention(cached_block *b)
{
    emlio_cache_partition *p = b->partition;
    emlio_retention retention = retention_of(p, b->key);
    b->pinned = retention.pinned;
    b->stale = retention.stale;
    b->expires_at = retention.ttl > 0 && !b->pinned ? b->stored_at + retention.ttl : NEVER;
    if (b->stored_at <= retention.freed_at)
        b->expires_at = 0;
    p->next_expiry = EMLIO_MIN(p->next_expiry, b->expires_at);
    if (b->pinned || b->stale)
        emlio_list_remove(&b->link);
    if (b->stale)
        emlio_list_insert_after(&p->lru, &b->link);
    else if (!b->pinned && emlio_list_empty(&b->link))
        touch(b, emlio_now());
}

/* The block if it has been filled, and has not expired. */
static cached_block *find_cached(emlio_cache_partition *p, emlio_cache_key key)
{
    cached_block *b = find(p, key);
    if (!b || b->claimed)
        return NULL;
    if (b->expires_at == NEVER || b->expires_at > emlio_wall_microseconds())
        return b;
    evict(b, true);
    return NULL;
}

static uint32_t size_on_disk(uint32_t size)
{
    return size + CRC_SIZE * (uint32_t)emlio_div_up(size, CHUNK);
}

/* It covers the chunk's place too, so the right bytes of another block do not pass. */
static uint32_t chunk_crc(emlio_cache_key key, uint32_t chunk, const uint8_t *data, uint32_t size)
{
    return emlio_crc32c((uint32_t)emlio_hash_number(emlio_cache_key_hash(key), chunk), data, size);
}

static bool read_chunks(const cached_block *b, uint32_t offset, uint32_t size, uint8_t *into)
{
    uint32_t first = offset / CHUNK, end = (uint32_t)emlio_div_up(offset + size, CHUNK);
    uint32_t length = EMLIO_MIN(end * STRIDE, size_on_disk(b->size)) - first * STRIDE;
    emlio_buffer *buffer = emlio_buffer_pool_take(b->partition->cache->pool, length);
    uint8_t *data = buffer ? emlio_buffer_data(buffer) : NULL;
    bool valid = data && emlio_disk_peek(b->partition->disk, b->key, first * STRIDE, length, data);
    for (uint32_t chunk = first; valid && chunk < end; chunk++, data += STRIDE) {
        uint32_t start = chunk * CHUNK, bytes = EMLIO_MIN(b->size - start, CHUNK);
        uint32_t from = EMLIO_MAX(offset, start), to = EMLIO_MIN(offset + size, start + bytes);
        valid = emlio_load32(data + bytes) == chunk_crc(b->key, chunk, data, bytes);
        memcpy(into + (from - offset), data + (from - start), to - from);
    }
    emlio_buffer_release(buffer);
    return valid;
}

static bool read_tier(const cached_block *b, uint32_t offset, uint32_t size, uint8_t *into)
{
    emlio_block_cache *cache = b->partition->cache;
    if (b->tier == EMLIO_BLOCK_IN_RAM)
        return emlio_ram_peek(cache->ram, b->key, offset, size, into);
    if (read_chunks(b, offset, size, into))
        return true;
    pthread_rwlock_rdlock(&cache->reclaiming);
    bool valid = read_chunks(b, offset, size, into);
    pthread_rwlock_unlock(&cache->reclaiming);
    return valid;
}

bool emlio_block_cache_read(emlio_cache_partition *p, emlio_cache_key key, uint32_t offset,
                            uint32_t size, uint8_t *into)
{
    pthread_mutex_lock(&p->cache->lock);
    cached_block *b = find_cached(p, key), copy = b ? *b : (cached_block){0};
    if (b)
        touch(b, emlio_now());
    unlock(p->cache);
    if (!b || (uint64_t)offset + size > copy.size)
        return false;
    if (read_tier(&copy, offset, size, into))
        return true;
    pthread_mutex_lock(&p->cache->lock);
    b = find_cached(p, key);
    if (b && b->stored_at == copy.stored_at)
        evict(b, true);
    unlock(p->cache);
    return false;
}

emlio_block_tier emlio_block_cache_tier(emlio_cache_partition *p, emlio_cache_key key)
{
    pthread_mutex_lock(&p->cache->lock);
    const cached_block *b = find_cached(p, key);
    emlio_block_tier tier = b ? b->tier : EMLIO_BLOCK_ABSENT;
    unlock(p->cache);
    return tier;
}

/* A new block's request for room. */
typedef struct admission {
    emlio_cache_partition *partition;
    uint64_t cost;
    int64_t now, evict_before;
    int64_t read_since; /* when its reads began to be counted */
    double reads;
    bool outdated; /* the count includes a time when the blocks that it met were still in use */
} admission;

static bool may_evict(const cached_block *b, admission *a)
{
    bool counted = a->read_since >= b->used_at;
    a->outdated |= !counted;
    if (a->evict_before != 0)
        return b->used_at < a->evict_before;
    int64_t surplus = (int64_t)b->partition->used - (int64_t)(a->partition->used + 2 * a->cost);
    emlio_eviction_input input = {.idle = a->now - b->used_at,
                                  .reads = counted ? a->reads : 0,
                                  .surplus = b->partition == a->partition ? 0 : surplus};
    return a->partition->cache->setup.eviction->evicts(&input);
}

/* One of the partitions' least recently used blocks, or NULL. */
static cached_block *choose_victim(emlio_block_cache *cache, admission *a)
{
    cached_block *victim = NULL;
    EMLIO_LIST_EACH (link, &cache->partitions) {
        emlio_link *lru = &partition_at(link)->lru;
        if (emlio_list_empty(lru))
            continue;
        cached_block *b = EMLIO_CONTAINER(lru->next, cached_block, link);
        if (b->stale) /* NOLINT(clang-analyzer-unix.Malloc): evict() unlinks what it frees */
            return b;
        if ((!victim || b->used_at < victim->used_at) && may_evict(b, a))
            victim = b;
    }
    return victim;
}

static emlio_block_tier make_room(emlio_block_cache *cache, admission *a)
{
    uint64_t ram = cache->capacity[EMLIO_BLOCK_IN_RAM], disk = cache->capacity[EMLIO_BLOCK_ON_DISK];
    if (a->now < cache->disk_full_until)
        disk = cache->disk_ceiling;
    while (a->cost <= EMLIO_MAX(disk, ram)) {
        if (cache->used[EMLIO_BLOCK_ON_DISK] + a->cost <= disk)
            return EMLIO_BLOCK_ON_DISK;
        if (cache->used[EMLIO_BLOCK_IN_RAM] + a->cost <= ram)
            return EMLIO_BLOCK_IN_RAM;
        cached_block *victim = choose_victim(cache, a);
        if (!victim)
            break;
        evict(victim, true);
    }
    return EMLIO_BLOCK_ABSENT;
}

/* The reads of a block that is refused are counted in its ghost, for its next request. */
static emlio_claim admit(admission *a, emlio_cache_key key, uint32_t size)
{
    emlio_block_cache *cache = a->partition->cache;
    uint64_t hash = emlio_cache_key_hash(key);
    uint64_t ghost = emlio_hashmap_get(&cache->ghosts, hash).number;
    a->read_since = ghost ? cache->created_at + (int64_t)(ghost >> READ_BITS) * EMLIO_MS : a->now;
    a->reads += (double)(ghost & ((1 << READ_BITS) - 1)) / WHOLE_READ;

    emlio_block_tier tier = make_room(cache, a);
    cached_block *b = tier == EMLIO_BLOCK_ABSENT ? NULL : insert(a->partition, key, size, tier);
    if (b) {
        b->claimed = true;
        emlio_hashmap_remove(&cache->ghosts, hash);
        return EMLIO_CLAIM_GRANTED;
    }
    if (cache->ghosts.count >= MAX_GHOSTS)
        emlio_hashmap_free(&cache->ghosts);
    if (a->outdated) {
        a->read_since = a->now;
        a->reads = 0;
    }
    uint64_t reads = (uint64_t)(EMLIO_MIN(a->reads, WHOLE_READ) * WHOLE_READ + 0.5);
    ghost = (uint64_t)(a->read_since - cache->created_at) / EMLIO_MS << READ_BITS;
    emlio_hashmap_put(&cache->ghosts, hash, (emlio_hashmap_value){ghost | EMLIO_MAX(reads, 1)});
    return EMLIO_CLAIM_REFUSED;
}

emlio_claim emlio_block_cache_claim(emlio_cache_partition *p, emlio_cache_key key, uint32_t size,
                                    uint32_t asked, int64_t evict_before)
{
    pthread_mutex_lock(&p->cache->lock);
    emlio_claim claim = EMLIO_CLAIM_PENDING;
    cached_block *b = find_cached(p, key);
    if (b) {
        touch(b, emlio_now());
        claim = EMLIO_CLAIM_CACHED;
    } else if (!find(p, key)) {
        admission a = {.partition = p,
                       .cost = emlio_block_cache_cost(size),
                       .now = emlio_now(),
                       .evict_before = retention_of(p, key).pinned ? NEVER : evict_before,
                       .reads = (double)asked / size};
        claim = admit(&a, key, size);
    }
    unlock(p->cache);
    return claim;
}

/* Whether a block of a slab that is being reclaimed is worth writing again. Under a policy that
 * would evict it for any new block it is not: that way each block is written once. */
static bool survives(void *context, emlio_cache_key key)
{
    emlio_cache_partition *p = context;
    pthread_mutex_lock(&p->cache->lock);
    cached_block *b = find(p, key);
    bool stays = b && b->tier == EMLIO_BLOCK_ON_DISK;
    if (stays && !b->pinned && !b->claimed &&
        (b->stale || p->cache->setup.eviction->evicts(&(emlio_eviction_input){0}))) {
        evict(b, false);
        stays = false;
    }
    pthread_mutex_unlock(&p->cache->lock);
    return stays;
}

/* Rewrites the slab that has the most dropped bytes in it. False if there is none. */
static bool reclaim(emlio_block_cache *cache)
{
    emlio_cache_partition *worst = NULL;
    uint64_t most = 0;
    EMLIO_LIST_EACH (link, &cache->partitions) {
        uint64_t waste = emlio_disk_worst_waste(partition_at(link)->disk);
        worst = waste > most ? partition_at(link) : worst;
        most = EMLIO_MAX(waste, most);
    }
    if (!worst)
        return false;
    emlio_disk_reclaim(worst->disk, cache->pool, survives, worst);
    EMLIO_LIST_EACH (link, &cache->partitions)
        emlio_disk_clear_full(partition_at(link)->disk);
    return true;
}

static bool put_on_disk(emlio_cache_partition *p, emlio_cache_key key,
                        const emlio_cache_entry *entry)
{
    emlio_block_cache *cache = p->cache;
    pthread_rwlock_rdlock(&cache->reclaiming);
    bool stored = emlio_disk_put(p->disk, key, entry);
    pthread_rwlock_unlock(&cache->reclaiming);
    if (stored)
        return true;
    pthread_rwlock_wrlock(&cache->reclaiming);
    stored = emlio_disk_put(p->disk, key, entry);
    for (int i = 0; !stored && i < MAX_RECLAIMS && reclaim(cache); i++)
        stored = emlio_disk_put(p->disk, key, entry);
    pthread_rwlock_unlock(&cache->reclaiming);
    return stored;
}

static bool write_tier(const cached_block *b, uint8_t *data)
{
    emlio_cache_entry entry = {.data = data, .size = b->size, .note = (uint64_t)b->stored_at};
    if (b->tier == EMLIO_BLOCK_IN_RAM)
        return emlio_ram_put(b->partition->cache->ram, b->key, &entry);
    entry.size = size_on_disk(b->size);
    emlio_buffer *buffer = emlio_buffer_pool_take(b->partition->cache->pool, entry.size);
    if (!buffer)
        return false;
    uint8_t *next = entry.data = emlio_buffer_data(buffer);
    for (uint32_t at = 0; at < b->size; at += CHUNK, next += CRC_SIZE) {
        uint32_t size = EMLIO_MIN(b->size - at, CHUNK);
        next = mempcpy(next, data + at, size);
        emlio_store32(next, chunk_crc(b->key, at / CHUNK, data + at, size));
    }
    entry.crc = emlio_crc32c(0, entry.data, entry.size);
    bool stored = put_on_disk(b->partition, b->key, &entry);
    emlio_buffer_release(buffer);
    return stored;
}

bool emlio_block_cache_fill(emlio_cache_partition *p, emlio_cache_key key, uint8_t *data)
{
    emlio_block_cache *cache = p->cache;
    pthread_mutex_lock(&cache->lock);
    cached_block *b = find(p, key);
    /* Another daemon's clock may have dated the last `free`. */
    int64_t freed_at = retention_of(p, key).freed_at, now = emlio_wall_microseconds();
    b->stored_at = EMLIO_MAX(freed_at + 1, now);
    pthread_mutex_unlock(&cache->lock);

    /* Nobody else changes or evicts a block that is claimed. */
    bool stored = data && write_tier(b, data);
    bool disk_full = data && !stored && b->tier == EMLIO_BLOCK_ON_DISK;

    pthread_mutex_lock(&cache->lock);
    b->claimed = false;
    if (stored)
        apply_retention(b);
    else
        evict(b, false);
    if (disk_full) {
        cache->disk_ceiling = cache->used[EMLIO_BLOCK_ON_DISK];
        cache->disk_full_until = emlio_now() + DISK_FULL_PERIOD;
    }
    pthread_cond_broadcast(&cache->filled);
    pthread_mutex_unlock(&cache->lock);
    return stored;
}

emlio_status emlio_block_cache_await(emlio_cache_partition *p, emlio_cache_key key,
                                     const emlio_watch *watch, emlio_error *err)
{
    emlio_block_cache *cache = p->cache;
    for (;;) {
        int64_t deadline = emlio_now() + EMLIO_WATCH_PERIOD;
        bool claimed;
        pthread_mutex_lock(&cache->lock);
        do {
            const cached_block *b = find(p, key);
            claimed = b && b->claimed;
        } while (claimed && emlio_cond_wait_until(&cache->filled, &cache->lock, deadline));
        pthread_mutex_unlock(&cache->lock);
        if (!claimed)
            return EMLIO_OK;
        if (emlio_watch_waiting(watch, err) != EMLIO_OK)
            return EMLIO_ECANCELED;
    }
}

bool emlio_block_cache_expire(emlio_cache_partition *p, bool policies_changed)
{
    emlio_link expired = {&expired, &expired};
    pthread_mutex_lock(&p->cache->lock);
    int64_t now = emlio_wall_microseconds();
    bool due = policies_changed || now >= p->next_expiry;
    if (due)
        p->next_expiry = NEVER;
    for (size_t i = 0; due && i < p->blocks.capacity; i++) {
        cached_block *b = p->blocks.slots[i].value.pointer;
        if (!b || b->claimed)
            continue;
        if (policies_changed)
            apply_retention(b);
        if (b->expires_at > now)
            p->next_expiry = EMLIO_MIN(p->next_expiry, b->expires_at);
        else
            move_to(&expired, b);
    }
    evict_all(&expired);
    bool lost = p->lost_pinned;
    p->lost_pinned = false;
    unlock(p->cache);
    return lost;
}

void emlio_block_cache_check_disk(emlio_cache_partition *p)
{
    if (!p->disk)
        return;
    emlio_link lost = {&lost, &lost};
    pthread_rwlock_rdlock(&p->cache->reclaiming);
    uint64_t losses = emlio_disk_count_losses(p->disk);
    pthread_mutex_lock(&p->cache->lock);
    for (size_t i = 0; losses != p->losses && i < p->blocks.capacity; i++) {
        cached_block *b = p->blocks.slots[i].value.pointer;
        if (b && !b->claimed && b->tier == EMLIO_BLOCK_ON_DISK && !emlio_disk_has(p->disk, b->key))
            move_to(&lost, b);
    }
    p->losses = losses;
    evict_all(&lost);
    unlock(p->cache);
    pthread_rwlock_unlock(&p->cache->reclaiming);
}

uint64_t emlio_block_cache_capacity(const emlio_block_cache *cache)
{
    return cache->capacity[EMLIO_BLOCK_IN_RAM] + cache->capacity[EMLIO_BLOCK_ON_DISK];
}

uint64_t emlio_block_cache_used(emlio_block_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    uint64_t used = cache->used[EMLIO_BLOCK_IN_RAM] + cache->used[EMLIO_BLOCK_ON_DISK];
    pthread_mutex_unlock(&cache->lock);
    return used;
}

static void index_stored_block(void *context, const emlio_slab_row *row)
{
    uint32_t crcs = CRC_SIZE * (uint32_t)emlio_div_up(row->size, STRIDE);
    cached_block *b =
        insert(context, row->key, row->size - EMLIO_MIN(crcs, row->size), EMLIO_BLOCK_ON_DISK);
    if (b) {
        b->stored_at = (int64_t)row->note;
        b->used_at = emlio_now();
        b->pinned = true;
    }
}

emlio_status emlio_block_cache_add_partition(emlio_block_cache *cache, uint64_t namespace_id,
                                             emlio_retention_fn *retention, void *context,
                                             emlio_cache_partition **out, emlio_error *err)
{
    emlio_cache_partition *p = malloc(sizeof *p);
    if (!p)
        return emlio_fail_memory(err);
    *p = (emlio_cache_partition){
        .cache = cache, .retention = retention, .context = context, .next_expiry = NEVER};
    emlio_list_init(&p->lru);
    emlio_block_cache_setup *setup = &cache->setup;
    if (setup->folder) {
        emlio_status rc =
            emlio_disk_open(setup->folder, setup->disk, namespace_id, &setup->log, &p->disk, err);
        if (rc != EMLIO_OK) {
            free(p);
            return rc;
        }
        setup->disk = emlio_disk_limit(p->disk);
        cache->capacity[EMLIO_BLOCK_ON_DISK] = setup->disk - setup->disk / DISK_MARGIN;
        emlio_disk_each(p->disk, index_stored_block, p);
    }
    emlio_list_append(&cache->partitions, &p->link);
    *out = p;
    return EMLIO_OK;
}

emlio_block_cache *emlio_block_cache_new(const emlio_block_cache_setup *setup)
{
    emlio_block_cache *cache = malloc(sizeof *cache);
    if (!cache)
        return NULL;
    *cache = (emlio_block_cache){.setup = *setup,
                                 .ram = emlio_ram_new(setup->ram),
                                 .pool = emlio_buffer_pool_new(IDLE_BYTES),
                                 .created_at = emlio_now(),
                                 .reclaiming = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .capacity[EMLIO_BLOCK_IN_RAM] = setup->ram};
    emlio_cond_init(&cache->filled);
    emlio_list_init(&cache->partitions);
    emlio_list_init(&cache->evicted);
    if (cache->ram && cache->pool)
        return cache;
    emlio_block_cache_free(cache);
    return NULL;
}

void emlio_block_cache_free(emlio_block_cache *cache)
{
    if (!cache)
        return;
    EMLIO_LIST_EACH (link, &cache->partitions) {
        emlio_cache_partition *p = partition_at(link);
        for (size_t i = 0; i < p->blocks.capacity; i++)
            free(p->blocks.slots[i].value.pointer);
        emlio_hashmap_free(&p->blocks);
        emlio_disk_close(p->disk);
        free(p);
    }
    emlio_hashmap_free(&cache->ghosts);
    emlio_ram_free(cache->ram);
    emlio_buffer_pool_close(cache->pool);
    pthread_cond_destroy(&cache->filled);
    free(cache);
}
