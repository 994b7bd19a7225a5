/* Bytes are copied outside the lock, so an entry that is dropped lives until its readers are done,
 * and counts until then. */
#include "cache/ram_tier.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/hashmap.h"
#include "base/heap.h"

typedef struct ram_entry {
    emlio_cache_key key;
    uint64_t note;
    uint32_t size, crc;
    atomic_uint references;
    uint8_t data[];
} ram_entry;

struct emlio_ram_tier {
    uint64_t limit;
    atomic_uint_fast64_t used;
    pthread_mutex_t lock;
    emlio_hashmap entries;
};

static uint64_t cost_of(ram_entry *e)
{
    return malloc_usable_size(e) + sizeof(size_t) + EMLIO_HASHMAP_OVERHEAD;
}

static void release(emlio_ram_tier *ram, ram_entry *e)
{
    if (!e || atomic_fetch_sub(&e->references, 1) > 1)
        return;
    atomic_fetch_sub(&ram->used, cost_of(e));
    free(e);
}

/* Under the lock. */
static ram_entry *find(const emlio_ram_tier *ram, emlio_cache_key key)
{
    ram_entry *e = emlio_hashmap_get(&ram->entries, emlio_cache_key_hash(key)).pointer;
    return e && emlio_cache_key_equal(e->key, key) ? e : NULL;
}

emlio_ram_tier *emlio_ram_new(uint64_t limit)
{
    emlio_ram_tier *ram = malloc(sizeof *ram);
    if (ram)
        *ram = (emlio_ram_tier){.limit = limit, .lock = PTHREAD_MUTEX_INITIALIZER};
    return ram;
}

void emlio_ram_free(emlio_ram_tier *ram)
{
    if (!ram)
        return;
    for (size_t i = 0; i < ram->entries.capacity; i++)
        free(ram->entries.slots[i].value.pointer);
    emlio_hashmap_free(&ram->entries);
    /* The next cache may be filled by other threads. */
    if (emlio_ram_used(ram) > 0)
        emlio_heap_trim();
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
    ram_entry *e =
        emlio_ram_used(ram) + entry->size < ram->limit ? malloc(sizeof *e + entry->size) : NULL;
    if (!e || !reserve(ram, cost_of(e))) {
        free(e);
        return false;
    }
    *e = (ram_entry){
        .key = key, .note = entry->note, .size = entry->size, .crc = entry->crc, .references = 1};
    if (entry->size > 0)
        memcpy(e->data, entry->data, entry->size);
    pthread_mutex_lock(&ram->lock);
    ram_entry *old = emlio_hashmap_get(&ram->entries, emlio_cache_key_hash(key)).pointer;
    bool stored =
        emlio_hashmap_put(&ram->entries, emlio_cache_key_hash(key), emlio_hashmap_pointer(e));
    pthread_mutex_unlock(&ram->lock);
    release(ram, stored ? old : e);
    return stored;
}

static ram_entry *borrow(emlio_ram_tier *ram, emlio_cache_key key)
{
    pthread_mutex_lock(&ram->lock);
    ram_entry *e = find(ram, key);
    if (e)
        atomic_fetch_add(&e->references, 1);
    pthread_mutex_unlock(&ram->lock);
    return e;
}

bool emlio_ram_peek(emlio_ram_tier *ram, emlio_cache_key key, uint32_t offset, uint32_t size,
                    uint8_t *into)
{
    ram_entry *e = borrow(ram, key);
    bool there = e && (uint64_t)offset + size <= e->size;
    if (there)
        memcpy(into, e->data + offset, size);
    release(ram, e);
    return there;
}

bool emlio_ram_get(emlio_ram_tier *ram, emlio_cache_key key, emlio_buffer_pool *pool,
                   emlio_cache_entry *entry)
{
    ram_entry *e = borrow(ram, key);
    emlio_buffer *buffer = e ? emlio_buffer_pool_take(pool, e->size) : NULL;
    if (buffer) {
        *entry = (emlio_cache_entry){emlio_buffer_data(buffer), e->size, e->crc, e->note, buffer};
        memcpy(entry->data, e->data, e->size);
    }
    release(ram, e);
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
    ram_entry *e = find(ram, key);
    if (e)
        emlio_hashmap_remove(&ram->entries, emlio_cache_key_hash(key));
    pthread_mutex_unlock(&ram->lock);
    release(ram, e);
}

uint64_t emlio_ram_used(emlio_ram_tier *ram)
{
    return atomic_load(&ram->used);
}
