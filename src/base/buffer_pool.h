/* Counted buffers, recycled through a pool: touching fresh pages costs more than filling them. */
#ifndef EMLIO_BASE_BUFFER_POOL_H
#define EMLIO_BASE_BUFFER_POOL_H

#include <stddef.h>
#include <stdint.h>

/* How much released memory a loader's pools keep for reuse. It never exceeds what was in use. */
#define EMLIO_SOURCE_IDLE_BYTES ((uint64_t)512 << 20)

typedef struct emlio_buffer_pool emlio_buffer_pool;
typedef struct emlio_buffer emlio_buffer;

/* The pool keeps released buffers up to `idle_bytes`, or four of its largest if that is more.
 * One that others have been used in place of for 10 s goes, so that a peak is not kept for good. */
emlio_buffer_pool *emlio_buffer_pool_new(uint64_t idle_bytes);

/* Frees the idle buffers. Those in use stay valid until they are released. */
void emlio_buffer_pool_close(emlio_buffer_pool *pool);

/* At least `size` unset bytes on a 64-byte boundary, or NULL. Any thread, as are those below. */
emlio_buffer *emlio_buffer_pool_take(emlio_buffer_pool *pool, size_t size);

uint8_t *emlio_buffer_data(emlio_buffer *buffer);
emlio_buffer *emlio_buffer_retain(emlio_buffer *buffer);
/* Accepts NULL. */
void emlio_buffer_release(emlio_buffer *buffer);

#endif
