/* A range of one file of an inventory, on its way from a cache, a daemon or the file's store. */
#ifndef EMLIO_DATASET_BLOCK_RANGE_H
#define EMLIO_DATASET_BLOCK_RANGE_H

#include "dataset/file_list.h"
#include "plan/rendezvous_hash.h"

enum {
    EMLIO_MOST_SLICES = 16 /* in one call */
};

/* The numbers are sent. */
typedef enum emlio_slice_state {
    EMLIO_SLICE_WANTED = 0,
    EMLIO_SLICE_READ = 1,
    EMLIO_SLICE_CHANGED = 2, /* the file is no longer as listed, and no cache has these bytes */
} emlio_slice_state;

/* It lies within one extent, and is not empty. */
typedef struct emlio_slice {
    const emlio_file *file;
    uint64_t offset;
    uint8_t *into;
    uint32_t size;
    emlio_slice_state state;
} emlio_slice;

static inline uint64_t emlio_extent_count(const emlio_file *file)
{
    return file->stat.kind == EMLIO_ENTRY_FILE ? emlio_div_up(file->stat.size, EMLIO_EXTENT) : 0;
}

/* The part of a range that lies in the extent where it begins. `offset` is within the file. */
static inline emlio_slice emlio_slice_of(const emlio_file *file, uint64_t offset, uint64_t size,
                                         uint8_t *into)
{
    uint64_t end = EMLIO_MIN((offset / EMLIO_EXTENT + 1) * EMLIO_EXTENT, file->stat.size);
    return (emlio_slice){file, offset, into, (uint32_t)EMLIO_MIN(size, end - offset),
                         EMLIO_SLICE_WANTED};
}

static inline emlio_slice emlio_extent_of(const emlio_file *file, uint64_t extent, uint8_t *into)
{
    return emlio_slice_of(file, extent * EMLIO_EXTENT, EMLIO_EXTENT, into);
}

static inline uint16_t emlio_slice_slot(const emlio_slice *slice)
{
    return emlio_extent_slot(slice->file->name, slice->offset / EMLIO_EXTENT);
}

/* Reads those that are wanted from their stores, at once. A file that has none has changed. */
emlio_status emlio_slices_read(emlio_slice *slices, size_t count, const emlio_watch *watch,
                               emlio_error *err);

#endif
