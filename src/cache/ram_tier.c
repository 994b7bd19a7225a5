/* Bytes are copied outside the lock, so a block that is dropped lives until its readers are done,
 * and counts until then. */
#include "cache/ram_tier.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/hashmap.h"
#include "base/heap.h"

typedef struct block {
    emlio_cache_key key;
    uint64_t note;
    uint32_t size, crc;
    atomic_uint references;
    uint8_t data[];
} block;

struct emlio_ram_tier {
    uint64_t limit;
    atomic_uint_fast64_t used;
    pthread_mutex_t lock;
    emlio_hashmap blocks;
};

static uint64_t cost_of(block *b)
{
    return malloc_usable_size(b) + sizeof(size_t) + EMLIO_HASHMAP_OVERHEAD;
}

static void release(emlio_ram_tier *ram, block *b)
{
    if (!b || atomic_fetch_sub(&b->references, 1) > 1)
        return;
    atomic_fetch_sub(&ram->used, cost_of(b));
    free(b);
}

/* Under the lock. */
static block *find(const emlio_ram_tier *ram, emlio_cache_key key)
{
    block *b = emlio_hashmap_get(&ram->blocks, emlio_cache_key_hash(key)).pointer;
    return b && emlio_cache_key_equal(b->key, key) ? b : NULL;
}

emlio_ram_tier *emlio_ram_new(uint64_t limit)
{
    emlio_ram_tier *ram = calloc(1, sizeof *ram);
    if (ram) {
        ram->limit = limit;
        pthread_mutex_init(&ram->lock, NULL);
    }
    return ram;
}

void emlio_ram_free(emlio_ram_tier *ram)
{
    if (!ram)
        return;
    for (size_t i = 0; i < ram->blocks.capacity; i++)
        free(ram->blocks.slots[i].value.pointer);
    emlio_hashmap_free(&ram->blocks);
    /* The next cache may be filled by other threads. */
    if (emlio_ram_used(ram) > 0)
        emlio_heap_trim();
    pthread_mutex_destroy(&ram->lock);
    free(ram);
}

static bool reserve(emlio_ram_tier *ram, uint64_t cost)
{
    for (uint_fast64_t used = atomic_load(&ram->used); used + cost <= ram->limit;)
        if (atomic_compare_exchange_weak(&ram->used, &used, used + cost))
            return true;
    return false;
}

bool emlio_ram_put(emlio_ram_tier *ram, emlio_cache_key key, const emlio_cache_entry *entry)
{
    block *b =
        emlio_ram_used(ram) + entry->size < ram->limit ? malloc(sizeof *b + entry->size) : NULL;
    if (!b || !reserve(ram, cost_of(b))) {
        free(b);
        return false;
    }
    *b = (block){key, entry->note, entry->size, entry->crc, 1};
    if (entry->size > 0)
        memcpy(b->data, entry->data, entry->size);
    pthread_mutex_lock(&ram->lock);
    block *old = emlio_hashmap_get(&ram->blocks, emlio_cache_key_hash(key)).pointer;
    bool kept =
        emlio_hashmap_put(&ram->blocks, emlio_cache_key_hash(key), emlio_hashmap_pointer(b));
    pthread_mutex_unlock(&ram->lock);
    release(ram, kept ? old : b);
    return kept;
}

static block *borrow(emlio_ram_tier *ram, emlio_cache_key key)
{
    pthread_mutex_lock(&ram->lock);
    block *b = find(ram, key);
    if (b)
        atomic_fetch_add(&b->references, 1);
    pthread_mutex_unlock(&ram->lock);
    return b;
}

bool emlio_ram_peek(emlio_ram_tier *ram, emlio_cache_key key, uint32_t offset, uint32_t size,
                    uint8_t *into)
{
    block *b = borrow(ram, key);
    bool there = b && (uint64_t)offset + size <= b->size;
    if (there)
        memcpy(into, b->data + offset, size);
    release(ram, b);
    return there;
}

bool emlio_ram_get(emlio_ram_tier *ram, emlio_cache_key key, emlio_buffer_pool *pool,
                   emlio_cache_entry *entry)
{
    block *b = borrow(ram, key);
    emlio_buffer *buffer = b ? emlio_buffer_pool_take(pool, b->size) : NULL;
    if (buffer) {
        *entry = (emlio_cache_entry){emlio_buffer_data(buffer), b->size, b->crc, b->note, buffer};
        memcpy(entry->data, b->data, b->size);
    }
    release(ram, b);
    return buffer != NULL;
}

bool emlio_ram_has(emlio_ram_tier *ram, emlio_cache_key key)
{
    pthread_mutex_lock(&ram->lock);
    bool found = find(ram, key) != NULL;
    pthread_mutex_unlock(&ram->lock);
    return found;
}

void emlio_ram_drop(emlio_ram_tier *ram, emlio_cache_key key)
{
    pthread_mutex_lock(&ram->lock);
    block *b = find(ram, key);
    if (b)
        emlio_hashmap_remove(&ram->blocks, emlio_cache_key_hash(key));
    pthread_mutex_unlock(&ram->lock);
    release(ram, b);
}

uint64_t emlio_ram_used(emlio_ram_tier *ram)
{
    return atomic_load(&ram->used);
}
