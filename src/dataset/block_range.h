/* Caches and daemons deal in blocks of a listing's files: block i is the EMLIO_BLOCK_SIZE bytes
 * from i times that. */
#ifndef EMLIO_DATASET_BLOCK_RANGE_H
#define EMLIO_DATASET_BLOCK_RANGE_H

#include "dataset/file_list.h"
#include "plan/rendezvous_hash.h"

enum {
    EMLIO_MAX_BLOCK_RANGES = 16 /* in one call */
};

/* The numbers are sent. */
typedef enum emlio_block_range_state {
    EMLIO_BLOCK_WANTED = 0,
    EMLIO_BLOCK_READ = 1,
    EMLIO_BLOCK_CHANGED = 2, /* the file is no longer as listed, and no cache has these bytes */
} emlio_block_range_state;

/* It lies within one block, and is not empty. */
typedef struct emlio_block_range {
    const emlio_listed_file *file;
    uint64_t offset; /* in the file */
    uint8_t *into;
    uint32_t size;
    emlio_block_range_state state;
    bool fills_cache; /* it is a whole block, which a cache has made room for */
} emlio_block_range;

/* Reads those of the ranges that are wanted, and sets their states. */
typedef struct emlio_block_reader {
    emlio_status (*read)(void *context, emlio_block_range *ranges, size_t count,
                         const emlio_watch *watch, emlio_error *err);
    void *context;
} emlio_block_reader;

static inline uint64_t emlio_block_count(const emlio_listed_file *file)
{
    return file->stat.kind == EMLIO_ENTRY_FILE ? emlio_div_up(file->stat.size, EMLIO_BLOCK_SIZE)
                                               : 0;
}

/* The part of a range that lies in the block where it begins. `offset` is within the file. */
static inline emlio_block_range emlio_block_range_at(const emlio_listed_file *file, uint64_t offset,
                                                     uint64_t size, uint8_t *into)
{
    uint64_t end = EMLIO_MIN((offset / EMLIO_BLOCK_SIZE + 1) * EMLIO_BLOCK_SIZE, file->stat.size);
    size = EMLIO_MIN(size, end - offset);
    return (emlio_block_range){
        .file = file, .offset = offset, .into = into, .size = (uint32_t)size};
}

static inline emlio_block_range emlio_block_range_whole(const emlio_listed_file *file,
                                                        uint64_t block)
{
    return emlio_block_range_at(file, block * EMLIO_BLOCK_SIZE, EMLIO_BLOCK_SIZE, NULL);
}

static inline uint16_t emlio_block_range_slot(const emlio_block_range *range)
{
    return emlio_block_slot(range->file->name, range->offset / EMLIO_BLOCK_SIZE);
}

/* Reads those that are wanted from their files' stores, at once. A file that has none has changed.
 * As a block reader, it takes no context. */
emlio_status emlio_block_ranges_read(void *unused, emlio_block_range *ranges, size_t count,
                                     const emlio_watch *watch, emlio_error *err);

#endif
