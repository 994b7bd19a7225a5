/* Extents on the disk tier. Each chunk of one has a checksum of its own, so that a sample can be
 * read and checked without the rest. */
#ifndef EMLIO_CACHE_BLOCK_CHECKSUMS_H
#define EMLIO_CACHE_BLOCK_CHECKSUMS_H

#include "cache/disk_tier.h"

/* From the size of an entry to that of its extent. */
uint32_t emlio_block_checksums_data_size(uint32_t stored);

bool emlio_block_checksums_put(emlio_disk_tier *disk, emlio_cache_key key,
                               const emlio_cache_entry *extent, emlio_buffer_pool *pool);

/* Reads `size` bytes at `offset` of an extent of `whole` bytes. False if they are absent or bad. */
bool emlio_block_checksums_read(emlio_disk_tier *disk, emlio_cache_key key, uint32_t whole,
                                uint32_t offset, uint32_t size, uint8_t *into,
                                emlio_buffer_pool *pool);

#endif
