#include "cache/block_checksums.h"

#include "base/bytes.h"
#include "base/util.h"

enum {
    CHUNK = 16384,
    CHECK = 4,
    STRIDE = CHUNK + CHECK
};

static uint32_t stored_size(uint32_t size)
{
    return size + CHECK * (uint32_t)emlio_div_up(size, CHUNK);
}

uint32_t emlio_block_checksums_data_size(uint32_t stored)
{
    return stored - EMLIO_MIN(CHECK * (uint32_t)emlio_div_up(stored, STRIDE), stored);
}

/* It covers the chunk's place too, so the right bytes of another extent do not pass. */
static uint32_t check_of(emlio_cache_key key, uint32_t chunk, const uint8_t *data, uint32_t size)
{
    return emlio_crc32c((uint32_t)emlio_hash_number(emlio_cache_key_hash(key), chunk), data, size);
}

bool emlio_block_checksums_put(emlio_disk_tier *disk, emlio_cache_key key,
                               const emlio_cache_entry *extent, emlio_buffer_pool *pool)
{
    emlio_cache_entry stored = {.size = stored_size(extent->size), .note = extent->note};
    emlio_buffer *buffer = emlio_buffer_pool_take(pool, stored.size);
    if (!buffer)
        return false;
    uint8_t *next = stored.data = emlio_buffer_data(buffer);
    for (uint32_t at = 0; at < extent->size; at += CHUNK) {
        uint32_t size = EMLIO_MIN(extent->size - at, CHUNK);
        next = mempcpy(next, extent->data + at, size);
        emlio_store32(next, check_of(key, at / CHUNK, extent->data + at, size));
        next += CHECK;
    }
    stored.crc = emlio_crc32c(0, stored.data, stored.size);
    bool kept = emlio_disk_put(disk, key, &stored);
    emlio_buffer_release(buffer);
    return kept;
}

bool emlio_block_checksums_read(emlio_disk_tier *disk, emlio_cache_key key, uint32_t whole,
                                uint32_t offset, uint32_t size, uint8_t *into,
                                emlio_buffer_pool *pool)
{
    uint32_t first = offset / CHUNK, end = (uint32_t)emlio_div_up(offset + size, CHUNK);
    uint32_t length = EMLIO_MIN(end * STRIDE, stored_size(whole)) - first * STRIDE;
    emlio_buffer *buffer = emlio_buffer_pool_take(pool, length);
    uint8_t *data = buffer ? emlio_buffer_data(buffer) : NULL;
    bool sound = data && emlio_disk_peek(disk, key, first * STRIDE, length, data);
    for (uint32_t chunk = first; sound && chunk < end; chunk++, data += STRIDE) {
        uint32_t start = chunk * CHUNK, held = EMLIO_MIN(whole - start, CHUNK);
        uint32_t from = EMLIO_MAX(offset, start), to = EMLIO_MIN(offset + size, start + held);
        sound = emlio_load32(data + held) == check_of(key, chunk, data, held);
        memcpy(into + (from - offset), data + (from - start), to - from);
    }
    emlio_buffer_release(buffer);
    return sound;
}
