/* The memory of batches and their columns. Different threads may fill different slots at once, and
 * a slot may be filled again. Pointers are NULL if memory runs out. */
#ifndef EMLIO_FIELD_COLUMN_H
#define EMLIO_FIELD_COLUMN_H

#include "base/buffer_pool.h"
#include "base/error.h"
#include "format/npy.h"

typedef struct emlio_column_spec {
    emlio_column_kind kind;
    /* Of each sample of a dense column. In the others, each array brings its own. */
    emlio_dtype dtype;
    int ndim;
    int64_t shape[EMLIO_MAX_DIMS];
} emlio_column_spec;

/* With no columns yet. */
emlio_batch *emlio_batch_new(size_t size, size_t columns);
bool emlio_batch_add_column(emlio_batch *batch, const emlio_column_spec *spec,
                            emlio_buffer_pool *pool);

/* Where a sample goes in a dense column. */
void *emlio_column_slot(emlio_column *column, size_t slot);

/* Room for an array of that type and shape: a dense column's slot, one more array of a group, or
 * else the slot's only array. */
void *emlio_column_reserve(emlio_column *column, size_t slot, const emlio_array *like,
                           emlio_buffer_pool *pool);

/* Makes a slot's array a view of bytes that `buffer` keeps alive. */
void emlio_column_share(emlio_column *column, size_t slot, emlio_span bytes, emlio_buffer *buffer);

/* Empties a slot. It is then absent, or a group with no arrays yet. */
void emlio_column_clear(emlio_column *column, size_t slot, bool present);

/* Makes a list whose arrays are all filled, and of one shape, dense. Types that differ become int64
 * or, if any is a float, float64. */
emlio_status emlio_column_stack(emlio_column *column, emlio_buffer_pool *pool, emlio_error *err);

#endif
