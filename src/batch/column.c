#include "batch/column.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct cell {
    emlio_array array;
    int64_t shape[EMLIO_MAX_DIMS];
    emlio_buffer *buffer;
} cell;

struct emlio_column {
    atomic_size_t references;
    emlio_column_kind kind;
    size_t stride; /* of a dense column's samples */
    size_t count;
    cell cells[];
};

struct emlio_batch {
    size_t size, count;
    emlio_column *columns[];
};

/* SIZE_MAX, which no allocation grants, if it overflows. */
static size_t array_bytes(const emlio_array *array)
{
    static const size_t widths[] = {
        [EMLIO_UINT8] = 1, [EMLIO_FLOAT16] = 2, [EMLIO_FLOAT32] = 4, [EMLIO_FLOAT64] = 8,
        [EMLIO_INT64] = 8, [EMLIO_BOOL] = 1,    [EMLIO_BFLOAT16] = 2};
    size_t bytes = widths[array->dtype];
    for (int i = 0; i < array->ndim; i++)
        if (__builtin_mul_overflow(bytes, array->shape[i], &bytes))
            return SIZE_MAX;
    return bytes;
}

static void *give_memory(cell *c, emlio_pool *pool)
{
    emlio_buffer_release(c->buffer);
    c->buffer = emlio_pool_take(pool, array_bytes(&c->array));
    return c->array.data = c->buffer ? emlio_buffer_data(c->buffer) : NULL;
}

emlio_batch *emlio_batch_new(size_t size, size_t fields)
{
    emlio_batch *batch = calloc(1, sizeof *batch + fields * sizeof(emlio_column *));
    if (batch)
        batch->size = size;
    return batch;
}

emlio_column *emlio_batch_add_column(emlio_batch *batch, emlio_column_kind kind, emlio_dtype dtype,
                                     int ndim, const int64_t *shape, emlio_pool *pool)
{
    bool dense = kind == EMLIO_COLUMN_DENSE;
    size_t count = dense ? 1 : batch->size;
    emlio_column *column = malloc(sizeof *column + count * sizeof(cell));
    if (!column)
        return NULL;
    *column = (emlio_column){.references = 1, .kind = kind, .count = count};
    batch->columns[batch->count++] = column;
    for (cell *c = column->cells; c < column->cells + count; c++)
        *c = (cell){.array = {NULL, dtype, ndim + dense, c->shape}};
    if (!dense)
        return column;

    cell *whole = column->cells;
    whole->shape[0] = (int64_t)batch->size;
    for (int i = 0; i < ndim; i++)
        whole->shape[i + 1] = shape[i];
    column->stride = array_bytes(&whole->array) / batch->size;
    return give_memory(whole, pool) ? column : NULL;
}

void *emlio_column_slot(emlio_column *column, size_t slot)
{
    return (uint8_t *)column->cells[0].array.data + slot * column->stride;
}

void *emlio_column_allocate(emlio_column *column, size_t slot, const int64_t *shape,
                            emlio_pool *pool)
{
    cell *c = &column->cells[slot];
    memcpy(c->shape, shape, (size_t)c->array.ndim * sizeof *shape);
    return give_memory(c, pool);
}

void emlio_column_share(emlio_column *column, size_t slot, const uint8_t *data, size_t size,
                        emlio_buffer *buffer)
{
    cell *c = &column->cells[slot];
    emlio_buffer_release(c->buffer);
    c->buffer = emlio_buffer_retain(buffer);
    c->array.data = (void *)data;
    c->shape[0] = (int64_t)size;
}

size_t emlio_batch_size(const emlio_batch *batch)
{
    return batch->size;
}

emlio_column *emlio_batch_column(const emlio_batch *batch, size_t field)
{
    return field < batch->count ? batch->columns[field] : NULL;
}

void emlio_batch_free(emlio_batch *batch)
{
    for (size_t i = 0; batch && i < batch->count; i++)
        emlio_column_release(batch->columns[i]);
    free(batch);
}

emlio_column_kind emlio_column_kind_of(const emlio_column *column)
{
    return column->kind;
}

const emlio_array *emlio_column_array(const emlio_column *column, size_t i)
{
    return i < column->count ? &column->cells[i].array : NULL;
}

void emlio_column_retain(emlio_column *column)
{
    atomic_fetch_add(&column->references, 1);
}

void emlio_column_release(emlio_column *column)
{
    if (!column || atomic_fetch_sub(&column->references, 1) > 1)
        return;
    for (size_t i = 0; i < column->count; i++)
        emlio_buffer_release(column->cells[i].buffer);
    free(column);
}
