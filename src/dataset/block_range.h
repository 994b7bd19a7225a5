/* A range of one file of an inventory, on its way from a cache, a daemon or the file's store. */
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

/* It lies within one extent, and is not empty. */
typedef struct emlio_block_range {
    const emlio_listed_file *file;
    uint64_t offset;
    uint8_t *into;
    uint32_t size;
    emlio_block_range_state state;
} emlio_block_range;

static inline uint64_t emlio_block_count(const emlio_listed_file *file)
{
    return file->stat.kind == EMLIO_ENTRY_FILE ? emlio_div_up(file->stat.size, EMLIO_BLOCK_SIZE)
                                               : 0;
}

/* The part of a range that lies in the extent where it begins. `offset` is within the file. */
static inline emlio_block_range emlio_block_range_at(const emlio_listed_file *file, uint64_t offset,
                                                     uint64_t size, uint8_t *into)
{
    uint64_t end = EMLIO_MIN((offset / EMLIO_BLOCK_SIZE + 1) * EMLIO_BLOCK_SIZE, file->stat.size);
    return (emlio_block_range){file, offset, into, (uint32_t)EMLIO_MIN(size, end - offset),
                               EMLIO_BLOCK_WANTED};
}

static inline emlio_block_range emlio_block_range_whole(const emlio_listed_file *file,
                                                        uint64_t extent, uint8_t *into)
{
    return emlio_block_range_at(file, extent * EMLIO_BLOCK_SIZE, EMLIO_BLOCK_SIZE, into);
}

static inline uint16_t emlio_block_range_slot(const emlio_block_range *slice)
{
    return emlio_block_slot(slice->file->name, slice->offset / EMLIO_BLOCK_SIZE);
}

/* Reads those that are wanted from their stores, at once. A file that has none has changed. */
emlio_status emlio_block_ranges_read(emlio_block_range *slices, size_t count,
                                     const emlio_watch *watch, emlio_error *err);

#endif
