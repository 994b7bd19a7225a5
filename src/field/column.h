/* The memory of batches and their columns. */
#ifndef EMLIO_FIELD_COLUMN_H
#define EMLIO_FIELD_COLUMN_H

#include "base/buffer_pool.h"
#include "base/error.h"

/* With no columns yet. NULL if memory runs out, here and below. */
emlio_batch *emlio_batch_new(size_t size, size_t fields);

/* `shape` is one sample's, for a dense column; the others get their arrays one by one. */
emlio_column *emlio_batch_add_column(emlio_batch *batch, emlio_column_kind kind, emlio_dtype dtype,
                                     int ndim, const int64_t *shape, emlio_buffer_pool *pool);

/* Different threads may fill different slots at once. A slot may be filled again. */

/* Where a sample goes in a dense column. */
void *emlio_column_slot(emlio_column *column, size_t slot);

/* Gives a slot an array of its own. */
void *emlio_column_allocate(emlio_column *column, size_t slot, const int64_t *shape,
                            emlio_buffer_pool *pool);

/* The same with a type and a rank of its own. */
void *emlio_column_allocate_as(emlio_column *column, size_t slot, const emlio_array *like,
                               emlio_buffer_pool *pool);

/* Empties a slot. It is then absent, or a group with no arrays yet. */
void emlio_column_clear(emlio_column *column, size_t slot, bool present);

/* Adds an array to a slot's group. */
void *emlio_column_add_part(emlio_column *column, size_t slot, const emlio_array *like,
                            emlio_buffer_pool *pool);

/* Makes a list whose arrays are all filled, and of one shape, dense. Types that differ become int64
 * or, if any is a float, float64. */
emlio_status emlio_column_stack(emlio_column *column, emlio_buffer_pool *pool, emlio_error *err);

/* Makes a slot's array a view of bytes that `buffer` keeps alive. */
void emlio_column_share(emlio_column *column, size_t slot, const uint8_t *data, size_t size,
                        emlio_buffer *buffer);

#endif
