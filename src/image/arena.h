/* Memory that lasts for one image. Ordinary images fit in a block that is kept, so they cost no
 * allocation or page fault; what a huge one needs beyond that is given back after it. */
#ifndef EMLIO_IMAGE_ARENA_H
#define EMLIO_IMAGE_ARENA_H

#include <stddef.h>
#include <stdint.h>

enum {
    /* Every allocation is aligned to this many bytes, and followed by as many spare ones. */
    EMLIO_ARENA_SLACK = 64
};

/* All zeros is an empty arena. */
typedef struct emlio_arena {
    uint8_t *kept;
    size_t used;
    struct emlio_arena_extra *extras;
    void *lasting;
} emlio_arena;

/* Unset memory for `count` items of `size` bytes, valid until the next reset; or NULL. */
void *emlio_arena_take(emlio_arena *arena, size_t count, size_t size);

/* The arena's one block that outlasts resets, in which JPEG tables are kept; or NULL. It is zeros
 * at first, and `size` is the same at every call. */
void *emlio_arena_lasting(emlio_arena *arena, size_t size);

void emlio_arena_reset(emlio_arena *arena);
void emlio_arena_free(emlio_arena *arena);

#endif
