/* Reads ranges of the files that a part's samples lie in, for what is remembered about them. Only
 * bytes of the files as they were listed count as read. */
#ifndef EMLIO_DATASET_SEGMENTS_H
#define EMLIO_DATASET_SEGMENTS_H

#include "dataset/shard_file.h"

enum {
    EMLIO_MAX_SEGMENTS = 128 /* in one call */
};

typedef struct emlio_segment {
    emlio_member member; /* it says which file this lies in, if the shard is a folder */
    uint64_t offset;
    size_t size;
    uint8_t *into;
    bool read; /* the result; false if the file has changed, gone or cannot be read */
} emlio_segment;

/* `object` is NULL, or the open file of a part that is one; its state is then the caller's to
 * judge. */
emlio_status emlio_segments_read(const emlio_shard_file *part, emlio_object *object,
                                 emlio_segment *segments, size_t count, const emlio_watch *watch,
                                 emlio_error *err);

#endif
